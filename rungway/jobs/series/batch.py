"""A batch is one machine's share of a series. Its job is the unit pool, which runs the units there.

Units travel in batches so that a machine's boot is paid for once, and not for each of them.
"""

import json
import math
import re
import statistics
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from rungway.errors import JobError
from rungway.events import Progress
from rungway.jobs.command import CommandDemand, command_job, command_of, judge_command
from rungway.jobs.logs import job_events
from rungway.jobs.series.store import STRAY_FOLDER, Batch, Store
from rungway.jobs.series.units import fill_in
from rungway.jobs.work import Target
from rungway.leasing.manifest import Manifest
from rungway.ledger.leases import Lease
from rungway.providers.job import Files, Job, files_under, one_program
from rungway.providers.machine import unit_pool
from rungway.providers.machine.runner import time_to_run
from rungway.providers.protocol import Offer, Provider

PROGRAM = "inputs/unit_pool.py"
START = f'import os, runpy; runpy.run_path(os.environ["RUNGWAY_JOB_DIR"] + "/{PROGRAM}", run_name="__main__")'
POOL_START_S = 2
LAUNCHER = re.compile(
    r"(?<![\w.-])(torchrun|torch\.distributed\.(run|launch)|accelerate launch|deepspeed|mpirun)(?![\w./-])"
)
"""A command that names one of these sees all of its machine's GPUs. One that a script starts is not noticed."""


@dataclass(frozen=True)
class Launch:
    """How the unit pool is to start some units on one machine."""

    job: Job
    """The files, packages and variables that all of them need."""
    argvs: dict[str, list[str]]
    at_a_time: int
    spread_over: int = 0
    """The number of GPUs among which the pool shares them out. With 0, each unit sees them all."""
    server: list[str] | None = None
    """Python's arguments for one process that runs them all, in place of a process each."""
    outputs_resume: bool = False
    """Whether an unfinished unit's outputs travel with its checkpoints."""


class SeriesTarget(Target):
    """What is the same for a batch of any kind of unit."""

    copied = False

    def __init__(self, store: Store, batch: Batch) -> None:
        self.run = store.run
        self.name = batch.name
        self.side_by_side = batch.side_by_side
        self.store = store
        self.batch = batch

    @abstractmethod
    def launch(self, offer: Offer, units: list[str]) -> Launch: ...

    @abstractmethod
    def judge_pool(self, manifest: Manifest, log: str) -> None:
        """Raises if the job failed as a whole, and no unit is to blame."""

    def machines_worth_using(self, offer: Offer | None, free: int) -> int:
        """Says among how many of the `free` machines its units should be shared out."""
        return min(max(free, 0), math.ceil(len(self.batch.units) / self.store.series.at_a_time))

    def units_left(self) -> list[str]:
        returned = {result.id for result in self.store.results(self.name)}
        return [unit for unit in self.batch.units if unit not in returned and unit in self.store.units()]

    def unfinished(self) -> list[str]:
        self.store.unpack(self.batch, settled=False)
        return self.units_left()

    def job(self, offer: Offer, earlier: list[Lease]) -> Job:
        left = self.units_left()
        launch = self.launch(offer, left)
        values = self.store.units()
        is_map = self.store.series.kind == "map"
        orders = {
            "units": [{"id": unit, "argv": argv, "values": values[unit]} for unit, argv in launch.argvs.items()],
            "at_a_time": 1 if self.batch.alone else launch.at_a_time,
            "spread_over": launch.spread_over,
            "server": launch.server,
            "retry_alone": is_map and not self.batch.alone,
            "unproven": is_map and all(result.error for result in self.store.results()),
            "outputs_resume": launch.outputs_resume,
            "no_progress_s": launch.job.no_progress_s,
            "memory_gb": offer.memory_gb,
        }
        files = launch.job.files | self._checkpoints(set(left))
        files |= {f"inputs/{unit_pool.ORDERS}": json.dumps(orders).encode(), PROGRAM: one_program(unit_pool).encode()}
        command = ["-I", "-c", START]
        return replace(launch.job, units=left, command=command, in_python=True, files=files, no_progress_s=None)

    def judge(self, lease: Lease, manifest: Manifest, log: str) -> None:
        reports = job_events(self.run, lease, Progress) if manifest.outcome == "out-of-memory" else []
        running = reports[-1].running if reports else []
        if running:
            # When the whole machine runs out of memory, all that were running are blamed, and the others go on.
            blame = {"seconds": 0.0, "error": "its machine ran out of memory", "alone": len(running) == 1}
            results = [{"id": unit, **blame} for unit in set(running) & set(self.unfinished())]
            self.store.save_results(self.batch, f"{lease.name}-0", {"memory_gb": None, "results": results})
        elif manifest.error and manifest.error.kind == "fatal":
            raise JobError(f"{self.name}: {manifest.error.message} Its log: {log}")
        else:
            self.judge_pool(manifest, log)

    def score(self, go_on: Callable[[], bool] = lambda: True) -> None:
        self.store.unpack(self.batch, settled=all(lease.collected for lease in self.leases()))

    def offers_of(self, provider: Provider) -> list[Offer]:
        """A lease that is too short for one unit would be paid for and finish nothing, so the caps may not buy one."""
        offers = super().offers_of(provider)
        left = set(self.units_left())
        seconds = [result.seconds for result in self.store.results() if not result.error]
        usual_s = time_to_run(POOL_START_S + statistics.median(seconds)) if seconds else 0
        too_short_s = 0 if self._checkpoints(left) else self._longest_in_vain_s(left)
        return [
            replace(offer, shortest_s=max(offer.shortest_s, offer.usual_boot_s + usual_s, too_short_s + POOL_START_S))
            for offer in offers
        ]

    def unfit(self, offer: Offer) -> str | None:
        failed_on_gb = self.batch.larger_than_gb
        if failed_on_gb and (offer.memory_gb or 0) <= failed_on_gb:
            return f"no larger than the {failed_on_gb} GB on which these items failed"
        return super().unfit(offer)

    def _longest_in_vain_s(self, units: set[str]) -> float:
        """Finds the longest lease that had any of these units, and ran out before it had finished one."""
        batches = {batch.name for batch in self.store.batches() if not units.isdisjoint(batch.units)}
        expired = (lease for lease in self.run.leases() if lease.outcome == "expired" and lease.target in batches)
        in_vain = (lease for lease in expired if lease.collected and not self.store.has_results_of(lease))
        return max(((lease.deadline - lease.created_at).total_seconds() for lease in in_vain), default=0)

    def _checkpoints(self, units: set[str]) -> Files:
        """Gives each unit's latest, from whichever batch it was in before."""
        latest = {path.name: path for path in sorted(self.run.checkpoints("").glob("*/*")) if path.name in units}
        files: Files = {}
        for unit, path in latest.items():
            files |= files_under(path, f"checkpoints/{unit}")
        return files


class CommandBatch(SeriesTarget, CommandDemand):
    def launch(self, offer: Offer, units: list[str]) -> Launch:
        argv = command_of(self.run).argv
        takes_all_gpus = LAUNCHER.search(" ".join(argv))
        spread_over = offer.gpu_count if offer.gpu_count > 1 and not takes_all_gpus else 0
        return Launch(
            job=replace(command_job(self.run, offer), stray_folder=f"{STRAY_FOLDER}/{self.name}"),
            argvs={unit: fill_in(argv, self.store.units()[unit]) for unit in units},
            at_a_time=max(self.store.series.at_a_time, spread_over),
            spread_over=spread_over,
        )

    def judge_pool(self, manifest: Manifest, log: str) -> None:
        judge_command(manifest, log)
