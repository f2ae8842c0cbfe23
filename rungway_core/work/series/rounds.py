"""Deals a series' units into batches, round by round. Only the controller deals, so no unit is in two live batches."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from leasing.controller import Controller
from providers.protocol import Offer
from rungway_core.planning.offers import survey
from rungway_core.work.series.batch import BatchTarget, Undealt
from rungway_core.work.series.store import Batch, Store, UnitResult


class Retry(NamedTuple):
    alone: bool
    larger_than_gb: int | None = None


class Rounds:
    """Lives for one command. What failed under an earlier command is tried again, since its cause may be mended."""

    def __init__(self, store: Store, controller: Controller) -> None:
        self.store, self._series, self._controller = store, store.series, controller
        self._ours: set[str] = set()
        self._dealt: set[tuple[str, Retry]] = set()

    @cached_property
    def _offers(self) -> list[Offer]:
        run = self.store.run
        found = survey(self._controller, Undealt(self.store, []).compute, run.config.batch_table)
        return [offer for _, offer in found.offers]

    def deal(self, fresh_units: bool) -> list[Batch]:
        """Batches that still have a machine or results to collect come first. Without `fresh_units`, only failed
        items are dealt, and only to a kind of try that they have not been dealt to, so that the rounds must end.
        """
        unsettled = {lease.target for lease in self.store.run.leases() if lease.needs_controller}
        earlier = self.store.batches()
        live = [batch for batch in earlier if batch.name in unsettled]
        for batch in (batch for batch in earlier if batch not in live):  # a `reap` may have collected it
            BatchTarget(self.store, batch).score()
        latest, taken = self.store.latest(), {unit for batch in live for unit in batch.units}
        piles: dict[Retry, list[str]] = defaultdict(list)
        for unit in (unit for unit in self.store.units() if unit not in taken):
            retry = self._next_try(latest.get(unit))
            if retry and (fresh_units or (retry.alone and (unit, retry) not in self._dealt)):
                piles[retry].append(unit)
        batches, number = list(live) if fresh_units else [], len(earlier)
        for retry, units in piles.items():
            count = self._machines_for(units, self._series.machines - len(batches))
            self._dealt |= {(unit, retry) for unit in units if count and retry.alone}
            width = len(batches) + count
            for index in range(count):
                number += 1
                batches.append(Batch(f"{self._series.kind}-{number:04}", units[index::count], width, *retry))
                self.store.save_batch(batches[-1])
        self._ours |= {batch.name for batch in batches}
        return batches

    def _next_try(self, last: UnitResult | None) -> Retry | None:
        if last is None or (last.error and last.batch not in self._ours):
            return Retry(alone=False)
        if not last.error or self._series.kind != "map":
            return None
        if not last.alone:
            return Retry(alone=True)
        larger = last.memory_gb and any((offer.memory_gb or 0) > last.memory_gb for offer in self._offers)
        return Retry(alone=True, larger_than_gb=last.memory_gb) if larger else None

    def _machines_for(self, units: list[str], free: int) -> int:
        offers = self._offers if self.store.run.record.training and min(free, len(units)) > 1 else []
        return Undealt(self.store, units).machines(next(iter(offers), None), free)
