"""`rungway status`, `logs` and `reap`. None of them needs Prefect, the configuration or a sound CSV."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from rungway.cli import options
from rungway.cli.prune import described_data
from rungway.cli.terminal import answer, log_line, note, out, say, table_of, warn
from rungway.ledger.money import usd
from rungway.wording import amount_of_data, duration


def status(common: options.Common) -> None:
    """List live leases with their burn rate and deadline."""
    from rungway.jobs.upkeep import beyond_the_clouds, staged_data
    from rungway.leasing.status import unsettled_leases
    from rungway.ledger.leases import hardware_of

    stores, unchecked = staged_data(controller := common.controller(), everywhere=False)
    unchecked += beyond_the_clouds(controller)
    root, books, (leases, damaged) = common.root(), controller.books, unsettled_leases(controller)
    held = {name.removeprefix("controller-") for name in books.lock_names("controller-*") if books.is_locked(name)}
    for run_id in (waiting := sorted(held - {lease.run_id for lease in leases})):
        note(f"Run {run_id} has a controller, which is starting, waiting or between leases.")
    for message in (*unchecked, *damaged):
        warn(message)
    rows = [
        [
            f"{lease.run_id} {lease.target}\n{lease.lease}",
            " ".join(filter(None, (lease.provider, hardware_of(lease.gpu, lease.gpu_count), lease.datacenter))),
            lease.state,
            f"{usd(lease.hourly_usd)}/h",
            f"{usd(lease.accrued_usd)} of {usd(lease.reserved_usd)}",
            f"in {duration(lease.seconds_left)}" if lease.seconds_left > 0 else "passed",
        ]
        for lease in leases
    ]
    table = table_of([["Run", "Machine", "State", "Rate", "Spent", "Deadline"], *rows])
    words = [f"\nBurning {usd(burn := sum(lease.hourly_usd for lease in leases if lease.billing))} an hour."]
    if stored := sum(lease.storage_daily_usd for lease in leases):
        words.append(f"Volumes cost {usd(stored)} a day until their results are collected, or `reap --abandon LEASE`.")
    if not all(lease.has_controller for lease in leases):
        words.append("`rungway resume RUN` takes over a lease with no controller; `rungway reap` closes finished ones.")
    document = {"leases": list(map(asdict, leases)), "hourly_usd": burn, "waiting_runs": waiting, "problems": damaged}
    staged = list(map(described_data, stores))
    document |= {"unchecked": unchecked, "staged": staged}
    words = words if leases else []
    for each in staged:
        size, monthly = amount_of_data(each["bytes"]), usd(each["monthly_usd"])
        words.append(f"{each['where']} keeps {size} for {monthly} a month, until `rungway prune`: {each['what']}")
    answer(common.as_json, document, table if leases else f"No live leases in {root}.", *words)
    raise Exit(2 if damaged else 0)


def logs(
    run_id: Annotated[str | None, Argument(metavar="[RUN]", help="A run or a lease. Default: the latest run.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the run has no live lease.")] = False,
    project: options.Project = None,
    config: options.ConfigFile = None,
) -> None:
    """Print the output of a run's jobs."""
    from rungway.jobs.logs import job_output

    for is_output, line in job_output(options.Common(project).controller(), run_id, follow=follow):
        (say if is_output else note)(log_line(line))
        if out.quiet:  # nobody is reading any more
            break


def reap(
    *,
    now: Annotated[bool, Option("--now", help="Also end healthy jobs that have no controller.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be done.")] = False,
    give_up: Annotated[
        str | None, Option("--abandon", metavar="LEASE", help="Close this lease, deleting its uncollected results.")
    ] = None,
    common: options.Common,
) -> None:
    """Rescue, end and book the leases that dead controllers left."""
    from rungway.jobs.upkeep import look_around
    from rungway.ladder.orphans import score_reaped
    from rungway.leasing.reap import abandon, reap_and_book
    from rungway.leasing.signals import holding_signals

    for message in (unchecked := look_around(controller := common.controller(), tidy=not dry_run)):
        warn(message)
    with holding_signals() as controller.cancelled:
        if give_up:
            note(f"{give_up}: {'would be abandoned' if dry_run else abandon(controller, give_up)}.")
        findings, ledger_problem = reap_and_book(controller, now=now, dry_run=dry_run)
    score_reaped(controller.books, findings)
    lines = [f"{each.lease}: {each.action}: {each.reason}" for each in findings]
    document = {"leases": list(map(asdict, findings)), "ledger_error": ledger_problem, "unchecked": unchecked}
    answer(
        common.as_json,
        document,
        *(lines or [f"Nothing to reap in {common.root()}{', of what could be seen' * bool(unchecked)}."]),
    )
    if ledger_problem:
        note(f"Error: the CSV was not updated; the journal holds the costs.\n{ledger_problem}", "red")
    actions = {finding.action for finding in findings}
    raise Exit(5 if "still-billing" in actions else 2 if ledger_problem else int("uncollected" in actions))
