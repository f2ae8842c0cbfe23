"""Looks after the leases of this copy and its team whose controller has died, and touches nothing else."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NamedTuple

from rungway.leasing.controller import Controller
from rungway.leasing.download import collect
from rungway.leasing.errors import DownloadError, DownloadStoppedError, ResultsWaitingError, StillBillingError
from rungway.leasing.rental import Rental, has_controller
from rungway.leasing.tab import close_abandoned
from rungway.leasing.teardown import tear_down
from rungway.ledger.books import Books
from rungway.ledger.errors import LedgerError
from rungway.ledger.leases import Lease, Outcome
from rungway.ledger.rollup import roll_up
from rungway.providers.errors import ProviderError
from rungway.providers.machine import layout
from rungway.providers.protocol import HasInventory
from rungway.spelling import resume

STALL_SLACK = timedelta(seconds=60)

Action = Literal["closed", "would-close", "left", "uncollected", "still-billing"]


@dataclass(frozen=True)
class Finding:
    lease: str
    run_id: str | None
    action: Action
    reason: str


class _Ending(NamedTuple):
    reason: str
    outcome: Outcome | None = None
    """It is None where the job's own manifest will tell."""


def reap(
    controller: Controller,
    *,
    now: bool = False,
    dry_run: bool = False,
    only: Callable[[Lease], bool] = lambda lease: True,
    careful: bool = False,
) -> list[Finding]:
    """One lease's trouble never keeps the others from being looked after.

    `now` also ends healthy jobs and, unless `careful`, a machine whose results could not be downloaded.
    """
    leases, damaged = controller.books.unsettled()
    findings = [Finding(name, None, "still-billing", error) for name, error in damaged.items()]
    if not dry_run:
        with suppress(OSError):
            bring_home(controller.books)
    for lease in filter(only, leases):
        try:
            action, reason = _reap_one(controller, lease, end_healthy=now, dry_run=dry_run, insist=now and not careful)
        except (ProviderError, StillBillingError, LedgerError, OSError) as error:
            action = "still-billing" if lease.is_open else "uncollected"
            reason = str(error)
        findings.append(Finding(lease.name, lease.run_id, action, reason))
    return findings


def reap_and_book(
    controller: Controller,
    *,
    now: bool = False,
    dry_run: bool = False,
    only: Callable[[Lease], bool] = lambda lease: True,
    careful: bool = False,
) -> tuple[list[Finding], str | None]:
    """Also gives the reason why the CSV could not be brought up to date, which never holds up the reaping."""
    findings = reap(controller, now=now, dry_run=dry_run, only=only, careful=careful)
    if not dry_run and (controller.books.lease_folder.exists() or controller.books.is_in_use()):
        try:
            roll_up(controller.books, controller.clock.now())
        except LedgerError as error:
            return findings, str(error)
    return findings, None


def _reap_one(
    controller: Controller, lease: Lease, *, end_healthy: bool, dry_run: bool, insist: bool
) -> tuple[Action, str]:
    books = controller.books
    if lease.owner not in books.owners():
        return "left", "another copy of the project rented it"
    if lease.calls:
        return _reap_calls(controller, lease, dry_run)
    is_ours = lease.owner == books.home.id
    rental = Rental.adopt(controller, lease)
    if rental is None:
        if not is_ours and books.team and books.team.problem:
            return "left", "it is a team member's, and the budget store cannot say whether its controller is alive"
        _keep_deadline_for_its_controller(controller, lease, dry_run)
        return "left", "its controller is alive"
    try:
        if rental.lease.is_settled:
            return "closed", "its controller has just closed it"
        if not is_ours and not _within_reach(rental):
            return _from_afar(rental, dry_run, "it is on a team member's own machine, which cannot be seen from here")
        if why_unseen := rental.out_of_sight():
            return _from_afar(rental, dry_run, why_unseen)
        ending = _why_to_end(rental, end_healthy)
        if ending is None:
            return "left", f"its job is healthy; {resume(lease.run_id)} follows it, `rungway reap --now` ends it"
        if dry_run:
            return "would-close", ending.reason
        return _close(rental, ending, was_open=lease.is_open, insist=insist)
    finally:
        rental.release()


def _reap_calls(controller: Controller, lease: Lease, dry_run: bool) -> tuple[Action, str]:
    reason = "its controller died, so the calls that it had reserved for are booked at their bound"
    if dry_run and not has_controller(controller.books, lease):
        return "would-close", reason
    if not dry_run and close_abandoned(controller, lease):
        return "closed", reason
    return "left", "its controller is alive"


def _keep_deadline_for_its_controller(controller: Controller, lease: Lease, dry_run: bool) -> None:
    """A frozen controller still has its hold. We leave the record to it, and end only a machine that is overdue."""
    with suppress(ProviderError):
        provider = controller.provider(lease.compute)
        if lease.is_open and not dry_run and controller.time_at(provider) > lease.deadline + STALL_SLACK:
            provider.terminate(lease.name)


