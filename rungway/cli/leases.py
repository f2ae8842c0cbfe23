"""`rungway status`, `logs` and `reap`. None of them needs Prefect, the configuration or a sound CSV.

Every command loads this module, so what takes a second to import is imported where it is used.
"""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from rich.table import Table
from typer import Argument, Exit, Option

from rungway.cli import options
from rungway.cli.completion import run_names
from rungway.cli.prune import described_data
from rungway.cli.terminal import answer, log_line, note, out, say, table_of, warn
from rungway.ledger.money import usd
from rungway.wording import amount_of_data, counted, duration

if TYPE_CHECKING:
    from rungway.leasing.reap import Finding
    from rungway.leasing.status import LeaseStatus


def status(common: options.Common) -> None:
    """List live machines with their rate and deadline.

    It also lists storage that costs money, and names any cloud that it could not ask.

    Examples:
        rungway status
    """
    from rungway.jobs.upkeep import beyond_the_clouds, staged_data
    from rungway.leasing.status import unsettled_leases

    controller = common.controller()
    stores, unchecked = staged_data(controller, everywhere=False)
    unchecked += beyond_the_clouds(controller)
    leases, damaged = unsettled_leases(controller)
    locks = [name for name in controller.books.lock_names("controller-*") if controller.books.is_locked(name)]
    controlled = {name.removeprefix("controller-") for name in locks}
    waiting = sorted(controlled - {lease.run_id for lease in leases})
    for run_id in waiting:
        note(f"Run {run_id} has a controller, which is starting, waiting or between leases.")
    for message in (*unchecked, *damaged):
        warn(message)

    hourly_usd = sum(lease.hourly_usd for lease in leases if lease.billing)
    staged = [described_data(store) for store in stores]
    document = {
        "leases": list(map(asdict, leases)),
        "hourly_usd": hourly_usd,
        "waiting_runs": waiting,
        "problems": damaged,
        "unchecked": unchecked,
        "staged": staged,
    }
    lines: list[str | Table] = []
    if leases:
        lines += [_leases_table(leases), f"\nBurning {usd(hourly_usd)} an hour.", *_advice_on(leases)]
    else:
        lines.append(f"No live leases in {common.root()}.")
    for data in staged:
        size, monthly = amount_of_data(data["bytes"]), usd(data["monthly_usd"])
        lines.append(f"{data['where']} keeps {size} for {monthly} a month, until `rungway prune`: {data['what']}")
    answer(common.as_json, document, *lines)
    raise Exit(2 if damaged else 0)


def _leases_table(leases: list["LeaseStatus"]) -> Table:
    rows = [["Run", "Machine", "State", "Rate", "Spent", "Deadline"]]
    for lease in leases:
        rate = f"{usd(lease.hourly_usd)}/h"
        deadline = f"in {duration(lease.seconds_left)}" if lease.seconds_left > 0 else "passed"
        state = lease.state
        if lease.api_calls is not None:
            state, rate, deadline = f"{state}, up to {counted(lease.api_calls, 'call')}", "", ""
        spent = f"{usd(lease.accrued_usd)} of {usd(lease.reserved_usd)}"
        rows.append([f"{lease.run_id} {lease.target}\n{lease.lease}", lease.place, state, rate, spent, deadline])
    return table_of(rows)


def _advice_on(leases: list["LeaseStatus"]) -> Iterator[str]:
    if daily_usd := sum(lease.storage_daily_usd for lease in leases):
        yield f"Volumes cost {usd(daily_usd)} a day until their results are downloaded, or `reap --abandon LEASE`."
    if not all(lease.has_controller for lease in leases):
        yield "`rungway resume RUN` takes over a lease with no controller; `rungway reap` closes finished ones."


def logs(
    run_id: Annotated[
        str | None,
        Argument(metavar="[RUN]", help="A run or a lease. Default: the latest run.", autocompletion=run_names),
    ] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the run has no live lease.")] = False,
    project: options.Project = None,
    config: options.ConfigFile = None,
) -> None:
    """Print the output of a run's jobs.

    Examples:
        rungway logs first --follow
    """
    from rungway.jobs.logs import job_output

    for is_output, line in job_output(options.Common(project).controller(), run_id, follow=follow):
        if is_output:
            say(log_line(line))
        else:
            note(log_line(line))
        if out.quiet:  # nobody is reading any more
            break


def reap(
    *,
    now: Annotated[bool, Option("--now", help="Also end healthy jobs that have no controller.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be done.")] = False,
    give_up: Annotated[
        str | None,
        Option("--abandon", metavar="LEASE", help="Close this lease, and give up its results."),
    ] = None,
    common: options.Common,
) -> None:
    """Rescue, end and book what dead Rungway processes left.

    It downloads the results of finished jobs, and ends the jobs that were cancelled, have stalled, never started or are
    past their deadline. It leaves a healthy job for `resume`. With --now it ends that too, even if the download fails
    for any reason but a full disk or a signal.

    --abandon deletes a lease's results that were not downloaded, ends what it can reach, and books the rest up to the
    deadline.

    Examples:
        rungway reap --dry-run
        rungway reap
    """
    from rungway.jobs.upkeep import look_around
    from rungway.ladder.orphans import score_reaped
    from rungway.leasing.reap import abandon, reap_and_book
    from rungway.leasing.signals import holding_signals
    from rungway.reports.refresh import refresh_project_page

    controller = common.controller()
    unchecked = look_around(controller, tidy=not dry_run)
    for message in unchecked:
        warn(message)
    with holding_signals() as controller.cancelled:
        if give_up:
            note(f"{give_up}: {'would be abandoned' if dry_run else abandon(controller, give_up)}.")
        findings, ledger_problem = reap_and_book(controller, now=now, dry_run=dry_run)
    score_reaped(controller.books, findings)
    lines = [f"{finding.lease}: {finding.action}: {finding.reason}" for finding in findings]
    if not findings:
        caveat = ", of what could be seen" if unchecked else ""
        lines.append(f"Nothing to reap in {common.root()}{caveat}.")
    document = {"leases": list(map(asdict, findings)), "ledger_error": ledger_problem, "unchecked": unchecked}
    answer(common.as_json, document, *lines)
    note_ledger_problem(ledger_problem)
    if not dry_run:
        refresh_project_page(common.root(), warn)
    is_billing = any(finding.action == "still-billing" for finding in findings)
    raise Exit(reaping_exit_code(findings, ledger_problem, is_billing=is_billing))


def note_ledger_problem(problem: str | None) -> None:
    if problem:
        note(f"Error: the CSV was not updated; the journal holds the costs.\n{problem}", "red")


def reaping_exit_code(findings: list["Finding"], ledger_problem: str | None, *, is_billing: bool) -> int:
    if is_billing:
        return 5
    if ledger_problem:
        return 2
    return 1 if any(finding.action == "uncollected" for finding in findings) else 0
