"""Tries each offer of each provider in turn, until one machine is running the job."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from rungway.events import Phase
from rungway.leasing.controller import Controller
from rungway.leasing.errors import Cancelled, SoldOutError
from rungway.leasing.events import Failover
from rungway.leasing.inventory import label_of
from rungway.leasing.rental import Rental
from rungway.leasing.reserve import Request, WaitedInVainError, reserve
from rungway.leasing.teardown import tear_down
from rungway.ledger.errors import BudgetError
from rungway.providers.errors import AccountError, BadMachineError, NoCapacityError, ProviderError, TooFewGpusError
from rungway.providers.job import Job
from rungway.providers.protocol import Launch, Offer, Provider

T = TypeVar("T")

WAITS_BETWEEN_PASSES_S = (10, 20, 40)
# Each one is paid for, and a fault that they all share, such as a broken image, would otherwise eat the whole cap.
BAD_MACHINES_A_PROVIDER = 5


def rent(
    controller: Controller,
    request: Request,
    providers: Sequence[Provider],
    job_for: Callable[[Offer], Job],
    offers_of: Callable[[Provider], list[Offer]] = lambda provider: provider.offers(),
) -> Rental:
    attempts: list[str] = []
    bad_machines: Counter[Provider] = Counter()
    worth_another_pass = False

    def passed_over(place: str, reason: object, *, for_good: bool = False) -> None:
        nonlocal worth_another_pass
        worth_another_pass |= not for_good
        attempts.append(f"{place}: {reason}")
        controller.notify(Failover(place=place, reason=str(reason), message=attempts[-1]))

    def candidates(first_pass: bool) -> Iterator[tuple[Provider, Offer]]:
        """A provider is asked only when its turn comes."""
        for provider in (each for each in providers if bad_machines[each] < BAD_MACHINES_A_PROVIDER):
            try:
                offers, reason = offers_of(provider), "nothing is in stock"
            except AccountError:
                raise
            except TooFewGpusError as error:
                if first_pass:
                    passed_over(provider.name, error, for_good=True)
                continue
            except ProviderError as error:
                offers, reason = [], str(error)
            unfit = {offer: why for offer in offers if (why := request.unfit(offer))}
            attempts.extend(f"{offer.place(provider.name)}: {why}" for offer, why in unfit.items() if first_pass)
            # Stock is only a hint, so what is listed as sold out is asked for too: last, and once.
            fit = [offer for offer in offers if offer not in unfit and (first_pass or offer.stock != "NONE")]
            if not fit and (not offers or len(unfit) < len(offers)):
                passed_over(provider.name, reason)
            yield from ((provider, offer) for offer in in_order(fit, lambda offer: offer, None))

    for number, wait in enumerate((*WAITS_BETWEEN_PASSES_S, 0)):
        refusal: BudgetError | None = None
        worth_another_pass = False
        found = candidates(first_pass=number == 0)
        for provider, offer in in_order(found, lambda each: each[1], request.rank) if request.rank else found:
            if bad_machines[provider] >= BAD_MACHINES_A_PROVIDER:
                continue
            try:
                return _launch(controller, request, provider, offer, job_for(offer))
            except BudgetError as error:  # a later offer may be cheaper
                refusal = refusal or error
                if isinstance(error, WaitedInVainError):  # once is enough
                    request = replace(request, budget=request.budget.model_copy(update={"wait_minutes": 0}))
            except (NoCapacityError, BadMachineError) as error:
                if controller.cancelled():
                    raise Cancelled from None
                passed_over(offer.place(provider.name), error)
                bad_machines[provider] += isinstance(error, BadMachineError)
                if bad_machines[provider] >= BAD_MACHINES_A_PROVIDER:
                    passed_over(provider.name, f"given up after {BAD_MACHINES_A_PROVIDER} unusable machines")
        if not (wait and worth_another_pass):
            break
        controller.pause(wait)
        if controller.cancelled():
            raise Cancelled
    tried = "\n".join(["Tried:", *(f"  {attempt}" for attempt in attempts)])
    if refusal:
        raise BudgetError(f"{refusal}\n{tried}") if attempts else refusal
    raise SoldOutError(f"No machine could be had. {tried}")


def in_order(items: Iterable[T], offer_of: Callable[[T], Offer], rank: Callable[[Offer], float] | None) -> list[T]:
    """What is in stock comes first. Ties keep the order of the lists."""
    return sorted(items, key=lambda item: (offer_of(item).stock == "NONE", rank(offer_of(item)) if rank else 0))


def _launch(controller: Controller, request: Request, provider: Provider, offer: Offer, job: Job) -> Rental:
    rental = reserve(controller, request, provider, offer)

    def go_on() -> bool:
        return not (controller.cancelled() or rental.past_deadline)

    def on_phase(phase: str) -> None:
        controller.notify(Phase(phase=phase))

    label = label_of(rental.lease)
    try:
        provider.launch(Launch(rental.name, offer, job, rental.lease.deadline, go_on, on_phase, controller.warn, label))
    except BaseException as error:
        unclear = isinstance(error, ProviderError) and not isinstance(
            error, NoCapacityError | BadMachineError | AccountError
        )
        if unclear and _may_be_running(rental):  # the reply may be all that was lost, and a second would bill twice
            return rental
        rental.record(outcome="no-capacity" if isinstance(error, NoCapacityError) else "never-started", collected=True)
        tear_down(rental)
        if unclear:
            raise BadMachineError(str(error)) from error
        raise
    return rental


def _may_be_running(rental: Rental) -> bool:
    try:
        return rental.provider.machine(rental.name).state != "absent"
    except ProviderError:
        return True