def _close(rental: Rental, ending: _Ending, *, was_open: bool, insist: bool) -> tuple[Action, str]:
    rental.record(outcome=rental.lease.outcome or ending.outcome)
    action: Action = "closed"
    reason = ending.reason
    try:
        collect(rental, patient=False)
    except ResultsWaitingError as error:  # Fetching them costs money, which is for `resume` to ask about.
        action, reason = "left", error.reason
    except DownloadStoppedError as error:
        action, reason = "uncollected", str(error)
        insist = False  # The results can be read, so they are not given up.
    except DownloadError as error:
        action, reason = "uncollected", str(error)
        if was_open and not (insist or rental.past_deadline):  # The machine may hold the only copy.
            return "still-billing", f"{error} It is left up until its deadline; `rungway reap --now` ends it."
    try:
        tear_down(rental, insist=insist)
    except StillBillingError as error:
        if action == "uncollected":
            return "still-billing", f"{reason} {error}"
        return "still-billing", str(error)
    if action == "closed" and not rental.lease.is_settled:
        return "still-billing", "its machine is gone, but its storage could not be deleted"
    return action, reason


def _within_reach(rental: Rental) -> bool:
    """A team member's `local` or `ssh` machine may not be the one that those words mean here."""
    try:
        if isinstance(rental.provider, HasInventory):
            return True
        machine = rental.provider.machine(rental.name)
    except ProviderError:
        return False
    return machine.billing or machine.gone_at is not None


def _from_afar(rental: Rental, dry_run: bool, why: str) -> tuple[Action, str]:
    """The runner keeps the deadline, so after that the hold becomes a cost. Whoever sees it collects the results."""
    if rental.lease.is_open and rental.now() > rental.lease.paid_until + STALL_SLACK and not dry_run:
        rental.record(gone_at=rental.lease.paid_until)
    booked = "holds its reservation until its deadline" if rental.lease.is_open else "is booked up to its deadline"
    return "left", f"{why}. It {booked}."


def bring_home(books: Books) -> None:
    """Moves the results that arrived while the project's folder could not be found to where they belong."""
    if books.root.resolve() == books.home.shelter.resolve():
        return
    for run in books.home.shelter.glob("runs/*"):
        if not any(books.is_locked(lease.name) for lease in books.select(run_id=run.name)):
            shutil.copytree(run, books.root / "runs" / run.name, dirs_exist_ok=True)
            shutil.rmtree(run)


def _why_to_end(rental: Rental, end_healthy: bool) -> _Ending | None:
    if ending := _diagnose(rental, end_healthy):
        return ending
    if rental.lease.found:
        return _Ending("no record explained it", "cancelled")
    if end_healthy:
        return _Ending("it had no controller", "cancelled")
    return None


def _diagnose(rental: Rental, end_healthy: bool) -> _Ending | None:
    """Gives None if nothing is known to be wrong with the job."""
    lease = rental.lease
    if not lease.is_open:
        return _Ending("its results were waiting")
    if lease.outcome:
        return _Ending(f"it was {lease.outcome} but never closed")
    expired = _Ending("it was past its deadline", "expired")
    try:
        state = rental.provider.machine(lease.name).state
        if state != "running":
            return _Ending("it never started" if state == "absent" else "its job had ended")
        heartbeat = rental.read(layout.HEARTBEAT)
        now = rental.now()
    except ProviderError:
        if rental.past_deadline:
            return expired
        if end_healthy or lease.found:  # It is to be ended anyway, which may work although it does not answer.
            return None
        raise
    if rental.past_deadline:
        return expired
    if heartbeat is None:
        return _Ending("it never started", "never-started") if now >= lease.start_by else None
    with suppress(ValueError, TypeError, KeyError):
        if now.timestamp() > json.loads(heartbeat)["stalls_at"] + STALL_SLACK.total_seconds():
            return _Ending("its job had stalled", "stalled")
    return None


def abandon(controller: Controller, name: str) -> str:
    """Closes a lease that cannot be settled, without its results. Says what the user must check."""
    books = controller.books
    unsettled, damaged = books.unsettled()
    if name in damaged:
        aside = (books.lease_folder / f"{name}.json").rename(books.lease_folder / f"{name}.damaged")
        return f"its damaged record is now {aside}; if the CSV has no row for it, book it with `rungway ledger add`"
    known = next((lease for lease in unsettled if lease.name == name), None)
    if known is None:
        raise LedgerError(f"There is no unsettled lease {name}. `rungway status` lists them.")
    if known.calls and close_abandoned(controller, known):
        return "its calls are booked at all that it had reserved"
    rental = None if known.calls else Rental.adopt(controller, known)
    if rental is None:
        raise LedgerError(books.share() or f"Lease {name} has a live controller. Stop that instead.")
    try:
        rental.record(collected=True, outcome=rental.lease.outcome or "cancelled")
        if known.owner == books.home.id or (known.owner in books.owners() and _within_reach(rental)):
            with suppress(StillBillingError, ProviderError):
                tear_down(rental, patient=False)
        lease = rental.lease
        now = controller.clock.now()
        if lease.is_settled:
            return "its machine is gone and its storage is deleted"
        # Nobody saw it go, so it may bill until its deadline.
        gone_at = lease.gone_at or lease.paid_until
        rental.record(gone_at=gone_at, cleared_at=max(now, gone_at))
        return f"it is booked as gone, unconfirmed; check on {lease.provider} that nothing called {name} is left"
    finally:
        rental.release()
