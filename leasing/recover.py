"""Collects results that outlived their machine, through a second machine that is booked like any other."""

from contextlib import suppress
from dataclasses import replace

from leasing.errors import ResultsWaitingError
from leasing.failover import rent
from leasing.pull import collect
from leasing.rental import Rental
from leasing.reserve import Request
from leasing.teardown import tear_down
from providers.errors import ProviderError
from providers.job import Job
from providers.protocol import HasOfflineStorage

TARGET = "recovery"
TRANSFER_S = 4 * 3600


def recover(rental: Rental, request: Request) -> None:
    """`rental` is a closed lease. `request` is its run's, whose caps apply."""
    with suppress(ResultsWaitingError):
        return collect(rental, patient=False)
    controller, provider = rental.controller, rental.provider
    assert isinstance(provider, HasOfflineStorage)  # no other provider's results can be waiting
    message = (
        f"Renting the cheapest machine that can read the results of {rental.name}. "
        f"To do without them instead: `rungway reap --abandon {rental.name}`."
    )
    controller.warn(message)
    reader = rent(
        controller,
        replace(request, target=TARGET, needs_s=lambda offer: offer.boot_limit_s + TRANSFER_S),
        [rental.provider],
        lambda offer: Job([TARGET], ["true"]),  # we read through the machine; its job has nothing to do
        offers_of=lambda _: provider.recovery_offers(rental.name),
    )
    try:
        collect(rental)
    finally:
        with suppress(OSError):
            reader.record(collected=True, outcome="completed" if rental.lease.collected else "failed")
        tear_down(reader)
    # Its end was booked at the latest that it could have been. The results may say when it really was.
    with suppress(ProviderError):
        ended = rental.provider.machine(rental.name).gone_at
        if ended and rental.lease.gone_at and rental.lease.created_at < ended < rental.lease.gone_at:
            rental.record(gone_at=ended)
    return None
