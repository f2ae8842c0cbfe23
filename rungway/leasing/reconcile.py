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
    """Gives one check for each closed, paid lease. Running it again at once changes nothing."""
    controller.books.share()
    closed = [lease for lease in controller.books.leases() if not lease.is_open]
    paid = [lease for lease in closed if lease.estimate(controller.clock.now())]
    checks = [_reconcile_one(controller, lease) for lease in paid]
    roll_up(controller.books, controller.clock.now())
    return checks


def _reconcile_one(controller: Controller, lease: Lease) -> BillCheck:
    now = controller.clock.now()
    why_no_bill = "the provider has no complete bill for it"
    is_final = lease.billed_usd is not None and lease.bill is not None and now - lease.bill.since > RECHECKED_FOR
    if lease.owner not in controller.books.owners():
        why_no_bill = "another copy of the project rented it"
    elif lease.calls:
        why_no_bill = "calls are booked from the usage that their host reports"
    elif not lease.is_settled:
        why_no_bill = "its storage is still kept"
    elif not is_final and (rental := Rental.adopt(controller, lease)):
        try:
            _read_bill(rental)
        except ProviderError as error:
            why_no_bill = str(error)
        finally:
            rental.release()
        lease = rental.lease

    if lease.bill is None:
        return BillCheck(lease.name, lease.estimate(now), None, f"not reconciled: {why_no_bill}")
    state = "reconciled" if lease.billed_usd == lease.bill.usd else "lower than booked; waiting for it to settle"
    return BillCheck(lease.name, lease.estimate(now), lease.bill.usd, state)


def _read_bill(rental: Rental) -> None:
    """A higher bill counts at once. A lower one may only be late, so it counts once it has stopped changing."""
    lease = rental.lease
    now = rental.now()
    if not isinstance(rental.provider, HasBills):
        return
    # The machine may have outlived an end that nobody saw, but not the clearing of its storage.
    end = lease.cleared_at if lease.is_booked_to_its_limit else lease.gone_at
    assert end is not None
    amount = rental.provider.bill(lease.name, lease.created_at, end)
    if amount is None:
        return
    bill = lease.bill
    if bill is None or bill.usd != amount:
        bill = Bill(usd=amount, since=now)
    counts = amount >= lease.cost(now) or now - bill.since >= SETTLES_AFTER
    rental.record(bill=bill, billed_usd=amount if counts else lease.billed_usd)
