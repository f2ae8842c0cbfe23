"""One batch of a series, as a job for the worker."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from leasing.manifest import Manifest
from ledger.leases import Lease
from providers.job import Job, files_under
from providers.machine import runner
from providers.machine import unit_pool as worker
from providers.protocol import Offer
from rungway_core.config.settings import Execution
from rungway_core.errors import JobError
from rungway_core.planning.estimates import Estimate, estimate, too_small
from rungway_core.planning.history import Sample, read_history
from rungway_core.runs.run import RunRecord, leases_of
from rungway_core.runs.training_data import DATA_FOLDER
from rungway_core.work.base import Work
from rungway_core.work.command import command_failure, command_job
from rungway_core.work.series.store import STRAY_FOLDER, Batch, Store
from rungway_core.work.series.units import fill_in, recipe_for
from rungway_core.work.trainer_job import spec_for, trainer_failure, trainer_job
from trainer.spec import METRICS_FILE, TrainSpec, cell_folder

WORKER = "inputs/worker.py"
START_WORKER = f'import os, runpy; runpy.run_path(os.environ["RUNGWAY_JOB_DIR"] + "/{WORKER}", run_name="__main__")'
TRIAL_SET_UP_S = 10


class BatchWork(Work):
    def __init__(self, store: Store, record: RunRecord, batch: Batch, execution: Execution) -> None:
        assert record.series is not None
        self._store, self._record, self._batch, self._execution = store, record, batch, execution
        self._folder, self._series, self._values = store.folder, record.series, store.units()
        self.target, self.side_by_side = batch.name, batch.side_by_side
        self.image = record.command.image if record.command else None

    @property
    def runs_as(self) -> str:
        return self._record.training.experiment.rungs[0] if self._record.training else self.target

    def unfinished(self, leases: list[Lease]) -> list[str]:
        self._store.unpack(self._batch, settled=False)
        return self._left()

    def job(self, offer: Offer, leases: list[Lease]) -> Job:
        left, command, training = self._left(), self._record.command, self._record.training
        if command:
            job = command_job(self._folder, command, self._execution, offer)
            job = replace(job, keep_stray_files=True, stray_folder=f"{STRAY_FOLDER}/{self.target}")
            argvs = [fill_in(command.argv, self._values[unit]) for unit in left]
        else:
            assert training is not None
            specs: dict[str, Path | bytes] = {f"inputs/{unit}.json": self._spec(unit).dumps().encode() for unit in left}
            job = trainer_job(self._folder, offer, training.model, left, specs)
            job = replace(job, no_progress_s=self._execution.no_progress_minutes * 60 if training.model else None)
            argvs = [[worker.PYTHON, "-m", "trainer", f"{unit}.json"] for unit in left]
        mapping = self._series.kind == "map"
        orders = {
            "units": [
                {"id": unit, "argv": argv, "values": self._values[unit]} for unit, argv in zip(left, argvs, strict=True)
            ],
            "at_a_time": 1 if self._batch.alone else self._series.at_a_time,
            "retry_alone": mapping and not self._batch.alone,
            "unproven": mapping and all(result.error for result in self._store.results()),
            # A trial's finished cells travel with its checkpoints, and are not trained again.
            "outputs_resume": bool(training and len(training.cells) > 1),
            "no_progress_s": job.no_progress_s,
            "memory_gb": offer.memory_gb,
        }
        files = {f"inputs/{worker.ORDERS}": json.dumps(orders).encode(), WORKER: Path(worker.__file__).read_bytes()}
        files_in_all = job.files | files | self._checkpoints(set(left))
        start = ["-I", "-c", START_WORKER]
        return replace(job, units=left, command=start, in_python=True, files=files_in_all, no_progress_s=None)

    def blame_units(self, lease: Lease, manifest: Manifest) -> bool:
        """When the whole machine runs out of memory, the worker cannot say whose fault it was."""
        events = self._folder.logs(lease.name) / runner.EVENTS
        if manifest.outcome != "out-of-memory" or not (running := _last_running(events)):
            return False
        self._store.unpack(self._batch, settled=False)
        blame = {"seconds": 0.0, "error": "its machine ran out of memory", "alone": len(running) == 1}
        results = [{"id": unit, **blame} for unit in set(running) & set(self._left())]
        self._store.save_results(self._batch, f"{lease.name}-0", {"memory_gb": None, "results": results})
        return True

    def failure(self, manifest: Manifest, log: str) -> Exception | None:
        if manifest.error and manifest.error.kind == "fatal":
            return JobError(f"{self.target}: {manifest.error.message} Its log: {log}")
        return command_failure(manifest, log) if self._record.command else trainer_failure(self.target, manifest, log)

    def finish(self, go_on: Callable[[], bool]) -> None:
        settled = all(lease.collected for lease in leases_of(self._folder) if lease.target == self.target)
        self._store.unpack(self._batch, settled)
        if training := self._record.training:
            from trainer.scoring import finish_cells

            for unit in (each.id for each in self._store.results(self.target) if each.id in self._values):
                outputs = self._store.outputs(unit)
                if outputs.exists() and not (cell_folder(outputs, training.cells[-1].name) / METRICS_FILE).exists():
                    finish_cells(self._spec(unit), self._folder.path / DATA_FOLDER, outputs, go_on)

    def estimate(self, offer: Offer) -> Estimate | None:
        if (training := self._record.training) is None or not (left := self._left()):
            return None
        cells, history = len(training.cells), self._history
        each = [
            estimate(training, self.runs_as, self._spec(unit).recipe, offer, history, cells, embeds=number == 0)
            for number, unit in enumerate(left)
        ]
        return replace(each[0], work_s=sum(one.work_s for one in each) + TRIAL_SET_UP_S * (len(left) - 1))

    def unfit(self, offer: Offer) -> str | None:
        if (failed_on := self._batch.larger_than_gb) and (offer.memory_gb or 0) <= failed_on:
            return f"no larger than the {failed_on} GB on which these items failed"
        return too_small(self._record.training, self.runs_as, offer) if self._record.training else None

    @cached_property
    def _history(self) -> list[Sample]:
        return read_history(self._folder.project)

    def _left(self) -> list[str]:
        back = {result.id for result in self._store.results(self.target)}
        return [unit for unit in self._batch.units if unit not in back and unit in self._values]

    def _spec(self, unit: str) -> TrainSpec:
        spec = spec_for(self._record, self.runs_as, self._execution)
        return replace(spec, recipe=recipe_for(spec.recipe, self._values[unit]))

    def _checkpoints(self, units: set[str]) -> dict[str, Path | bytes]:
        """Each unit's latest, from whichever batch it was in before."""
        places = {path.name: path for path in sorted(self._folder.checkpoints("").glob("*/*")) if path.name in units}
        return {
            name: file
            for unit, path in places.items()
            for name, file in files_under(path, f"checkpoints/{unit}").items()
        }


