"""Rule 5: checks our estimates against the providers' bills."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from leasing.controller import Desk
from leasing.rental import Rental
from ledger.leases import Bill, Lease
from ledger.rollup import roll_up
from providers.errors import ProviderError

# A bill that has read the same for this long has stopped changing.
SETTLES_AFTER = timedelta(hours=1)
RECHECKED_FOR = timedelta(days=7)


@dataclass(frozen=True)
class Line:
    lease: str
    estimate_usd: Decimal
    billed_usd: Decimal | None
    state: str


def reconcile(desk: Desk) -> list[Line]:
    """One line for each closed, paid lease. Running it again at once changes nothing."""
    paid = [lease for lease in desk.books.leases() if not lease.is_open and lease.estimate(desk.clock.now())]
    lines = [_reconcile_one(desk, lease) for lease in paid]
    roll_up(desk.books, desk.clock.now())
    return lines


def _reconcile_one(desk: Desk, lease: Lease) -> Line:
    now, why_not = desk.clock.now(), "the provider has no complete bill for it"
    final = lease.billed_usd is not None and lease.bill is not None and now - lease.bill.since > RECHECKED_FOR
    if lease.owner != desk.books.copy_id():
        why_not = "another copy of the project rented it"
    elif not lease.is_settled:
        why_not = "its storage is still kept"
    elif not final and (rental := Rental.adopt(desk, lease.name)):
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
    return Line(lease.name, lease.estimate(now), lease.bill.usd if lease.bill else None, state)


def _read_bill(rental: Rental) -> None:
    """A higher bill counts at once. A lower one may only be late, so it counts once it has stopped changing."""
    lease, now = rental.lease, rental.desk.clock.now()
    assert lease.gone_at is not None
    amount = rental.provider.bill(lease.name, lease.created_at, lease.gone_at)
    if amount is None:
        return
    bill = lease.bill if lease.bill and lease.bill.usd == amount else Bill(usd=amount, since=now)
    counts = amount >= lease.cost(now) or now - bill.since >= SETTLES_AFTER
    rental.record(bill=bill, billed_usd=amount if counts else lease.billed_usd)
