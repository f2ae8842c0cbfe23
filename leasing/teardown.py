"""Gone means confirmed gone, and getting there needs neither Prefect nor the CSV."""

from contextlib import suppress
from datetime import datetime, timedelta

from leasing.errors import StillBillingError
from leasing.events import TeardownUnconfirmed
from leasing.rental import Rental
from ledger.money import usd
from providers.errors import AccountError, ProviderError
from providers.protocol import Machine

PATIENCE = timedelta(minutes=2)
STORAGE_TRIES = 5


def tear_down(rental: Rental, *, patient: bool = True) -> None:
    """Ends the machine, closes its lease and lets go of it. Uncollected results are never deleted."""
    try:
        if rental.lease.is_open:
            machine = _confirm_gone(rental, PATIENCE if patient else timedelta(0))
            rental.note(machine)
            rental.record(gone_at=_billing_ended(rental, machine))
        if rental.lease.collected and not rental.lease.cleared_at:
            _clear_storage(rental, STORAGE_TRIES if patient else 1)
    finally:
        rental.release()


def _clear_storage(rental: Rental, tries: int) -> None:
    """Storage can stay attached for a moment after its machine has gone."""
    for attempt in range(tries):
        rental.controller.clock.sleep(2**attempt - 1)
        try:
            rental.provider.discard(rental.name)
        except ProviderError as error:
            reason = str(error)
        else:
            return rental.record(cleared_at=rental.controller.clock.now())
    daily = usd(24 * rental.lease.storage_hourly_usd)
    message = f"The storage of {rental.name} ({daily} a day) is not deleted yet: {reason}. `rungway reap` tries again."
    return rental.controller.warn(message)


def _confirm_gone(rental: Rental, patience: timedelta) -> Machine:
    clock, lease = rental.controller.clock, rental.lease
    give_up_at, wait = clock.now() + patience, 0.05
    while True:
        reason = "the provider still lists it"
        with suppress(ProviderError):
            rental.seen_billing |= rental.provider.machine(lease.name).billing
        try:
            rental.provider.terminate(lease.name)
        except ProviderError as error:
            reason = str(error)
        try:
            if not (machine := rental.provider.machine(lease.name)).billing:
                return machine
        except AccountError as error:  # waiting will not bring the right key
            reason = str(error).rstrip(".")
            break
        except ProviderError as error:
            reason = str(error)
        if clock.now() >= give_up_at:
            break
        clock.sleep(wait)
        wait = min(wait * 2, 10)
    with suppress(OSError):
        rental.record(termination_refused=True)
    message = (
        f"{lease.name} on {lease.provider} is not confirmed gone ({reason}), and may still be billing "
        f"{usd(lease.hourly_usd)} an hour. Run `rungway reap` until it is."
    )
    rental.controller.notify(TeardownUnconfirmed(lease=lease.name, message=message))
    raise StillBillingError(message)


def _billing_ended(rental: Rental, machine: Machine) -> datetime:
    lease, now = rental.lease, rental.controller.clock.now()
    if machine.state == "absent":
        return lease.created_at
    if machine.gone_at:
        return max(machine.gone_at, lease.created_at)
    if rental.seen_billing:
        return now
    # It went while nobody looked. Unknown is not zero: book the most that its own deadline allowed.
    return min(now, lease.paid_until)
