"""Deals a series' units into batches, round by round. Only the controller deals, so no unit is in two live batches."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from leasing.folders import RunFolder
from providers.protocol import Offer
from tasks.runs import RunRecord, leases_of
from tasks.series.batch_work import BatchWork
from tasks.series.store import Batch, Result, Store
from tasks.settings import Execution


class Retry(NamedTuple):
    alone: bool
    larger_than_gb: int | None = None


class Dealer:
    """Lives for one command. What failed under an earlier command is tried again, since its cause may be mended."""

    def __init__(
        self, folder: RunFolder, record: RunRecord, execution: Execution, offers: Callable[[], list[Offer]]
    ) -> None:
        assert record.series is not None
        self._folder, self._record, self._execution, self._offers = folder, record, execution, offers
        self._series, self.store = record.series, Store(folder)
        self.units, self._ours = self.store.units(), set[str]()
        self._dealt: set[tuple[str, Retry]] = set()

    def finished(self) -> int:
        return sum(not result.error for result in self.store.latest().values() if result.id in self.units)

    def deal(self, fresh_units: bool) -> list[Batch]:
        """Batches that still have a machine or results to collect come first. Without `fresh_units`, only failed
        items are dealt, and only to a kind of try that they have not been dealt to, so that the rounds must end.
        """
        unsettled = {lease.target for lease in leases_of(self._folder) if lease.is_open or not lease.collected}
        earlier = self.store.batches()
        live = [batch for batch in earlier if batch.name in unsettled]
        for batch in (batch for batch in earlier if batch not in live):  # a `reap` may have collected it
            self._work(batch).finish(lambda: True)
        latest, taken = self.store.latest(), {unit for batch in live for unit in batch.units}
        piles: dict[Retry, list[str]] = defaultdict(list)
        for unit in (unit for unit in self.units if unit not in taken):
            retry = self._next_try(latest.get(unit))
            if retry and (fresh_units or (retry.alone and (unit, retry) not in self._dealt)):
                piles[retry].append(unit)
        batches, number = list(live) if fresh_units else [], len(earlier)
        for retry, units in piles.items():
            count = self._machines_for(units, self._series.machines - len(batches))
            self._dealt |= {(unit, retry) for unit in units if count and retry.alone}
            width = len(batches) + count
            for index in range(count):
                batches.append(
                    Batch(f"{self._series.kind}-{(number := number + 1):04}", units[index::count], width, *retry)
                )
                self.store.save_batch(batches[-1])
        self._ours |= {batch.name for batch in batches}
        return batches

    def _next_try(self, last: Result | None) -> Retry | None:
        if last is None or (last.error and last.batch not in self._ours):
            return Retry(alone=False)
        if not last.error or self._series.kind != "map":
            return None
        if not last.alone:
            return Retry(alone=True)
        larger = last.memory_gb and any((offer.memory_gb or 0) > last.memory_gb for offer in self._offers())
        return Retry(alone=True, larger_than_gb=last.memory_gb) if larger else None

    def _machines_for(self, units: list[str], free: int) -> int:
        """No more than would each spend longer on their trials than on booting."""
        most = min(free, math.ceil(len(units) / self._series.at_a_time))
        offers = self._offers() if self._record.training and most > 1 else []
        if offers and offers[0].rented and (whole := self._work(Batch("all", units, 1)).estimate(offers[0])):
            most = min(most, max(math.ceil(whole.work_s / whole.fixed_s), 1))
        return max(most, 0)

    def _work(self, batch: Batch) -> BatchWork:
        return BatchWork(self._folder, self._record, batch, self._execution)
