"""Ends a machine and confirms that it is gone. That needs neither Prefect nor the CSV."""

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
from rungway.spelling import resume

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
    """Is called before a machine is ended. If it is late and we die next, it must not be booked as ending on time."""
    if rental.seen_billing and rental.now() > rental.lease.paid_until:
        rental.record(termination_refused=True)


def holds_only_copy(rental: Rental) -> bool:
    lease, provider = rental.lease, rental.provider
    if not lease.is_open or lease.collected or lease.outcome in ("never-started", "lost"):
        return False
    if not isinstance(provider, HasOfflineStorage) or rental.past_deadline:
        return False
    try:
        return provider.holds_only_copy(lease.name)
    except ProviderError:  # Then the machine cannot be ended either, and that is reported.
        return False


def _spare_the_only_copy(rental: Rental, patience: timedelta) -> None:
    """Waits a little, since a copy may be on its way to the storage. Raises StillBillingError if none arrives."""
    clock, lease = rental.controller.clock, rental.lease
    give_up_at = clock.now() + patience
    while holds_only_copy(rental):
        if clock.now() >= give_up_at:
            raise StillBillingError(
                f"{lease.name} has the only copy of its results, so it is left up until "
                f"{lease.deadline:%Y-%m-%d %H:%M:%S} UTC, at {usd(lease.hourly_usd)} an hour. "
                f"{resume(lease.run_id)} downloads them; `rungway reap --abandon {lease.name}` ends it without."
            )
        clock.sleep(1)


def _clear_storage(rental: Rental, tries: int) -> None:
    """Storage can stay attached for a moment after its machine has gone."""
    for attempt in range(tries):
        rental.controller.clock.sleep(2**attempt - 1)
        try:
            rental.provider.discard(rental.name)
            if rental.lease.extra_usd:  # Deleting the storage may have settled a cost that was in doubt.
                rental.note(rental.provider.machine(rental.name))
            rental.record(cleared_at=rental.now())
            return
        except ProviderError as error:
            reason = str(error)
    daily = usd(24 * rental.lease.storage_hourly_usd)
    message = f"The storage of {rental.name} ({daily} a day) is not deleted yet: {reason}. `rungway reap` tries again."
    rental.controller.warn(message)


def _confirm_gone(rental: Rental, patience: timedelta) -> tuple[Machine, datetime]:
    """Terminates the machine until it stops billing. Gives it, and the time at which its billing ended."""
    clock, lease = rental.controller.clock, rental.lease
    give_up_at = clock.now() + patience
    wait_s = 0.05
    while True:
        reason = "the provider still lists it"
        with suppress(ProviderError):
            if rental.provider.machine(lease.name).billing:
                rental.seen_billing = True
                note_overrun(rental)
        try:
            rental.provider.terminate(lease.name)
        except ProviderError as error:
            reason = str(error)
        try:
            machine = rental.provider.machine(lease.name)
            if not machine.billing:
                return machine, _billing_ended(rental, machine)
        except AccountError as error:  # Waiting will not bring the right key.
            reason = str(error).rstrip(".")
            break
        except ProviderError as error:
            reason = str(error)
        if clock.now() >= give_up_at:
            break
        clock.sleep(wait_s)
        wait_s = min(wait_s * 2, 10)
    rental.record(termination_refused=True)
    message = (
        f"{lease.name} on {lease.provider} is not confirmed gone ({reason}), and may still be billing "
        f"{usd(lease.hourly_usd)} an hour. Run `rungway reap` until it is."
    )
    rental.controller.notify(TeardownUnconfirmed(lease=lease.name, message=message))
    raise StillBillingError(message)


def _billing_ended(rental: Rental, machine: Machine) -> datetime:
    """A machine that outlived its deadline and then ended unseen is booked too low, until its bill is reconciled."""
    lease = rental.lease
    if machine.state == "absent":
        return lease.created_at
    if machine.gone_at:
        ended = machine.gone_at
    elif rental.seen_billing:
        ended = rental.now()
    else:  # Nobody saw it end, so we take the latest time that its deadline allowed.
        ended = min(rental.now(), lease.paid_until)
    if ended <= lease.created_at - CLOCKS_AGREE_WITHIN:  # An end before the start is unknown, and unknown is not zero.
        return lease.paid_until
    return max(ended, lease.created_at)
