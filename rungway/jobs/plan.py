"""A run's offers, estimates and limits. `rungway plan`, the question before spending and preflight all show this."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from rungway.jobs.demand import Demand, Quote, cheapest, likely, quote, quote_table
from rungway.jobs.offers import Survey, survey, unlisted_offers
from rungway.jobs.transfer_limits import refuse_hopeless_upload, staging_in_words
from rungway.leasing.controller import Controller
from rungway.leasing.limits import Limit, limits_for
from rungway.leasing.reserve import price_of
from rungway.ledger.balance import Balance, read_balance
from rungway.ledger.errors import BudgetError
from rungway.ledger.leases import hardware_of
from rungway.ledger.money import usd
from rungway.wording import counted, duration

NOTHING = Decimal(0)
WORTH_MENTIONING = Decimal("0.8")


class Plan:
    def __init__(self, controller: Controller, demands: Sequence[Demand], *, guess: bool = False) -> None:
        """With `guess`, a cloud that cannot be asked is planned from its dated prices."""
        self._controller, self._run, self._demands = controller, demands[0].run, demands
        config, command, surveys = self._run.config, self._run.record.command, dict[str, Survey]()
        self.quotes: dict[str, list[Quote]] = {}
        for demand in demands:
            if (key := repr(demand.compute)) not in surveys:
                image = command.image if command else None
                how: dict[str, Any] = {"guess": guess, "offers_of": demand.offers_of}
                surveys[key] = survey(controller, demand.compute, config.batch_table, image, **how)
                refuse_hopeless_upload(self._run, surveys[key].offers)
            self.quotes[demand.name] = quote(demand, surveys[key].offers, config.strategy)
        self.notes = [note for each in surveys.values() for note in each.notes]
        self._dated = {name for each in surveys.values() for name in each.dated}
        self.taken = {name: taken for name, quotes in self.quotes.items() if (taken := likely(quotes))}
        for demand in (each for each in demands if config.gpus and not (each.rung and each.rung.local)):
            if (taken := self.taken.get(demand.name)) and not taken.offer.gpu:
                self.notes.append(f"A GPU is asked for, and {taken.place} shows none: {demand.name} runs on its CPU.")
        self.expected_usd = sum((each.expected_usd for each in self.taken.values()), NOTHING)
        self.high_usd = sum((each.range_usd[1] for each in self.taken.values() if each.estimate), NOTHING)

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
        earlier = list(self.quotes)[: list(self.quotes).index(target)] if target else []
        expected = sum(self.taken[name].expected_usd for name in earlier if name in self.taken)
        of_run, own = (min(limit.room for limit in self.limits(name)) for name in ("", target))
        return max(min(of_run - expected, own), NOTHING)

    @property
    def paid(self) -> list[str]:
        return [name for name, quotes in self.quotes.items() if any(each.offer.hourly_usd for each in quotes)]

    @property
    def worst_case_usd(self) -> Decimal:
        return min(sum(map(self.most_usd, self.paid), NOTHING), self.most_usd())

    def require_room(self) -> None:
        """Refuses now what the first reservation would, for a request that must change nothing if it is refused."""
        for target in self.paid[:1]:
            tightest = min(self.limits(target), key=lambda limit: limit.unspent)
            least = min(price_of(each.offer, each.offer.shortest_s) for each in self.quotes[target])
            if least > max(tightest.unspent, NOTHING):
                raise BudgetError(f"No room for {target}, which needs {usd(least)}: {tightest}. {tightest.advice}")

    def summary(self, target: str) -> str:
        quotes, cap = (
            sorted(self.quotes[target], key=lambda each: each is not self.taken.get(target)),
            self.most_usd(target),
        )
        if not quotes:
            return f"no offers; at most {usd(cap)}"
        if target not in self.paid:
            return f"{quotes[0].place}, for free"
        first, taken, dearest = quotes[0].offer, self.taken.get(target), max(each.offer.hourly_usd for each in quotes)
        more = f", else {len(quotes) - 1} more at up to {usd(dearest)}" if quotes[1:] else ""
        if taken and (least_dear := cheapest(quotes)) and least_dear.offer.hourly_usd < first.hourly_usd:
            more += f" (the cheapest is {least_dear.place}, at {usd(least_dear.offer.hourly_usd)})"
        expected = f"; about {usd(taken.expected_usd)}" if taken and taken.estimate else ""
        buys = f", which buys under {duration(float(cap / first.hourly_usd * 3600))}" if first.hourly_usd else ""
        if first.hourly_usd and (least := price_of(first, first.shortest_s)) > cap:
            buys = f", and its shortest lease needs {usd(least)}"
        return f"{quotes[0].place} at {usd(first.hourly_usd)} an hour{more}{expected}; at most {usd(cap)}{buys}"

    def alternatives(self, target: str) -> Iterator[str]:
        """Says what `quote_table` leaves out, and which offer would cost least."""
        quotes, taken = self.quotes[target], self.taken.get(target)
        if folded := len(quotes) - len(quote_table(quotes)[1:]):
            yield (
                f"The table hides {counted(folded, 'offer')} of the same GPUs in other datacenters, counted as +N. "
                "--json lists them."
            )
        if taken and (least := cheapest(quotes)) and quotes[1:]:
            if least.expected_usd >= taken.expected_usd:
                yield "The cheapest offer is the one that is taken."
            else:
                yield (
                    f"The cheapest offer is {least.place}, at about {usd(least.expected_usd)} against "
                    f"{usd(taken.expected_usd)}. --strategy cheapest takes it."
                )

    def risks(self, target: str) -> Iterator[str]:
        if (taken := self.taken.get(target)) and (words := staging_in_words(self._run, taken.provider, taken.offer)):
            yield words
        if bare := [each.offer for each in self.quotes[target] if not each.offer.results_outlive]:
            bought_hours = float(self.most_usd(target) / max(offer.hourly_usd for offer in bare))
            yield (
                f"With no volume in {', '.join(dict.fromkeys(str(offer.datacenter) for offer in bare))}, a finished "
                "pod there bills until it is collected, and its results go with it at its deadline, which the "
                f"cap alone can bring under {min(self._run.config.max_runtime_hours, bought_hours):.1f} hours. "
                "The exact time is shown when the pod starts."
            )

    def advice(self) -> list[str]:
        config = self._run.config
        live = [entry for entry in config.compute if entry["provider"] not in self._dated]
        rents = any(each.offer.rented for each in self.taken.values())
        unlisted = list(unlisted_offers(self._controller, live, config.batch_table)) if rents else []
        at_home = self._controller.provider(config.compute_for(local=True)[0]).offers()[0]
        notes = [*self.notes, *filter(None, [self.balance.overruled])]
        for demand in self._demands:
            other = likely(quote(demand, unlisted, "cheapest"))
            notes += self._advice_on(demand.name, other, quote(demand, [("local", at_home)], "ordered")[0])
        return list(dict.fromkeys(notes))

    def _advice_on(self, name: str, other: Quote | None, local: Quote) -> Iterator[str]:
        yield from (f"{each.offer.gpu} is {each.unfit}." for each in self.quotes[name] if each.unfit)
        if (taken := self.taken.get(name)) is None or taken.estimate is None:
            yield f"No offer for {name} is both in stock and large enough, so the totals leave it out."
            return
        offer, room = taken.offer, self.room_usd(name)
        if offer.rented and other and other.estimate and other.expected_usd < WORTH_MENTIONING * taken.expected_usd:
            yield (
                f"{hardware_of(other.offer.gpu, other.offer.gpu_count)} on {other.provider} is not in your gpu_order, "
                f"and would do {name} for about "
                f"{usd(other.expected_usd)} in {duration(other.estimate.seconds)}, against {usd(taken.expected_usd)}."
            )
        if offer.rented and local.estimate and local.estimate.seconds < taken.estimate.fixed_s:
            yield (
                f"{name} would finish here in about {duration(local.estimate.seconds)}, before {taken.provider} had "
                f"booted ({duration(taken.estimate.fixed_s)}). Try --provider local."
            )
        if offer.hourly_usd and (least := price_of(offer, offer.shortest_s)) > room:
            reason = f"its shortest lease reserves {usd(least)}, and the caps leave it {usd(room)}"
            yield f"{name} would be refused on {taken.place}: {reason}."
        elif taken.range_usd[1] > room:
            yield f"{name} may cost {usd(taken.range_usd[1])}, and the caps leave it {usd(room)}."

    def as_json(self) -> dict[str, Any]:
        return {
            "rungs": [{"rung": name, "offers": list(self._offers_as_json(name))} for name in self.quotes],
            **{name: getattr(self, name) for name in ("expected_usd", "high_usd", "worst_case_usd")},
            "room_usd": self.room_usd(),
            "left_usd": self.room_usd() - self.high_usd,
            "notes": self.advice(),
        }

    def _offers_as_json(self, target: str) -> Iterator[dict[str, Any]]:
        room, least = self.room_usd(target), cheapest(self.quotes[target])
        for each in self.quotes[target]:
            assert each.estimate is not None
            yield {
                **{name: getattr(each, name) for name in ("provider", "unfit", "expected_usd", "range_usd")},
                **{
                    name: getattr(each.offer, name)
                    for name in ("gpu", "gpu_count", "datacenter", "stock", "hourly_usd")
                },
                "live_price": each.provider not in self._dated,
                "cheapest": each is least,
                "taken": each is self.taken.get(target),
                "expected_s": each.estimate.seconds,
                "range_s": each.estimate.range_s,
                "worst_case_usd": min(each.reserved_usd, room),
                "source": each.estimate.source,
            }
