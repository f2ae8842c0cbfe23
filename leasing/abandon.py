"""The way out for a lease that cannot be settled: the user takes over the responsibility for it."""

from contextlib import suppress

from leasing.controller import Desk
from leasing.errors import StillBillingError
from leasing.rental import Rental
from leasing.teardown import tear_down
from ledger.errors import LedgerError
from providers.errors import ProviderError


def abandon(desk: Desk, name: str) -> str:
    """Gives up its results, ends and deletes what can be reached, and closes it. Says what was left to the user."""
    if name not in {lease.name for lease in desk.books.readable_leases()[0] if not lease.is_settled}:
        raise LedgerError(f"There is no unsettled lease {name}. `rungway status` lists them.")
    if (rental := Rental.adopt(desk, name)) is None:
        raise LedgerError(f"Lease {name} has a live controller. Stop that instead.")
    try:
        rental.record(collected=True, outcome=rental.lease.outcome or "cancelled")
        if rental.lease.owner == desk.books.copy_id():
            with suppress(StillBillingError, ProviderError):
                tear_down(rental, patient=False)
        lease, now = rental.lease, desk.clock.now()
        if lease.is_settled:
            return "its machine is gone and its storage is deleted"
        rental.record(gone_at=lease.gone_at or min(now, lease.paid_until), cleared_at=now)
        return f"it is booked as gone, unconfirmed; check on {lease.provider} that nothing called {name} is left"
    finally:
        rental.release()
