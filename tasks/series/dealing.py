"""Deals a series' units into batches, round by round. Only the controller deals, so no unit is in two live batches."""

import math
from collections import defaultdict
from collections.abc import Callable

from leasing.folders import RunFolder
from providers.protocol import Offer
from tasks.runs import RunRecord, leases_of
from tasks.series.batch_work import BatchWork
from tasks.series.store import Batch, Store
from tasks.settings import Execution


class Dealer:
    """Lives for one command. What failed under an earlier command is tried again, since its cause may be mended."""

    def __init__(
        self, folder: RunFolder, record: RunRecord, execution: Execution, offers: Callable[[], list[Offer]]
    ) -> None:
        assert record.series is not None
        self._folder, self._record, self._execution, self._offers = folder, record, execution, offers
        self._series, self.store = record.series, Store(folder)
        self.units, self._ours = self.store.units(), set[str]()

    def finished(self) -> int:
        return sum(not result.error for result in self.store.latest().values() if result.id in self.units)

    def deal(self, fresh_units: bool) -> list[Batch]:
        """Batches that still have a machine or results to collect come first. `fresh_units` allows untried ones."""
        unsettled = {lease.target for lease in leases_of(self._folder) if lease.is_open or not lease.collected}
        earlier = self.store.batches()
        live = [batch for batch in earlier if batch.name in unsettled]
        for batch in (batch for batch in earlier if batch not in live):  # a `reap` may have collected it
            self._work(batch).finish(lambda: True)
        latest, taken = self.store.latest(), {unit for batch in live for unit in batch.units}
        piles: dict[int | None, list[str]] = defaultdict(list)
        for unit in (unit for unit in self.units if unit not in taken):
            result = latest.get(unit)
            if result is None or (result.error and result.batch not in self._ours):
                piles[None] += [unit] * fresh_units
            elif result.error and self._series.kind == "map" and result.memory_gb:
                piles[result.memory_gb].append(unit)
        batches = list(live) if fresh_units else []
        for failed_on, units in piles.items():
            if units and (failed_on is None or any((offer.memory_gb or 0) > failed_on for offer in self._offers())):
                count = self._machines_for(units, self._series.machines - len(batches))
                numbers = range(len(self.store.batches()) + 1, len(self.store.batches()) + 1 + count)
                width = len(batches) + count
                for index, number in enumerate(numbers):
                    batches.append(Batch(f"{self._series.kind}-{number:04}", units[index::count], width, failed_on))
                    self.store.save_batch(batches[-1])
        self._ours |= {batch.name for batch in batches}
        return batches

    def _machines_for(self, units: list[str], free: int) -> int:
        """No more than would each spend longer on their trials than on booting."""
        most = min(free, math.ceil(len(units) / self._series.at_a_time))
        offers = self._offers() if self._record.training and most > 1 else []
        if offers and offers[0].rented and (whole := self._work(Batch("all", units, 1)).estimate(offers[0])):
            most = min(most, max(math.ceil(whole.work_s / whole.fixed_s), 1))
        return max(most, 0)

    def _work(self, batch: Batch) -> BatchWork:
        return BatchWork(self._folder, self._record, batch, self._execution)
