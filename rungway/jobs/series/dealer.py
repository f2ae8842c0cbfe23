"""Deals a series' units into batches, round by round. Only the controller deals, so no unit is in two live batches."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from rungway.jobs.offers import survey
from rungway.jobs.series.series import SeriesWork
from rungway.jobs.series.store import Batch, UnitResult
from rungway.leasing.controller import Controller
from rungway.providers.protocol import Offer


@dataclass(frozen=True)
class Try:
    """The way in which a unit is to be run next. The fields are those of a `Batch`."""

    alone: bool
    larger_than_gb: int | None = None


class Dealer:
    """It lives for one command. What failed under an earlier command is tried again, since its cause may be fixed."""

    def __init__(self, work: SeriesWork, controller: Controller) -> None:
        self._work = work
        self._store = work.store
        self._series = work.store.series
        self._controller = controller
        self._our_batches: set[str] = set()
        self._retried: set[tuple[str, Try]] = set()

    def deal(self, fresh_units: bool) -> list[Batch]:
        """Gives the next round's batches. Those that still have a machine or results to collect come first.

        Without `fresh_units`, only failed items are dealt, and only to a kind of try that they have not had, so that
        the rounds must end.
        """
        unsettled = {lease.target for lease in self._work.run.leases() if lease.needs_controller}
        earlier = self._store.batches()
        live = [batch for batch in earlier if batch.name in unsettled]
        for batch in earlier:
            if batch.name not in unsettled:
                self._work.target(batch).score()  # a `reap` may have collected it
        batches = list(live) if fresh_units else []
        number = len(earlier)
        for next_try, units in self._piles(live, fresh_units).items():
            machines = self._machines_for(units, free=self._series.machines - len(batches))
            if machines and next_try.alone:
                self._retried |= {(unit, next_try) for unit in units}
            side_by_side = len(batches) + machines
            for index in range(machines):
                number += 1
                name = f"{self._series.kind}-{number:04}"
                batch = Batch(name, units[index::machines], side_by_side, next_try.alone, next_try.larger_than_gb)
                self._store.save_batch(batch)
                batches.append(batch)
        self._our_batches |= {batch.name for batch in batches}
        return batches

    def _piles(self, live: list[Batch], fresh_units: bool) -> dict[Try, list[str]]:
        """Sorts the units that are to be dealt by the kind of try that is due to them."""
        latest = self._store.latest()
        taken = {unit for batch in live for unit in batch.units}
        piles: dict[Try, list[str]] = defaultdict(list)
        for unit in self._store.units():
            next_try = None if unit in taken else self._next_try(latest.get(unit))
            if next_try is None:
                continue
            is_new_retry = next_try.alone and (unit, next_try) not in self._retried
            if fresh_units or is_new_retry:
                piles[next_try].append(unit)
        return piles

    def _next_try(self, last: UnitResult | None) -> Try | None:
        if last is None or (last.error and last.batch not in self._our_batches):
            return Try(alone=False)
        if not last.error or self._series.kind != "map":
            return None
        if not last.alone:
            return Try(alone=True)
        if last.memory_gb and any((offer.memory_gb or 0) > last.memory_gb for offer in self._offers):
            return Try(alone=True, larger_than_gb=last.memory_gb)
        return None

    def _machines_for(self, units: list[str], free: int) -> int:
        first_offer = None
        if self._work.has_estimates and free > 1 and len(units) > 1:  # otherwise no offer could change the number
            first_offer = next(iter(self._offers), None)
        return self._work.undealt(units).machines_worth_using(first_offer, free)

    @cached_property
    def _offers(self) -> list[Offer]:
        found = survey(self._controller, self._work.undealt([]).compute, self._work.run.config.batch_table)
        return [offer for _, offer in found.offers]
