"""Gone means confirmed gone, and getting there needs neither Prefect nor the CSV."""

from contextlib import suppress
from datetime import datetime, timedelta

from rungway.leasing.errors import StillBillingError
from rungway.leasing.events import TeardownUnconfirmed
from rungway.leasing.rental import Rental
from rungway.leasing.staged import settle_staged
from rungway.leasing.storage import book_cache
from rungway.ledger.money import usd
from rungway.providers.errors import AccountError, ProviderError
from rungway.providers.protocol import HasOfflineStorage, Machine

PATIENCE = timedelta(minutes=2)
COPY_PATIENCE = timedelta(seconds=5)
CLOCKS_AGREE_WITHIN = timedelta(seconds=5)
STORAGE_TRIES = 5


def tear_down(rental: Rental, *, patient: bool = True, insist: bool = False) -> None:
    """Ends the machine, closes its lease and lets go of it. Uncollected results are never deleted.

    So a machine that has their only copy is left until its deadline, unless the user chose to `insist`.
    """
    try:
        if rental.lease.is_open:
            if not insist:
                _spare_the_only_copy(rental, COPY_PATIENCE if patient else timedelta(0))
            end_machine(rental, patient=patient)
        if rental.lease.collected and not rental.lease.cleared_at:
            _clear_storage(rental, STORAGE_TRIES if patient else 1)
            with suppress(ProviderError):
                book_cache(rental.controller, rental.provider)
            with suppress(ProviderError):
                settle_staged(rental.controller, rental.lease, rental.provider)
    finally:
        rental.release()


def end_machine(rental: Rental, *, patient: bool) -> None:
    machine, ended = _confirm_gone(rental, PATIENCE if patient else timedelta(0))
    rental.note(machine)
    rental.record(gone_at=ended)


def note_overrun(rental: Rental) -> None:
    """Before a machine is ended late: if we die next, its end must not be taken to have been at its deadline."""
    if rental.seen_billing and rental.now() > rental.lease.paid_until:
        rental.record(termination_refused=True)


def holds_only_copy(rental: Rental) -> bool:
    lease, provider = rental.lease, rental.provider
    if lease.is_open and not lease.collected and lease.outcome not in ("never-started", "lost"):
        with suppress(ProviderError):  # then it cannot be ended either, and that is reported
            return (
                isinstance(provider, HasOfflineStorage)
                and not rental.past_deadline
                and provider.holds_only_copy(lease.name)
            )
    return False


def _spare_the_only_copy(rental: Rental, patience: timedelta) -> None:
    """It may be on its way to the storage."""
    clock, lease = rental.controller.clock, rental.lease
    give_up_at = clock.now() + patience
    while holds_only_copy(rental):
        if clock.now() >= give_up_at:
            raise StillBillingError(
                f"{lease.name} has the only copy of its results, so it is left up until "
                f"{lease.deadline:%Y-%m-%d %H:%M:%S} UTC, at {usd(lease.hourly_usd)} an hour. `rungway resume "
                f"{lease.run_id}` collects them; `rungway reap --abandon {lease.name}` ends it without."
            )
        clock.sleep(1)


def _clear_storage(rental: Rental, tries: int) -> None:
    """Storage can stay attached for a moment after its machine has gone."""
    for attempt in range(tries):
        rental.controller.clock.sleep(2**attempt - 1)
        try:
            rental.provider.discard(rental.name)
            if rental.lease.extra_usd:  # deleting the storage may have settled a doubt
                rental.note(rental.provider.machine(rental.name))
            return rental.record(cleared_at=rental.now())
        except ProviderError as error:
            reason = str(error)
    daily = usd(24 * rental.lease.storage_hourly_usd)
    message = f"The storage of {rental.name} ({daily} a day) is not deleted yet: {reason}. `rungway reap` tries again."
    return rental.controller.warn(message)


def _confirm_gone(rental: Rental, patience: timedelta) -> tuple[Machine, datetime]:
    """Also gives the time at which its billing ended."""
    clock, lease = rental.controller.clock, rental.lease
    give_up_at, wait = clock.now() + patience, 0.05
    while True:
        reason = "the provider still lists it"
        with suppress(ProviderError):
            rental.seen_billing |= (billing := rental.provider.machine(lease.name).billing)
            if billing:
                note_overrun(rental)
        try:
            rental.provider.terminate(lease.name)
        except ProviderError as error:
            reason = str(error)
        try:
            if not (machine := rental.provider.machine(lease.name)).billing:
                return machine, _billing_ended(rental, machine)
        except AccountError as error:  # waiting will not bring the right key
            reason = str(error).rstrip(".")
            break
        except ProviderError as error:
            reason = str(error)
        if clock.now() >= give_up_at:
            break
        clock.sleep(wait)
        wait = min(wait * 2, 10)
    rental.record(termination_refused=True)
    message = (
        f"{lease.name} on {lease.provider} is not confirmed gone ({reason}), and may still be billing "
        f"{usd(lease.hourly_usd)} an hour. Run `rungway reap` until it is."
    )
    rental.controller.notify(TeardownUnconfirmed(lease=lease.name, message=message))
    raise StillBillingError(message)


def _billing_ended(rental: Rental, machine: Machine) -> datetime:
    lease = rental.lease
    if machine.state == "absent":
        return lease.created_at
    ended = machine.gone_at or (rental.now() if rental.seen_billing else min(rental.now(), lease.paid_until))
    # Unknown is not zero: an end that nobody saw, or one before the start, is the latest that its deadline allowed.
    return max(ended, lease.created_at) if ended > lease.created_at - CLOCKS_AGREE_WITHIN else lease.paid_until
