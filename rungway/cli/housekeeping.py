"""`rungway runs` and `rungway cancel`. Neither needs Prefect.

Every command loads this module, so what takes a second to import is imported where it is used.
"""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from rungway.cli.completion import run_names
from rungway.cli.leases import note_ledger_problem, reaping_exit_code
from rungway.cli.options import Common
from rungway.cli.terminal import answer, note, table_of, warn
from rungway.errors import JobError
from rungway.ledger.money import usd
from rungway.wording import counted

SHOWN_RUNS = 20
LONGEST_SUBJECT = 40


def runs(
    *,
    everything: Annotated[bool, Option("--all", help=f"List them all, and not only the latest {SHOWN_RUNS}.")] = False,
    common: Common,
) -> None:
    """List the project's runs with their status and cost.

    A status is how the run last ended, or one of these: running; still-billing (it has a machine and no controller);
    interrupted (its controller died); damaged (its run.json cannot be read); newer (a later release wrote it).

    Examples:
        rungway runs --all
    """
    from rungway.jobs.ending import STILL_BILLING
    from rungway.jobs.status import RUNNING
    from rungway.ladder.listing import list_runs

    listed = list_runs(common.controller().books)
    shown = [
        run
        for position, run in enumerate(listed)
        if everything or position < SHOWN_RUNS or run.status in (RUNNING, STILL_BILLING)
    ]
    rows = [["Run", "Name", "Kind", "Status", "Cost", "Data or command"]]
    for run in shown:
        rows.append([run.run_id, run.name or "", run.kind or "", run.status, usd(run.cost_usd), _clipped(run.subject)])
    words = []
    if len(shown) < len(listed):
        words.append(f"({counted(len(listed) - len(shown), 'older run')} hidden; --all lists them)")
    if any(run.status == STILL_BILLING for run in listed):
        words.append("A run that is still-billing has no controller. `rungway resume RUN` or `cancel RUN` ends that.")
    table = table_of(rows, right=[4]) if listed else f"There are no runs in {common.root()}."
    answer(common.as_json, {"runs": list(map(asdict, listed))}, table, *words)


def _clipped(subject: str) -> str:
    one_line = " ".join(subject.split())
    return one_line if len(one_line) <= LONGEST_SUBJECT else f"{one_line[: LONGEST_SUBJECT - 3]}..."


def cancel(
    run_id: Annotated[str, Argument(metavar="RUN", help="Its id or name.", autocompletion=run_names)], common: Common
) -> None:
    """Stop a run safely, wherever it was started.

    The job saves a checkpoint, its results are downloaded, and its machines are ended and booked. If the results cannot
    be downloaded, or the run's controller is a team member's on another host, the machine stays up and the command
    exits 5.

    Examples:
        rungway cancel first
    """
    from rungway.jobs.presence import stop_controllers
    from rungway.jobs.run import Run, id_of
    from rungway.jobs.upkeep import join_team
    from rungway.ladder.listing import list_runs
    from rungway.ladder.orphans import end_orphans
    from rungway.ledger.balance import total
    from rungway.reports.refresh import refresh_project_page

    controller = common.controller()
    join_team(controller)
    controller.books.share()
    root = common.root()
    run = Run(root, id_of(root, run_id), controller.books)
    if not run.leases():  # one that has leases can be cancelled even if its folder is gone
        run = Run.open(root, run_id)
    was_live = run.has_controller or any(lease.is_open for lease in run.leases())
    if was_live:
        note(f"Stopping run {run.run_id}. It saves, and its results are downloaded first.")
    has_stopped = stop_controllers(controller, run)
    findings, ledger_problem = end_orphans(controller, run)
    for finding in findings:
        if finding.action != "closed":
            warn(f"{finding.lease}: {finding.reason.rstrip('.')}.")

    statuses = {listed.run_id: listed.status for listed in list_runs(controller.books)}
    status = statuses.get(run.run_id, "cancelled")
    cost = total(run.charges())
    left = [lease.name for lease in run.leases() if lease.is_open]
    if left:
        words = f"{', '.join(left)} of run {run.run_id} may still be billing. See `rungway status`."
    elif not has_stopped:
        raise JobError(f"The command that holds run {run.run_id} takes no requests. Stop it where it was started.")
    elif was_live:
        words = f"Run {run.run_id} is {status}, with nothing left running. It cost {usd(cost)}."
    else:
        words = f"Run {run.run_id} was not running: it is {status}."
    document = {"run_id": run.run_id, "status": status, "cost_usd": cost, "leases": list(map(asdict, findings))}
    answer(common.as_json, document, words)
    note_ledger_problem(ledger_problem)
    refresh_project_page(root, warn)
    raise Exit(reaping_exit_code(findings, ledger_problem, is_billing=bool(left)))
