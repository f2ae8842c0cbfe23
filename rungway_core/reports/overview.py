"""The project's runs in brief, and which of them can be compared."""

import json
import shlex
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from leasing.folders import RunFolder
from ledger.leases import Lease
from rungway_core.errors import ConfigError
from rungway_core.runs.run import RunRecord, Training, leases_of, load_run, run_ids
from rungway_core.verdict.recommendation import RESULT_FILE, summarise
from rungway_core.work.ladder import unfinished_cells
from rungway_core.work.series.summary import series_table, series_verdict

Result = dict[str, Any]
# What a file that was deleted, cut short or edited raises on its way through json and pyarrow.
UNREADABLE = (OSError, ValueError, KeyError, TypeError)
SPLIT_SETTINGS = {"folds", "group_column", "test_fraction", "validation_fraction", "split_seed"}


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    leases: list[Lease]
    cost_usd: float
    record: RunRecord | None = None
    result: Result | None = None
    series: Result | None = None
    """The summary of a sweep or a map."""
    problem: str | None = None
    """Why the record or the result could not be read."""

    @property
    def training(self) -> Training | None:
        return self.record.training if self.record else None

    @property
    def series_table(self) -> list[list[str]]:
        return series_table(self.series) if self.series else []

    @property
    def subject(self) -> str:
        kind = f"{self.record.kind}: " if self.record and self.record.kind not in ("ladder", "command") else ""
        if self.training:
            return kind + data_name(self.training)
        if self.record and self.record.command:
            return kind + shlex.join(self.record.command.argv)
        return ", ".join(dict.fromkeys(lease.target for lease in self.leases))

    @property
    def verdict(self) -> str:
        if self.problem:
            return self.problem
        if self.series:
            return series_verdict(self.series)
        if self.result:
            return str(self.result["verdict"] or "No rung finished.")
        if not self.leases:
            return "Nothing was rented."
        # Leases may run in turn or side by side, so no one of them speaks for the run.
        endings = Counter("still open" if lease.is_open else lease.outcome or "unknown" for lease in self.leases)
        if len(self.leases) == 1:
            return f"{next(iter(endings)).capitalize()}."
        return f"{len(self.leases)} leases: {', '.join(f'{count} {name}' for name, count in endings.most_common())}."


@dataclass
class Comparison:
    """The finished rungs of all runs with the same data and metric. Each carries its `run_id`."""

    training: Training
    rungs: list[Result] = field(default_factory=list)
    splits_differ: bool = False


def data_name(training: Training) -> str:
    """A page gets passed on, and the folders of its author's machine are nobody's business."""
    paths = filter(None, (training.experiment.data.train, training.experiment.data.test))
    return " and ".join(path if path.startswith("hf://") else Path(path).name for path in paths)


def current_result(folder: RunFolder, training: Training, leases: list[Lease], now: datetime) -> Result:
    """The stored result knows why a rung did not finish. It stands, at today's costs, until more has been trained."""
    done = [rung for rung in training.experiment.rungs if not unfinished_cells(folder, training, rung)]
    with suppress(*UNREADABLE):
        stored: Result = json.loads((folder.path / RESULT_FILE).read_bytes())
        if [rung["rung"] for rung in stored["rungs"] if rung["metrics"]] == done:
            for rung in stored["rungs"]:
                rung["cost_usd"] = _cost([lease for lease in leases if lease.target == rung["rung"]], now)
            return stored
    endings = {lease.target: lease.outcome for lease in leases}
    failed = [rung for rung, outcome in endings.items() if outcome in ("failed", "out-of-memory") and rung not in done]
    return summarise(folder, training, next(iter(failed), None))


def read_run(folder: RunFolder, now: datetime, result: Result | None = None, leases: list[Lease] | None = None) -> Run:
    leases = leases_of(folder) if leases is None else leases
    record, cost = load_run(folder), _cost(leases, now)
    try:
        if record.series and (folder.path / RESULT_FILE).exists():
            return Run(folder, leases, cost, record, series=json.loads((folder.path / RESULT_FILE).read_bytes()))
        if record.training and record.kind == "ladder" and result is None:
            result = current_result(folder, record.training, leases, now)
    except UNREADABLE as error:
        return Run(folder, leases, cost, record, problem=f"Its results cannot be read ({error}).")
    return Run(folder, leases, cost, record, result)


def read_runs(project: Path, leases: list[Lease], now: datetime) -> list[Run]:
    """Newest first. One damaged run does not hide the others."""
    runs = []
    for run_id in reversed(run_ids(project)):
        folder, own = RunFolder(project, run_id), [lease for lease in leases if lease.run_id == run_id]
        try:
            runs.append(read_run(folder, now, leases=own))
        except (ConfigError, OSError) as error:
            runs.append(Run(folder, own, _cost(own, now), problem=str(error)))
    undated = datetime.min.replace(tzinfo=UTC)
    return sorted(runs, key=lambda run: run.record.created_at if run.record else undated, reverse=True)


def comparisons(runs: list[Run]) -> list[Comparison]:
    groups: dict[tuple[str, str], Comparison] = {}
    for run in runs:
        if run.training and run.result and run.result["recommended"]:
            group = groups.setdefault((run.training.data_sha256, run.result["metric"]), Comparison(run.training))
            group.rungs += [{**rung, "run_id": run.folder.run_id} for rung in run.result["rungs"] if rung["metrics"]]
            group.splits_differ |= _splits(run.training) != _splits(group.training)
    return list(groups.values())


def _splits(training: Training) -> dict[str, Any]:
    return training.experiment.data.model_dump(include=SPLIT_SETTINGS)


def _cost(leases: list[Lease], now: datetime) -> float:
    return float(sum(lease.cost(now) for lease in leases))