class WholeSeries(BatchWork):
    """Some of a series' units before they are dealt into batches. It is estimated, and never run."""

    def __init__(self, store: Store, record: RunRecord, units: list[str], execution: Execution) -> None:
        super().__init__(store, record, Batch("undealt", units, 1), execution)

    @classmethod
    def left_to_do(cls, store: Store, record: RunRecord, execution: Execution) -> "WholeSeries":
        done = store.finished()
        return cls(store, record, [unit for unit in store.units() if unit not in done], execution)

    def machines(self, offer: Offer | None, free: int) -> int:
        return self._machines(super().estimate(offer) if offer and offer.rented else None, free)

    def estimate(self, offer: Offer) -> Estimate | None:
        """The billed time of all its machines together."""
        if (on_one := super().estimate(offer)) is None:
            return None
        count = self._machines(on_one if offer.rented else None, self._series.machines)
        return replace(on_one, fixed_s=on_one.fixed_s * count)

    def _machines(self, on_one_rented: Estimate | None, free: int) -> int:
        """No more than would each spend longer on their trials than on booting."""
        most = min(max(free, 0), math.ceil(len(self._batch.units) / self._series.at_a_time))
        return min(most, max(math.ceil(on_one_rented.work_s / on_one_rented.fixed_s), 1)) if on_one_rented else most


def _last_running(events: Path) -> list[str]:
    with suppress(OSError, ValueError, IndexError):
        return list(
            json.loads([line for line in events.read_bytes().splitlines() if b'"running"' in line][-1])["running"]
        )
    return []
