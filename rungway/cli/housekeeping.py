"""`rungway runs` and `rungway cancel`. Neither needs Prefect."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from rungway.cli.options import Common
from rungway.cli.terminal import answer, note, table_of, warn
from rungway.ledger.money import usd
from rungway.wording import counted

SHOWN_RUNS, LONGEST_SUBJECT = 20, 40


def runs(
    *,
    everything: Annotated[bool, Option("--all", help=f"List them all, and not only the latest {SHOWN_RUNS}.")] = False,
    common: Common,
) -> None:
    """List the project's runs, newest first."""
    from rungway.ladder.listing import RUNNING, STILL_BILLING, list_runs

    listed = list_runs(common.controller().books)
    shown = [
        each
        for at, each in enumerate(listed)
        if everything or at < SHOWN_RUNS or each.status in (RUNNING, STILL_BILLING)
    ]
    rows = [["Run", "Name", "Kind", "Status", "Cost", "Data or command"]]
    for each in shown:
        subject = " ".join(each.subject.split())
        subject = subject if len(subject) <= LONGEST_SUBJECT else f"{subject[: LONGEST_SUBJECT - 3]}..."
        rows.append([each.run_id, each.name or "", each.kind or "", each.status, usd(each.cost_usd), subject])
    hidden = len(listed) - len(shown)
    words = [f"({counted(hidden, 'older run')} hidden; --all lists them)"] if hidden else []
    if any(each.status == STILL_BILLING for each in listed):
        words.append("A run that is still-billing has no controller. `rungway resume RUN` or `cancel RUN` ends that.")
    table = table_of(rows, right=[4]) if listed else f"There are no runs in {common.root()}."
    answer(common.as_json, {"runs": list(map(asdict, listed))}, table, *words)


def cancel(run_id: Annotated[str, Argument(metavar="RUN", help="Its id or name.")], common: Common) -> None:
    """Stop a run safely: it saves its checkpoint, its results are pulled, and its machines are ended and booked."""
    from rungway.errors import JobError
    from rungway.jobs.presence import stop_controllers
    from rungway.jobs.run import Run, id_of
    from rungway.jobs.upkeep import join_team
    from rungway.ladder.listing import list_runs
    from rungway.ladder.orphans import end_orphans
    from rungway.ledger.balance import total

    join_team(controller := common.controller())
    controller.books.share()
    if not (run := Run(common.root(), id_of(common.root(), run_id), controller.books)).leases():
        run = Run.open(common.root(), run_id)
    if was_live := run.has_controller or any(lease.is_open for lease in run.leases()):
        note(f"Stopping run {run.run_id}. It saves, and its results are pulled first.")
    has_stopped = stop_controllers(controller, run)
    findings, ledger_problem = end_orphans(controller, run)
    for finding in (each for each in findings if each.action != "closed"):
        warn(f"{finding.lease}: {finding.reason.rstrip('.')}.")
    status = next((each.status for each in list_runs(controller.books) if each.run_id == run.run_id), "cancelled")
    cost, left = total(run.charges()), [lease.name for lease in run.leases() if lease.is_open]
    if not (has_stopped or left):
        raise JobError(f"The controller of run {run.run_id} takes no requests. Stop it where it was started.")
    words = f"Run {run.run_id} is {status}, with nothing left running. It cost {usd(cost)}."
    if left:
        words = f"{', '.join(left)} of run {run.run_id} may still be billing. See `rungway status`."
    elif not was_live:
        words = f"Run {run.run_id} was not running: it is {status}."
    document = {"run_id": run.run_id, "status": status, "cost_usd": cost, "leases": list(map(asdict, findings))}
    answer(common.as_json, document, words)
    if ledger_problem:
        note(f"Error: the CSV was not updated; the journal holds the costs.\n{ledger_problem}", "red")
    raise Exit(5 if left else 2 if ledger_problem else int(any(each.action == "uncollected" for each in findings)))
