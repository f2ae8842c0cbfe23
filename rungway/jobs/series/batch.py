"""Deals a series' units into batches, round by round. A batch is one machine's share, as a job for the unit pool.

Only the controller deals, so no unit is in two live batches.
"""

import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from rungway.errors import JobError
from rungway.events import Progress
from rungway.jobs.command import command_job, judge_command
from rungway.jobs.logs import job_events
from rungway.jobs.offers import survey
from rungway.jobs.run import DATA_FOLDER
from rungway.jobs.series.store import STRAY_FOLDER, Batch, Store, UnitResult
from rungway.jobs.series.units import fill_in, recipe_for
from rungway.jobs.work import Target
from rungway.ladder.estimates import Estimate, estimate
from rungway.ladder.trainer_job import judge_trainer, spec_for, trainer_job
from rungway.leasing.controller import Controller
from rungway.leasing.manifest import Manifest
from rungway.ledger.leases import Lease
from rungway.providers.job import Files, Job, files_under, one_program
from rungway.providers.machine import unit_pool
from rungway.providers.machine.runner import time_to_run
from rungway.providers.protocol import Offer, Provider
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.spec import METRICS_FILE, TrainSpec, cell_folder

PROGRAM = "inputs/unit_pool.py"
START = f'import os, runpy; runpy.run_path(os.environ["RUNGWAY_JOB_DIR"] + "/{PROGRAM}", run_name="__main__")'
TRIAL_SET_UP_S = 3
POOL_START_S = 2
TRIALS_A_GPU = 16
"""How many are handed to the trainer at once, which starts those that fit."""
LAUNCHER = re.compile(
    r"(?<![\w.-])(torchrun|torch\.distributed\.(run|launch)|accelerate launch|deepspeed|mpirun)(?![\w./-])"
)


