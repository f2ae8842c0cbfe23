"""What `run`, `reap` and `resume` do about money, without Prefect."""

from contextlib import suppress

from rungway.leasing.download import collect
from rungway.leasing.errors import ResultsWaitingError
from rungway.leasing.failover import rent
from rungway.leasing.inventory import take_inventory
from rungway.leasing.reap import reap, reap_and_book
from rungway.leasing.rescue import rescue
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.ledger.rollup import roll_up
from rungway.providers.job import Job


def run(controller, cloud, request):
    take_inventory(controller, [cloud])
    reap(controller, only=lambda lease: not lease.found)
    try:
        rental = rent(controller, request, [cloud], lambda _: Job(["unit"], ["train"]))
        try:
            watch(rental)
            with suppress(ResultsWaitingError):
                collect(rental)
        finally:
            tear_down(rental)
    finally:
        roll_up(controller.books, controller.clock.now())


def reap_command(controller, cloud, now):
    controller.books.scan()
    take_inventory(controller, [cloud])
    reap_and_book(controller, now=now)


def resume(controller, cloud, request):
    controller.books.scan()
    take_inventory(controller, [cloud])
    try:
        rescue(controller, request)
    finally:
        roll_up(controller.books, controller.clock.now())
