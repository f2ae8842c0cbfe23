"""A run's offers, estimates and limits. `rungway plan`, the question before spending and preflight all show this."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from rungway.jobs.demand import CallsPlan, Demand, Quote, by_gpu, cheapest, likely, quotes_for
from rungway.jobs.offers import Survey, survey, unlisted_offers
from rungway.jobs.transfer_limits import staging_in_words
from rungway.leasing.controller import Controller
from rungway.leasing.limits import Limit, limits_for
from rungway.leasing.reserve import price_of
from rungway.ledger.balance import Balance, read_balance
from rungway.ledger.leases import hardware_of
from rungway.ledger.money import usd
from rungway.providers.protocol import Offer
from rungway.spelling import option
from rungway.wording import counted, duration

NOTHING = Decimal(0)
WORTH_MENTIONING = Decimal("0.8")


class Plan:
    def __init__(self, controller: Controller, demands: Sequence[Demand], *, guess: bool = False) -> None:
        """With `guess`, a cloud that cannot be asked is planned from its dated prices."""
        self._controller = controller
        self._demands = demands
        self._run = demands[0].run
        self.quotes: dict[str, list[Quote]] = {}
        self.taken: dict[str, Quote] = {}
        """The offer that each target would get, if any will do."""
        surveys: dict[str, Survey] = {}  # demands with the same `compute:` list share one
        for demand in demands:
            key = repr(demand.compute)
            if key not in surveys:
                surveys[key] = self._survey(demand, guess)
            self.quotes[demand.name] = quotes_for(demand, surveys[key].offers, self._run.config.strategy)
            if taken := likely(self.quotes[demand.name]):
                self.taken[demand.name] = taken
        self.notes = [note for found in surveys.values() for note in found.notes]
        self.notes += self._missing_gpus()
        self._dated_providers = {provider for found in surveys.values() for provider in found.dated}
        self.expected_usd = sum((quote.expected_usd for quote in self.taken.values()), NOTHING)
        self.high_usd = sum((quote.range_usd[1] for quote in self.taken.values() if quote.estimate), NOTHING)

    def _survey(self, demand: Demand, guess: bool) -> Survey:
        batch_table = self._run.config.batch_table
        found = survey(
            self._controller, demand.compute, batch_table, demand.image, guess=guess, offers_of=demand.offers_of
        )
        demand.check_offers(found.offers)
        return found

    def _missing_gpus(self) -> Iterator[str]:
        for demand in self._demands:
            taken = self.taken.get(demand.name)
            wants_gpu = self._run.config.gpus and not demand.is_always_local
            if wants_gpu and taken and not taken.offer.gpu:
                yield f"A GPU is asked for, and {taken.place} shows none: {demand.name} runs on its CPU."

    @cached_property
    def balance(self) -> Balance:
        return read_balance(self._controller.books, self._run.config.budget, self._controller.clock.now())

    def limits(self, target: str = "") -> list[Limit]:
        """The caps on one target or, without one, on the whole run. A reservation meets the same ones."""
        return limits_for(self.balance, self._run.run_id, target)

    def most_usd(self, target: str = "") -> Decimal:
        """What the caps allow however it goes, which includes what other leases may yet give back."""
        return max(min(limit.unspent for limit in self.limits(target)), NOTHING)

    def room_usd(self, target: str = "") -> Decimal:
        """What is free now. For a target, those before it have first cost what is expected."""
        targets = list(self.quotes)
        earlier = targets[: targets.index(target)] if target else []
        expected_before = sum(self.taken[name].expected_usd for name in earlier if name in self.taken)
        room_of_run = min(limit.room for limit in self.limits())
        room_of_target = min(limit.room for limit in self.limits(target))
        return max(min(room_of_run - expected_before, room_of_target), NOTHING)

    @property
    def paid(self) -> list[str]:
        return [name for name, quotes in self.quotes.items() if any(quote.offer.hourly_usd for quote in quotes)]

    @property
    def worst_case_usd(self) -> Decimal:
        return min(sum(map(self.most_usd, self.paid), NOTHING), self.most_usd())

    def worst_case_with(self, calls: CallsPlan | None) -> Decimal:
        return min(self.worst_case_usd + (calls.most_usd if calls else NOTHING), self.most_usd())

    def require_room(self) -> None:
        """Refuses now what the first reservation would, for a request that must change nothing if it is refused."""
        if not self.paid:
            return
        target = self.paid[0]
        tightest = min(self.limits(target), key=lambda limit: limit.unspent)
        least = min(price_of(quote.offer, quote.offer.shortest_s) for quote in self.quotes[target])
        if least > max(tightest.unspent, NOTHING):
            raise tightest.refusal(f"No room for {target}, which needs {usd(least)}: {tightest}.")

    def summary(self, target: str) -> str:
        quotes = self.quotes[target]
        cap = self.most_usd(target)
        if not quotes:
            return f"no offers; at most {usd(cap)}"
        taken = self.taken.get(target)
        first = taken or quotes[0]
        if target not in self.paid:
            return f"{first.place}, for free"
        line = f"{first.place} at {usd(first.offer.hourly_usd)} an hour"
        if len(quotes) > 1:
            highest_rate = max(quote.offer.hourly_usd for quote in quotes)
            line += f", else {len(quotes) - 1} more at up to {usd(highest_rate)}"
        least = cheapest(quotes)
        if least and least.offer.hourly_usd < first.offer.hourly_usd:
            line += f" (the cheapest is {least.place}, at {usd(least.offer.hourly_usd)})"
        if taken and taken.estimate:
            line += f"; about {usd(taken.expected_usd)}"
        return f"{line}; at most {usd(cap)}{_what_it_buys(cap, first.offer)}"

    def alternatives(self, target: str) -> Iterator[str]:
        """Says what `quote_table` leaves out, and which offer would cost least."""
        quotes = self.quotes[target]
        hidden = len(quotes) - len(by_gpu(quotes))
        if hidden:
            yield (
                f"The table hides {counted(hidden, 'offer')} of the same GPUs in other datacenters, counted as +N. "
                "--json lists them."
            )
        taken = self.taken.get(target)
        least = cheapest(quotes)
        if taken is None or least is None or len(quotes) == 1:
            return
        if least.expected_usd >= taken.expected_usd:
            yield "The cheapest offer is the one that is taken."
        else:
            yield (
                f"The cheapest offer is {least.place}, at about {usd(least.expected_usd)} against "
                f"{usd(taken.expected_usd)}. {option('--strategy', 'cheapest')} takes it."
            )

    def risks(self, target: str) -> Iterator[str]:
        taken = self.taken.get(target)
        if taken and (staging := staging_in_words(self._run, taken.provider, taken.offer)):
            yield staging
        without_volume = [quote.offer for quote in self.quotes[target] if not quote.offer.results_outlive]
        if without_volume:
            datacenters = dict.fromkeys(str(offer.datacenter) for offer in without_volume)
            bought_hours = float(self.most_usd(target) / max(offer.hourly_usd for offer in without_volume))
            yield (
                f"With no volume in {', '.join(datacenters)}, a finished "
                "pod there bills until its results are downloaded, and loses them at its deadline, which the "
                f"cap alone can bring under {min(self._run.config.max_runtime_hours, bought_hours):.1f} hours. "
                "The exact time is shown when the pod starts."
            )

    def advice(self) -> list[str]:
        config = self._run.config
        unlisted = []
        if any(quote.offer.rented for quote in self.taken.values()):
            answering = [entry for entry in config.compute if entry["provider"] not in self._dated_providers]
            unlisted = list(unlisted_offers(self._controller, answering, config.batch_table))
        local_offer = self._controller.provider(config.compute_for(local=True)[0]).offers()[0]
        notes = list(self.notes)
        if self.balance.overruled:
            notes.append(self.balance.overruled)
        for demand in self._demands:
            best_unlisted = likely(quotes_for(demand, unlisted, "cheapest"))
            [local] = quotes_for(demand, [("local", local_offer)], "ordered")
            notes += self._advice_on(demand.name, best_unlisted, local)
        return list(dict.fromkeys(notes))

    def _advice_on(self, name: str, other: Quote | None, local: Quote) -> Iterator[str]:
        """`other` is the cheapest GPU that the user has not listed."""
        for quote in self.quotes[name]:
            if quote.unfit:
                yield f"{quote.offer.gpu} is {quote.unfit}."
        taken = self.taken.get(name)
        if taken is None or taken.estimate is None:
            yield f"No offer for {name} is both in stock and large enough, so the totals leave it out."
            return
        offer = taken.offer
        if offer.rented and other and other.estimate and other.expected_usd < WORTH_MENTIONING * taken.expected_usd:
            yield (
                f"{hardware_of(other.offer.gpu, other.offer.gpu_count)} on {other.provider} is not in your gpu_order, "
                f"and would do {name} for about "
                f"{usd(other.expected_usd)} in {duration(other.estimate.seconds)}, against {usd(taken.expected_usd)}."
            )
        if offer.rented and local.estimate and local.estimate.seconds < taken.estimate.fixed_s:
            yield (
                f"{name} would finish here in about {duration(local.estimate.seconds)}, before {taken.provider} had "
                f"booted ({duration(taken.estimate.fixed_s)}). Try {option('--provider', 'local')}."
            )
        room = self.room_usd(name)
        least = price_of(offer, offer.shortest_s)
        if offer.hourly_usd and least > room:
            reason = f"its shortest lease reserves {usd(least)}, and the caps leave it {usd(room)}"
            yield f"{name} would be refused on {taken.place}: {reason}."
        elif taken.range_usd[1] > room:
            yield f"{name} may cost {usd(taken.range_usd[1])}, and the caps leave it {usd(room)}."

    def as_json(self) -> dict[str, Any]:
        return {
            "rungs": [{"rung": name, "offers": list(self._offers_as_json(name))} for name in self.quotes],
            "expected_usd": self.expected_usd,
            "high_usd": self.high_usd,
            "worst_case_usd": self.worst_case_usd,
            "room_usd": self.room_usd(),
            "left_usd": self.room_usd() - self.high_usd,
            "notes": self.advice(),
        }

    def _offers_as_json(self, target: str) -> Iterator[dict[str, Any]]:
        room = self.room_usd(target)
        least = cheapest(self.quotes[target])
        for quote in self.quotes[target]:
            assert quote.estimate is not None
            yield {
                "provider": quote.provider,
                "unfit": quote.unfit,
                "expected_usd": quote.expected_usd,
                "range_usd": quote.range_usd,
                "gpu": quote.offer.gpu,
                "gpu_count": quote.offer.gpu_count,
                "datacenter": quote.offer.datacenter,
                "stock": quote.offer.stock,
                "hourly_usd": quote.offer.hourly_usd,
                "live_price": quote.provider not in self._dated_providers,
                "cheapest": quote is least,
                "taken": quote is self.taken.get(target),
                "expected_s": quote.estimate.seconds,
                "range_s": quote.estimate.range_s,
                "worst_case_usd": min(quote.reserved_usd, room),
                "source": quote.estimate.source,
            }


def _what_it_buys(cap: Decimal, offer: Offer) -> str:
    if not offer.hourly_usd:
        return ""
    least = price_of(offer, offer.shortest_s)
    if least > cap:
        return f", and its shortest lease needs {usd(least)}"
    return f", which buys under {duration(float(cap / offer.hourly_usd * 3600))}"
