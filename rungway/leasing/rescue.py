"""Takes a run's leases over from a controller that died. It needs nothing from the run's folder."""

from contextlib import suppress

from rungway.leasing.controller import Controller
from rungway.leasing.download import collect, recover
from rungway.leasing.errors import ResultsWaitingError
from rungway.leasing.rental import Rental
from rungway.leasing.reserve import Request
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.ledger.errors import LedgerError
from rungway.ledger.leases import Lease


def take_over(controller: Controller, lease: Lease, request: Request) -> Rental | None:
    """Gives the lease with its machine still up, or with its results fetched. Gives None if nothing is left to do."""
    books = controller.books
    if lease.owner not in books.owners():
        raise LedgerError(f"Lease {lease.name} was rented by another copy of this project. Resume the run there.")
    while not (rental := Rental.adopt(controller, lease)):  # A `reap` may be looking at it.
        if controller.cancelled():
            return None
        if lease.owner != books.home.id:
            raise LedgerError(books.share() or f"Lease {lease.name} has a live controller on another host.")
        controller.clock.sleep(0.2)
    if not rental.lease.needs_controller:
        rental.release()
        return None
    try:
        if why_unseen := rental.out_of_sight():
            raise LedgerError(f"Lease {lease.name} cannot be taken over: {why_unseen}.")
        if not rental.lease.is_open:
            recover(rental, request)
    except BaseException:
        rental.release()
        raise
    return rental


def rescue(controller: Controller, request: Request) -> None:
    """Follows a run's jobs to their end, and collects their results. It starts no job."""
    leases = controller.books.select(run_id=request.run_id, live=True)
    for lease in (lease for lease in leases if not lease.calls):
        # A machine that went with its results still on their storage takes a second round.
        for _ in range(2):
            if rental := take_over(controller, lease, request):
                _follow_to_its_end(rental)


def _follow_to_its_end(rental: Rental) -> None:
    try:
        if rental.lease.is_open:
            watch(rental)
        with suppress(ResultsWaitingError):
            collect(rental)
    finally:
        tear_down(rental)
