"""Tries each offer of each provider in turn, until one machine is running the job."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from leasing.desk import Desk
from leasing.errors import Cancelled, SoldOutError
from leasing.rental import Rental
from leasing.reserve import Request, reserve
from leasing.teardown import tear_down
from ledger.errors import BudgetError
from providers.errors import NoCapacityError, ProviderError
from providers.job import Job
from providers.protocol import Offer, Provider

WAITS_BETWEEN_PASSES_S = (10, 20, 40)


def rent(desk: Desk, request: Request, providers: Sequence[Provider], job_for: Callable[[Offer], Job]) -> Rental:
    attempts: list[str] = []
    for wait in (*WAITS_BETWEEN_PASSES_S, None):
        refusal: BudgetError | None = None
        sold_out = False
        for provider in providers:
            try:
                offers = provider.offers()
            except ProviderError as error:
                attempts.append(f"{provider.name}: {error}")
                offers = []
            sold_out |= not offers
            for offer in offers:
                try:
                    return _launch(desk, request, provider, offer, job_for(offer))
                except BudgetError as error:  # a later offer may be cheaper
                    refusal = refusal or error
                except NoCapacityError as error:
                    sold_out = True
                    attempts.append(f"{offer.place(provider.name)}: {error}")
                    desk.notify({"event": "failover", "message": attempts[-1]})
        if refusal and (wait is None or not sold_out):
            raise refusal
        desk.pause(wait or 0)
        if desk.cancelled():
            raise Cancelled
    raise SoldOutError("\n".join(["No machine could be had. Tried:", *(f"  {attempt}" for attempt in attempts)]))


def _launch(desk: Desk, request: Request, provider: Provider, offer: Offer, job: Job) -> Rental:
    rental = reserve(desk, request, provider, offer)
    try:
        provider.launch(rental.name, offer, job, rental.lease.deadline)
    except BaseException as error:
        if isinstance(error, ProviderError) and not isinstance(error, NoCapacityError):
            with suppress(ProviderError):  # the reply may be all that was lost, and a second create would bill twice
                if provider.machine(rental.name).billing:
                    return rental
        with suppress(OSError):
            outcome = "no-capacity" if isinstance(error, NoCapacityError) else "never-started"
            rental.record(outcome=outcome, collected=True)
        tear_down(rental)
        if isinstance(error, ProviderError):
            raise NoCapacityError(str(error)) from error
        raise
    return rental
