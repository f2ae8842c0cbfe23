"""Looks after this copy's leases whose controller has died, and touches nothing else."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from leasing.controller import Controller
from leasing.errors import PullError, ResultsWaitingError, StillBillingError
from leasing.pull import collect
from leasing.rental import Rental
from leasing.teardown import tear_down
from ledger.errors import LedgerError
from ledger.leases import Lease, Outcome
from ledger.rollup import roll_up
from providers.errors import ProviderError
from providers.machine import runner

STALL_SLACK_S = 60

Action = Literal["closed", "would-close", "left", "uncollected", "still-billing"]


@dataclass(frozen=True)
class Finding:
    lease: str
    run_id: str | None
    action: Action
    reason: str


def reap(
    controller: Controller,
    *,
    now: bool = False,
    dry_run: bool = False,
    only: Callable[[Lease], bool] = lambda lease: True,
) -> list[Finding]:
    """`now` also ends healthy jobs. One lease's trouble never keeps the others from being looked after."""
    leases, damaged = controller.books.readable_leases()
    findings = [Finding(name, None, "still-billing", error) for name, error in damaged.items()]
    for lease in leases:
        if lease.is_settled or not only(lease):
            continue
        try:
            action, reason = _reap_one(controller, lease, now, dry_run)
        except (ProviderError, StillBillingError, LedgerError, OSError) as error:
            action, reason = "still-billing" if lease.is_open else "uncollected", str(error)
        findings.append(Finding(lease.name, lease.run_id, action, reason))
    return findings


def reap_and_book(
    controller: Controller,
    *,
    now: bool = False,
    dry_run: bool = False,
    only: Callable[[Lease], bool] = lambda lease: True,
) -> tuple[list[Finding], str | None]:
    """Also gives the reason why the CSV could not be brought up to date, which never holds up the reaping."""
    findings = reap(controller, now=now, dry_run=dry_run, only=only)
    if not dry_run and controller.books.lease_folder.exists():
        try:
            roll_up(controller.books, controller.clock.now())
        except LedgerError as error:
            return findings, str(error)
    return findings, None


def _reap_one(controller: Controller, lease: Lease, now: bool, dry_run: bool) -> tuple[Action, str]:
    if lease.owner != controller.books.copy_id():
        return "left", "another copy of the project rented it"
    rental = Rental.adopt(controller, lease.name)
    if rental is None:
        # A frozen controller still holds its lock. The record is its own, but the deadline is not.
        if (controller.clock.now() - lease.deadline).total_seconds() > STALL_SLACK_S and lease.is_open and not dry_run:
            controller.provider(lease.compute).terminate(lease.name)
        return "left", "its controller is alive"
    try:
        outcome, reason = _diagnose(rental, insist=now)
        if reason is None and not now:
            return (
                "left",
                f"its job is healthy; `rungway resume {lease.run_id}` follows it, `rungway reap --now` ends it",
            )
        if reason is None:
            outcome, reason = "cancelled", "it had no controller"
        if dry_run:
            return "would-close", reason
        with suppress(OSError):
            rental.record(outcome=rental.lease.outcome or outcome)
        action: Action = "closed"
        try:
            collect(rental, patient=False)
        except ResultsWaitingError as error:  # fetching them costs money, which is for `resume` to ask about
            action, reason = "left", str(error).partition(": ")[2]
        except PullError as error:
            action, reason = "uncollected", str(error)
            if lease.is_open and not (now or rental.past_deadline):  # the machine may hold the only copy
                return "still-billing", f"{error} It is left up until its deadline; `rungway reap --now` ends it."
        tear_down(rental)
        if action == "closed" and not rental.lease.is_settled:
            return "still-billing", "its machine is gone, but its storage could not be deleted"
        return action, reason
    finally:
        rental.release()


def _diagnose(rental: Rental, insist: bool) -> tuple[Outcome | None, str | None]:
    """Why the lease should end, and the outcome that this implies. No reason means a healthy job."""
    lease, now = rental.lease, rental.controller.clock.now()
    if not lease.is_open:
        return None, "its results were waiting"
    if lease.outcome:
        return None, f"it was {lease.outcome} but never closed"
    try:
        state = rental.provider.machine(lease.name).state
        if state != "running":
            return None, "it never started" if state == "absent" else "its job had ended"
        heartbeat = rental.read(runner.HEARTBEAT)
    except ProviderError:
        if rental.past_deadline:
            return "expired", "it was past its deadline"
        if insist:  # it may not answer and still be terminated
            return None, None
        raise
    if rental.past_deadline:
        return "expired", "it was past its deadline"
    if heartbeat is None:
        return ("never-started", "it never started") if now >= lease.start_by else (None, None)
    with suppress(ValueError, TypeError, KeyError):
        if now.timestamp() > json.loads(heartbeat)["stalls_at"] + STALL_SLACK_S:
            return "stalled", "its job had stalled"
    return None, None


def abandon(controller: Controller, name: str) -> str:
    """Closes a lease that cannot be settled, without its results. Says what the user must check."""
    if name not in {lease.name for lease in controller.books.readable_leases()[0] if not lease.is_settled}:
        raise LedgerError(f"There is no unsettled lease {name}. `rungway status` lists them.")
    if (rental := Rental.adopt(controller, name)) is None:
        raise LedgerError(f"Lease {name} has a live controller. Stop that instead.")
    try:
        rental.record(collected=True, outcome=rental.lease.outcome or "cancelled")
        if rental.lease.owner == controller.books.copy_id():
            with suppress(StillBillingError, ProviderError):
                tear_down(rental, patient=False)
        lease, now = rental.lease, controller.clock.now()
        if lease.is_settled:
            return "its machine is gone and its storage is deleted"
        rental.record(gone_at=lease.gone_at or min(now, lease.paid_until), cleared_at=now)
        return f"it is booked as gone, unconfirmed; check on {lease.provider} that nothing called {name} is left"
    finally:
        rental.release()
