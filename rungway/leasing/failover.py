"""Tries each offer of each provider in turn, until one machine is running the job."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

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
# Each bad machine is paid for. Without a limit, a fault that all share, such as a broken image, would use up the cap.
BAD_MACHINES_A_PROVIDER = 5


def rent(
    controller: Controller,
    request: Request,
    providers: Sequence[Provider],
    job_for: Callable[[Offer], Job],
    offers_of: Callable[[Provider], list[Offer]] = lambda provider: provider.offers(),
) -> Rental:
    search = _Search(controller, request, providers, job_for, offers_of)
    rental = search.make_pass(is_first=True)
    for wait_s in WAITS_BETWEEN_PASSES_S:
        if rental or not search.worth_another_pass:
            break
        controller.pause(wait_s)
        if controller.cancelled():
            raise Cancelled
        rental = search.make_pass(is_first=False)
    if rental is None:
        raise search.failure()
    return rental


def in_order(items: Iterable[T], offer_of: Callable[[T], Offer], rank: Callable[[Offer], float] | None) -> list[T]:
    """What is in stock comes first, and then the lowest rank. Ties keep the order of the lists."""

    def position(item: T) -> tuple[bool, float]:
        offer = offer_of(item)
        return _is_sold_out(offer), rank(offer) if rank else 0

    return sorted(items, key=position)


def _is_sold_out(offer: Offer) -> bool:
    return offer.stock == "NONE"


class _Candidate(NamedTuple):
    provider: Provider
    offer: Offer


@dataclass
class _Search:
    """Makes passes over the offers, and remembers what was tried."""

    controller: Controller
    request: Request
    providers: Sequence[Provider]
    job_for: Callable[[Offer], Job]
    offers_of: Callable[[Provider], list[Offer]]
    attempts: list[str] = field(default_factory=list)
    bad_machines: Counter[Provider] = field(default_factory=Counter)
    refusal: BudgetError | None = None
    """The first refusal by a cap in the latest pass."""
    worth_another_pass: bool = False
    """Whether the latest pass met an obstacle that may go away."""

    def make_pass(self, *, is_first: bool) -> Rental | None:
        self.refusal = None
        self.worth_another_pass = False
        candidates: Iterable[_Candidate] = self._candidates(is_first)
        if self.request.rank:
            candidates = in_order(candidates, lambda candidate: candidate.offer, self.request.rank)
        for provider, offer in candidates:
            if self._has_given_up_on(provider):
                continue
            if rental := self._try(provider, offer):
                return rental
        return None

    def failure(self) -> Exception:
        tried = "\n".join(["Tried:", *(f"  {attempt}" for attempt in self.attempts)])
        if self.refusal is None:
            return SoldOutError(f"No machine could be had. {tried}")
        if not self.attempts:
            return self.refusal
        return BudgetError(f"{self.refusal}\n{tried}", self.refusal.run_cap_advice, self.refusal.next_lease_usd)

    def _candidates(self, is_first_pass: bool) -> Iterator[_Candidate]:
        """This is a generator, so that a provider is asked only when its turn comes."""
        for provider in self.providers:
            if not self._has_given_up_on(provider):
                for offer in self._offers_to_try(provider, is_first_pass):
                    yield _Candidate(provider, offer)

    def _offers_to_try(self, provider: Provider, is_first_pass: bool) -> list[Offer]:
        try:
            offers = self.offers_of(provider)
        except AccountError:
            raise
        except TooFewGpusError as error:
            if is_first_pass:
                self._pass_over(provider.name, str(error), for_good=True)
            return []
        except ProviderError as error:
            self._pass_over(provider.name, str(error))
            return []

        unfit = {offer: why for offer in offers if (why := self.request.unfit(offer))}
        to_try = [offer for offer in offers if offer not in unfit]
        if is_first_pass:
            self.attempts += [f"{offer.place(provider.name)}: {why}" for offer, why in unfit.items()]
        else:
            # Stock is only a hint, so the first pass also asks for what is listed as sold out. Later passes do not.
            to_try = [offer for offer in to_try if not _is_sold_out(offer)]
        all_are_unfit = bool(offers) and len(unfit) == len(offers)
        if not to_try and not all_are_unfit:
            self._pass_over(provider.name, "nothing is in stock")
        return sorted(to_try, key=_is_sold_out)

    def _try(self, provider: Provider, offer: Offer) -> Rental | None:
        try:
            return _launch(self.controller, self.request, provider, offer, self.job_for(offer))
        except BudgetError as error:  # A later offer may be cheaper.
            self.refusal = self.refusal or error
            if isinstance(error, WaitedInVainError):  # We wait for room once, and not again for every offer.
                without_waiting = self.request.budget.model_copy(update={"wait_minutes": 0})
                self.request = replace(self.request, budget=without_waiting)
        except (NoCapacityError, BadMachineError) as error:
            if self.controller.cancelled():
                raise Cancelled from None
            self._pass_over(offer.place(provider.name), str(error))
            if isinstance(error, BadMachineError):
                self.bad_machines[provider] += 1
            if self._has_given_up_on(provider):
                self._pass_over(provider.name, f"given up after {BAD_MACHINES_A_PROVIDER} unusable machines")
        return None

    def _has_given_up_on(self, provider: Provider) -> bool:
        return self.bad_machines[provider] >= BAD_MACHINES_A_PROVIDER

    def _pass_over(self, place: str, reason: str, *, for_good: bool = False) -> None:
        if not for_good:
            self.worth_another_pass = True
        attempt = f"{place}: {reason}"
        self.attempts.append(attempt)
        self.controller.notify(Failover(place=place, reason=reason, message=attempt))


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
        is_refusal = isinstance(error, NoCapacityError | BadMachineError | AccountError)
        is_unclear = isinstance(error, ProviderError) and not is_refusal
        # The reply may be all that was lost, and a second machine would then bill beside the first.
        if is_unclear and _may_be_running(rental):
            return rental
        rental.record(outcome="no-capacity" if isinstance(error, NoCapacityError) else "never-started", collected=True)
        tear_down(rental)
        if is_unclear:
            raise BadMachineError(str(error)) from error
        raise
    return rental


def _may_be_running(rental: Rental) -> bool:
    try:
        return rental.provider.machine(rental.name).state != "absent"
    except ProviderError:
        return True
