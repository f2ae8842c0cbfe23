"""Checks our estimates against the providers' bills."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from rungway.leasing.controller import Controller
from rungway.leasing.rental import Rental
from rungway.ledger.leases import Bill, Lease
from rungway.ledger.rollup import roll_up
from rungway.providers.errors import ProviderError
from rungway.providers.protocol import HasBills

# A bill that has read the same for this long has stopped changing.
SETTLES_AFTER = timedelta(hours=1)
RECHECKED_FOR = timedelta(days=7)


@dataclass(frozen=True)
class BillCheck:
    lease: str
    estimate_usd: Decimal
    billed_usd: Decimal | None
    state: str


def reconcile(controller: Controller) -> list[BillCheck]:
    """One line for each closed, paid lease. Running it again at once changes nothing."""
    controller.books.share()
    paid = [
        lease for lease in controller.books.leases() if not lease.is_open and lease.estimate(controller.clock.now())
    ]
    lines = [_reconcile_one(controller, lease) for lease in paid]
    roll_up(controller.books, controller.clock.now())
    return lines


def _reconcile_one(controller: Controller, lease: Lease) -> BillCheck:
    now, why_not = controller.clock.now(), "the provider has no complete bill for it"
    final = lease.billed_usd is not None and lease.bill is not None and now - lease.bill.since > RECHECKED_FOR
    if lease.owner not in controller.books.owners():
        why_not = "another copy of the project rented it"
    elif not lease.is_settled:
        why_not = "its storage is still kept"
    elif not final and (rental := Rental.adopt(controller, lease)):
        try:
            _read_bill(rental)
        except ProviderError as error:
            why_not = str(error)
        finally:
            rental.release()
        lease = rental.lease
    if lease.bill is None:
        state = f"not reconciled: {why_not}"
    else:
        state = "reconciled" if lease.billed_usd == lease.bill.usd else "lower than booked; waiting for it to settle"
    return BillCheck(lease.name, lease.estimate(now), lease.bill.usd if lease.bill else None, state)


def _read_bill(rental: Rental) -> None:
    """A higher bill counts at once. A lower one may only be late, so it counts once it has stopped changing."""
    lease, now = rental.lease, rental.now()
    # An end that nobody saw was booked at the deadline. The machine may have outlived that, but not its clearing.
    provider, end = rental.provider, lease.cleared_at if lease.gone_at == lease.paid_until else lease.gone_at
    assert end is not None
    amount = provider.bill(lease.name, lease.created_at, end) if isinstance(provider, HasBills) else None
    if amount is None:
        return
    bill = lease.bill if lease.bill and lease.bill.usd == amount else Bill(usd=amount, since=now)
    counts = amount >= lease.cost(now) or now - bill.since >= SETTLES_AFTER
    rental.record(bill=bill, billed_usd=amount if counts else lease.billed_usd)
