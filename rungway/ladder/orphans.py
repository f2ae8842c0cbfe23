"""Does for a lease what its dead controller would have done: downloads, tears down and scores."""

from contextlib import suppress

from rungway.errors import ConfigError
from rungway.jobs.ending import CANCELLED, note_ending
from rungway.jobs.run import Run
from rungway.ladder.kinds import work_as, work_of
from rungway.ladder.work import LadderWork, RungTarget
from rungway.leasing.controller import Controller
from rungway.leasing.reap import Finding, reap_and_book
from rungway.leasing.signals import holding_signals
from rungway.ledger.books import Books


def end_orphans(controller: Controller, run: Run) -> tuple[list[Finding], str | None]:
    """Ends the leases that have no controller. A machine that has the only copy of its results is left up."""
    was_open = any(lease.is_open for lease in run.leases())
    with holding_signals() as controller.cancelled:
        findings, ledger_problem = reap_and_book(
            controller, now=True, careful=True, only=lambda lease: lease.run_id == run.run_id
        )
    findings = [finding for finding in findings if finding.run_id == run.run_id]
    score_reaped(controller.books, findings)
    if was_open and (run.leases()[-1].outcome == "cancelled" or run.leases()[-1].calls):
        note_ending(run, CANCELLED)
    if any(finding.action == "closed" for finding in findings):
        with suppress(ConfigError), run.locked("controller", wait_s=0):  # its folder may be gone
            work_of(run.load()).take_stock()
    return findings, ledger_problem


def score_reaped(books: Books, findings: list[Finding]) -> None:
    """Scores the rungs that `reap` collected. A series is left to its next command, which deals out the rest anyway."""
    closed = [books.lease(finding.lease) for finding in findings if finding.action == "closed"]
    for lease in (lease for lease in closed if not lease.calls):
        with suppress(ConfigError):
            ladder = work_as(LadderWork, Run.open(books.root, lease.run_id))
            target = RungTarget(ladder.run, lease.target)
            with ladder.run.locked("run", lease.target, wait_s=0):
                target.score()