class BatchTarget(Target):
    copied = False

    def __init__(self, store: Store, batch: Batch) -> None:
        self.run, self.name, self.side_by_side = store.run, batch.name, batch.side_by_side
        self._store, self._batch, self._series, self._values = store, batch, store.series, store.units()
        self.rung = RUNGS[self.run.training.experiment.rungs[0]] if self.run.record.training else None

    @property
    def trials(self) -> int:
        return len(self._values)

    def unfinished(self) -> list[str]:
        self._store.unpack(self._batch, settled=False)
        return self._left()

    def job(self, offer: Offer, earlier: list[Lease]) -> Job:
        run, left, mapping = self.run, self._left(), self._series.kind == "map"
        if command := run.record.command:
            job = replace(command_job(run, command, offer), stray_folder=f"{STRAY_FOLDER}/{self.name}")
            argvs = {unit: fill_in(command.argv, self._values[unit]) for unit in left}
        else:
            job = trainer_job(run, offer, run.training.model, left, {f"{u}.json": self._spec(u) for u in left}, {})
            argvs = {unit: [unit_pool.PYTHON, "-m", "trainer", f"{unit}.json"] for unit in left}
        # The trainer places its own trials. A launcher such as torchrun takes all the GPUs for each of its units.
        served = bool(self.rung and not self.rung.local)
        spread = command is not None and offer.gpu_count > 1 and not LAUNCHER.search(" ".join(command.argv))
        at_a_time = TRIALS_A_GPU * offer.gpu_count if served else max(self._series.at_a_time, offer.gpu_count * spread)
        orders = {
            "units": [{"id": unit, "argv": argv, "values": self._values[unit]} for unit, argv in argvs.items()],
            "at_a_time": 1 if self._batch.alone else at_a_time,
            "spread_over": offer.gpu_count * spread,
            "server": ["-m", "trainer", "--trials"] if served else None,
            "retry_alone": mapping and not self._batch.alone,
            "unproven": mapping and all(result.error for result in self._store.results()),
            # A trial's finished cells travel with its checkpoints, and are not trained again.
            "outputs_resume": bool(self.rung and len(run.training.cells) > 1),
            "no_progress_s": job.no_progress_s,
            "memory_gb": offer.memory_gb,
        }
        files = job.files | self._checkpoints(set(left))
        files |= {f"inputs/{unit_pool.ORDERS}": json.dumps(orders).encode(), PROGRAM: one_program(unit_pool).encode()}
        return replace(job, units=left, command=["-I", "-c", START], in_python=True, files=files, no_progress_s=None)

    def judge(self, lease: Lease, manifest: Manifest, log: str) -> None:
        reports = job_events(self.run, lease, Progress) if manifest.outcome == "out-of-memory" else []
        if reports and (running := reports[-1].running):
            # When the whole machine runs out of memory, all that were running are blamed, and the others go on.
            blame = {"seconds": 0.0, "error": "its machine ran out of memory", "alone": len(running) == 1}
            results = [{"id": unit, **blame} for unit in set(running) & set(self.unfinished())]
            self._store.save_results(self._batch, f"{lease.name}-0", {"memory_gb": None, "results": results})
        elif manifest.error and manifest.error.kind == "fatal":
            raise JobError(f"{self.name}: {manifest.error.message} Its log: {log}")
        elif self.rung:
            judge_trainer(self.name, manifest, log)
        else:
            judge_command(manifest, log)

    def score(self, go_on: Callable[[], bool] = lambda: True) -> None:
        self._store.unpack(self._batch, settled=all(lease.collected for lease in self.leases()))
        if training := self.run.record.training:
            from rungway.trainer.scoring import score_cells

            for unit in (each.id for each in self._store.results(self.name) if each.id in self._values):
                outputs = self._store.outputs(unit)
                if outputs.exists() and not (cell_folder(outputs, training.cells[-1].name) / METRICS_FILE).exists():
                    score_cells(self._spec(unit), self.run.path / DATA_FOLDER, outputs, go_on)

    def estimate(self, offer: Offer) -> Estimate | None:
        if self.rung is None or not (left := self._left()):
            return None
        training = self.run.training
        alone, cells = replace(offer, gpu_count=1), len(training.cells)
        each = [
            estimate(training, self.rung, self._spec(unit).recipe, alone, self.history, cells, not number)
            for number, unit in enumerate(left)
        ]
        on_one_gpu_s = sum(one.work_s for one in each) + TRIAL_SET_UP_S * (len(left) - 1)
        return replace(each[0], work_s=on_one_gpu_s * math.ceil(len(left) / offer.gpu_count) / len(left))

    def offers_of(self, provider: Provider) -> list[Offer]:
        """A lease that is too short for one unit would be paid for and finish nothing, so the caps may not buy one."""
        offers, left = super().offers_of(provider), set(self._left())
        seconds = [result.seconds for result in self._store.results() if not result.error]
        usual_s = time_to_run(POOL_START_S + statistics.median(seconds)) if seconds else 0
        too_short_s = 0 if self._checkpoints(left) else self._longest_in_vain_s(left)
        return [
            replace(offer, shortest_s=max(offer.shortest_s, offer.usual_boot_s + usual_s, too_short_s + POOL_START_S))
            for offer in offers
        ]

    def _longest_in_vain_s(self, units: set[str]) -> float:
        """The longest lease that had any of these units, and ran out before it had finished one."""
        batches = {batch.name for batch in self._store.batches() if not units.isdisjoint(batch.units)}
        expired = (lease for lease in self.run.leases() if lease.outcome == "expired" and lease.target in batches)
        in_vain = (lease for lease in expired if lease.collected and not self._store.has_results_of(lease))
        return max(((lease.deadline - lease.created_at).total_seconds() for lease in in_vain), default=0)

    def unfit(self, offer: Offer) -> str | None:
        if (failed_on := self._batch.larger_than_gb) and (offer.memory_gb or 0) <= failed_on:
            return f"no larger than the {failed_on} GB on which these items failed"
        return super().unfit(offer)

    def _left(self) -> list[str]:
        back = {result.id for result in self._store.results(self.name)}
        return [unit for unit in self._batch.units if unit not in back and unit in self._values]

    def _spec(self, unit: str) -> TrainSpec:
        training = self.run.training
        [rung], asked = training.experiment.rungs, recipe_for(training.experiment.recipe, self._values[unit])
        return spec_for(self.run, rung, recipe=training.recipe_of(rung, asked))

    def _checkpoints(self, units: set[str]) -> Files:
        """Each unit's latest, from whichever batch it was in before."""
        places = {path.name: path for path in sorted(self.run.checkpoints("").glob("*/*")) if path.name in units}
        found = (files_under(path, f"checkpoints/{unit}") for unit, path in places.items())
        return {name: file for files in found for name, file in files.items()}


class Undealt(BatchTarget):
    """Some of a series' units before they are dealt into batches. It is estimated, and never run."""

    def __init__(self, store: Store, units: list[str]) -> None:
        super().__init__(store, Batch(store.series.kind, units, 1))

    def machines(self, offer: Offer | None, free: int) -> int:
        """No more than would each spend longer on their trials than on booting."""
        most = min(max(free, 0), math.ceil(len(self._batch.units) / self._series.at_a_time))
        on_one = super().estimate(offer) if offer and offer.rented else None
        return min(most, max(math.ceil(on_one.work_s / on_one.fixed_s), 1)) if on_one else most

    def estimate(self, offer: Offer) -> Estimate | None:
        """Gives the billed time of all its machines together."""
        on_one = super().estimate(offer)
        return on_one and replace(on_one, fixed_s=on_one.fixed_s * self.machines(offer, self._series.machines))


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
