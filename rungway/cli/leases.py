"""`rungway status`, `logs` and `reap`. None of them needs Prefect, the configuration or a sound CSV."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from rungway.cli import options
from rungway.cli.terminal import explaining_errors, log_line, note, out, say, show_json, show_table, warn


def status(project: options.Project = None, config: options.Config = None, as_json: options.Json = False) -> None:
    """List live leases with their burn rate and deadline."""
    with explaining_errors(as_json):
        from leasing.status import unsettled_leases
        from ledger.money import usd
        from rungway.desks import desk_for
        from rungway_core.config.project import find_project
        from rungway_core.runs.run import driven_runs
        from rungway_core.verdict.scoreboard import duration

        root = find_project(project).root
        leases, damaged = unsettled_leases(desk_for(root))
        waiting = sorted(set(driven_runs(root)) - {lease.run_id for lease in leases})
        for run_id in waiting:
            note(f"Run {run_id} has a controller, which is starting, waiting or between leases.")
        burn = sum(lease.hourly_usd for lease in leases if lease.billing)
        for message in damaged:
            warn(message)
        if as_json:
            show_json(
                {
                    "leases": [asdict(lease) for lease in leases],
                    "hourly_usd": burn,
                    "waiting_runs": waiting,
                    "problems": damaged,
                }
            )
        elif not leases:
            say(f"No live leases in {root}.")
        else:
            rows = [
                [
                    f"{lease.run_id} {lease.target}\n{lease.lease}",
                    " ".join(filter(None, (lease.provider, lease.gpu, lease.datacenter))),
                    lease.state,
                    f"{usd(lease.hourly_usd)}/h",
                    f"{usd(lease.accrued_usd)} of {usd(lease.reserved_usd)}",
                    f"in {duration(lease.seconds_left)}" if lease.seconds_left > 0 else "passed",
                ]
                for lease in leases
            ]
            show_table([["Run", "Machine", "State", "Rate", "Spent", "Deadline"], *rows])
            say(f"\nBurning {usd(burn)} an hour.")
            if stored := sum(lease.storage_daily_usd for lease in leases):
                say(f"Volumes cost {usd(stored)} a day until their results are collected, or `reap --abandon LEASE`.")
            if any(not lease.has_controller for lease in leases):
                say("`rungway resume RUN` takes over a lease with no controller; `rungway reap` closes finished ones.")
        raise Exit(2 if damaged else 0)


def logs(
    run_id: Annotated[str | None, Argument(metavar="[RUN]", help="A run or a lease. Default: the latest run.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the run has no live lease.")] = False,
    project: options.Project = None,
    config: options.Config = None,
) -> None:
    """Print the output of a run's jobs."""
    with explaining_errors():
        from rungway_core.config.project import find_project
        from rungway_core.runs.logs import job_output

        for is_output, line in job_output(find_project(project), run_id, follow=follow):
            (say if is_output else note)(log_line(line))
            if out.quiet:  # nobody is reading any more
                break


def reap(
    now: Annotated[bool, Option("--now", help="Also end healthy jobs that have no controller.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be done.")] = False,
    give_up: Annotated[
        str | None, Option("--abandon", metavar="LEASE", help="Close this lease, deleting its uncollected results.")
    ] = None,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Rescue, end and book the leases that dead controllers left."""
    with explaining_errors(as_json):
        from leasing.abandon import abandon
        from leasing.reap import reap_and_book
        from leasing.signals import holding_signals
        from rungway.desks import desk_for
        from rungway_core.config.project import find_project
        from rungway_core.work.kinds import finish_collected

        desk = desk_for(find_project(project).root)
        with holding_signals():
            if give_up:
                note(f"{give_up}: {'would be abandoned' if dry_run else abandon(desk, give_up)}.")
            findings, ledger_problem = reap_and_book(desk, now=now, dry_run=dry_run)
        finish_collected(desk, findings)
        if as_json:
            show_json({"leases": [asdict(finding) for finding in findings], "ledger_error": ledger_problem})
        else:
            for finding in findings:
                say(f"{finding.lease}: {finding.action}: {finding.reason}")
            if not findings:
                say(f"Nothing to reap in {desk.books.root}.")
        if ledger_problem:
            note(f"Error: the CSV was not updated; the lease records hold the costs.\n{ledger_problem}", "red")
        actions = {finding.action for finding in findings}
        raise Exit(5 if "still-billing" in actions else 2 if ledger_problem else int("uncollected" in actions))
