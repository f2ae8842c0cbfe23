"""Stops a run from outside, as Ctrl-C would have: it saves, pulls, tears down and books."""

from contextlib import suppress

from rungway.errors import ConfigError
from rungway.jobs.ending import CANCELLED, note_ending
from rungway.jobs.presence import LOOK_EVERY_S, ask_to_stop
from rungway.jobs.run import Run
from rungway.ladder.kinds import score_reaped, work_of
from rungway.leasing.controller import Controller
from rungway.leasing.reap import Finding, reap_and_book
from rungway.leasing.signals import holding_signals

UNHEARD_S = 30
"""How long a controller may hold the run without listening for a request, as one of an earlier release does."""


def stop_controllers(controller: Controller, run: Run) -> bool:
    """Waits until they have gone, however long their pull takes. Says whether they did."""
    unheard_s = 0.0
    while run.has_controller:
        if not ask_to_stop(run) and (unheard_s := unheard_s + LOOK_EVERY_S) > UNHEARD_S:
            return False
        controller.clock.sleep(LOOK_EVERY_S)
    return True


def end_orphans(controller: Controller, run: Run) -> tuple[list[Finding], str | None]:
    """Ends the leases that have no controller. A machine that has the only copy of its results is left up."""
    had_machine = any(lease.is_open for lease in run.leases())
    with holding_signals() as controller.cancelled:
        findings, ledger_problem = reap_and_book(
            controller, now=True, careful=True, only=lambda lease: lease.run_id == run.run_id
        )
    findings = [finding for finding in findings if finding.run_id == run.run_id]
    score_reaped(controller.books, findings)
    if had_machine and run.leases()[-1].outcome == "cancelled":
        note_ending(run, CANCELLED)
    if any(finding.action == "closed" for finding in findings):
        with suppress(ConfigError), run.locked("controller", wait_s=0):  # its folder may be gone
            work_of(run.load()).take_stock()
    return findings, ledger_problem
