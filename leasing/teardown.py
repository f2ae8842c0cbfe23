"""Rules 4 and 7: gone means confirmed gone, and getting there needs neither Prefect nor the CSV."""

from contextlib import suppress
from datetime import datetime, timedelta

from leasing.errors import StillBillingError
from leasing.rental import Rental
from ledger.money import usd
from providers.errors import ProviderError
from providers.protocol import Machine

PATIENCE = timedelta(minutes=2)


def tear_down(rental: Rental) -> None:
    """Ends the machine, closes its lease and lets go of it. Uncollected results are never deleted."""
    try:
        if rental.lease.is_open:
            rental.record(gone_at=_confirm_gone(rental))
        if rental.lease.collected and not rental.lease.cleared:
            with suppress(ProviderError):  # `reap` tries again
                rental.provider.discard(rental.name)
                rental.record(cleared=True)
    finally:
        rental.release()


def _confirm_gone(rental: Rental) -> datetime:
    clock, lease = rental.desk.clock, rental.lease
    give_up_at, wait = clock.now() + PATIENCE, 0.05
    seen_billing = lease.termination_refused
    while True:
        reason = "the provider still lists it"
        with suppress(ProviderError):
            seen_billing |= rental.provider.machine(lease.name).billing
        try:
            rental.provider.terminate(lease.name)
        except ProviderError as error:
            reason = str(error)
        try:
            if not (machine := rental.provider.machine(lease.name)).billing:
                return _billing_ended(rental, machine, seen_billing)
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
    rental.desk.notify({"event": "teardown_unconfirmed", "lease": lease.name, "message": message})
    raise StillBillingError(message)


def _billing_ended(rental: Rental, machine: Machine, seen_billing: bool) -> datetime:
    lease, now = rental.lease, rental.desk.clock.now()
    if machine.state == "absent":
        return lease.created_at
    if machine.gone_at:
        return max(machine.gone_at, lease.created_at)
    if seen_billing or not lease.hourly_usd:
        return now
    # It went while nobody looked. Unknown is not zero: book the most that its own deadline allowed.
    return min(now, lease.created_at + timedelta(seconds=int(lease.reserved_usd / lease.hourly_usd * 3600)))
