"""What this project's earlier leases measured, set against what `workload` would have said of them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from leasing.folders import RunFolder
from ledger.books import Books
from ledger.leases import Lease
from providers.machine import runner
from rungway_core.planning.cost_model import step_seconds, work_seconds
from rungway_core.runs.run import RunRecord, readable_runs
from trainer.recipe import RUNGS
from trainer.spec import SMOKE_FILE

RUNS_LOOKED_AT = 30


@dataclass(frozen=True)
class Sample:
    provider: str
    gpu: str | None
    rung: str
    model: str | None
    smoke: bool
    fixed_s: float
    """Boot, set-up and transfer."""
    work_s: float
    modelled_s: float


def read_history(project: Path) -> list[Sample]:
    """Newest first. Only a lease that began its work afresh and finished it says what that work takes."""
    records = {folder.run_id: record for folder, record in islice(readable_runs(project), RUNS_LOOKED_AT)}
    samples: list[Sample] = []
    for lease in reversed(Books(project).readable_leases()[0]):
        if lease.outcome == "completed" and lease.gone_at and lease.run_id in records:
            with suppress(OSError, ValueError, KeyError):
                samples += _sample(RunFolder(project, lease.run_id), records[lease.run_id], lease)
    return samples


def _sample(folder: RunFolder, record: RunRecord, lease: Lease) -> Iterator[Sample]:
    training, smoke = record.training, lease.target == "smoke"
    if training is None or lease.gone_at is None or not (smoke or lease.target in RUNGS):
        return
    first, done = _read_events(folder.logs(lease.name) / runner.EVENTS)
    # A controller that came back late booked the wait, and a resumed job did only part of its work.
    if "resumed" in first or lease.gone_at.timestamp() - first["job_ended"] > 600:
        return
    work_s, cells = max(done, default=first["job_ended"]) - first["unit_started"], len(done)
    fixed_s = max(lease.seconds(lease.gone_at) - work_s, 0)
    if smoke:
        measured = json.loads((folder.outputs("smoke") / SMOKE_FILE).read_bytes())
        rung, work_s = measured["rung"], measured["steps"] * measured["step_mean_s"]
        modelled_s = measured["steps"] * step_seconds(training, rung, lease.gpu)
    else:
        rung, recipe = lease.target, training.experiment.recipe
        modelled_s = work_seconds(training, rung, recipe, lease.gpu, cells, embeds="embedding" in first)
    model = training.model.name if training.model else None
    yield Sample(lease.provider, lease.gpu, rung, model, smoke, fixed_s, work_s, modelled_s)


def _read_events(path: Path) -> tuple[dict[str, float], list[float]]:
    """When each kind of event first came, and when each unit was done."""
    first: dict[str, float] = {}
    done = []
    with path.open("rb") as file:
        for line in (line for line in file if b'"training"' not in line):  # a day's job has 300,000 of those
            event: dict[str, Any] = json.loads(line)
            first.setdefault(event["phase"] if event["event"] == "progress" else event["event"], event["time"])
            done += [event["time"]] * (event["event"] == "unit_done")
    return first, done
