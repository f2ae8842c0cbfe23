"""A ladder's results and its verdict, worked out from the run's folder and its leases alone."""

import json
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from leasing.folders import RunFolder
from rungway_core.config.settings import Execution
from rungway_core.runs.run import Training, leases_of
from rungway_core.verdict.intervals import Predictions, Score, bootstrap
from rungway_core.verdict.scoreboard import METRIC_NAMES
from rungway_core.work.ladder import unfinished_cells
from trainer.spec import RECORD_FILE, cell_folder

RESULT_FILE = "result.json"
FEW_VALIDATION_ROWS = 200


def summarise(
    folder: RunFolder, training: Training, failed: str | None = None, reason: str | None = None
) -> dict[str, Any]:
    """The ladder stopped at the `failed` rung, or chose to for a `reason`. Paths are relative to the run's folder."""
    now, leases, metric = datetime.now(UTC), leases_of(folder), training.experiment.metric
    done: list[str] = [rung for rung in training.experiment.rungs if not unfinished_cells(folder, training, rung)]
    records = {rung: _records(folder, training, rung) for rung in done}
    pooled = {
        split: {rung: _predictions(folder, training, records[rung], split) for rung in done}
        for split in ("validation", "test")
    }
    validation, test = (bootstrap(each, len(training.labels)) if done else {} for each in pooled.values())

    rungs: dict[str, dict[str, Any]] = {}
    for rung in map(str, training.experiment.rungs):
        own = [lease for lease in leases if lease.target == rung]
        rungs[rung] = {
            "rung": rung,
            "status": "completed" if rung in done else "failed" if rung == failed else "skipped",
            "cost_usd": float(sum(lease.cost(now) for lease in own)),
            "seconds": sum(lease.seconds(now) for lease in own),
            "reason": None if rung in done else reason,
            **dict.fromkeys(("train_rows_per_s", "model_dir", "metrics", "intervals", "validation", "gain")),
        }
    for below, rung in zip([None, *done], done, strict=False):
        seen, seconds = (sum(record[key] for record in records[rung]) for key in ("train_rows_seen", "train_seconds"))
        rungs[rung] |= {
            "train_rows_per_s": seen / seconds,
            "model_dir": f"{rung}/model",
            "metrics": {name: score.value for name, score in test[rung].items()},
            "intervals": {name: score.interval for name, score in test[rung].items()},
            "validation": {name: score.value for name, score in validation[rung].items()},
        }
        if below:
            gain = test[rung][metric] - test[below][metric]
            rungs[rung]["gain"] = {"over": below, "value": gain.value, "interval": gain.interval}

    recommended = verdict = None
    if done:
        scores = {rung: validation[rung][metric] for rung in done}
        recommended = recommend(scores, {rung: rungs[rung]["cost_usd"] for rung in done})
        rows = len(np.unique(pooled["validation"][recommended].rows))
        verdict = _verdict(recommended, scores, METRIC_NAMES[metric], rows)
    return {
        "run_id": folder.run_id,
        "metric": metric,
        "recommended": recommended,
        "verdict": verdict,
        "cost_usd": float(sum(lease.cost(now) for lease in leases)),
        "rungs": list(rungs.values()),
    }


def reason_to_stop(folder: RunFolder, training: Training, rung: str, execution: Execution) -> str | None:
    """Why the rungs above `rung` are not worth training. Like the recommendation, it never looks at the test rows."""
    rungs, metric, target = training.experiment.rungs, training.experiment.metric, execution.target_score
    if rung == rungs[-1] or not (target or execution.stop_without_gain):
        return None
    done = [each for each in rungs[: list[str](rungs).index(rung) + 1] if not unfinished_cells(folder, training, each)]
    pooled = {
        str(each): _predictions(folder, training, _records(folder, training, each), "validation") for each in done
    }
    scores = {name: each[metric] for name, each in bootstrap(pooled, len(training.labels)).items()}
    own = scores.pop(rung)
    if target and own.value >= target:
        return f"{rung} reached {own.value:.3f} {METRIC_NAMES[metric]} on validation, and the target is {target:g}."
    best = max(scores, key=lambda name: scores[name].value, default=None)
    if execution.stop_without_gain and best and (own - scores[best]).interval[0] <= 0:
        return f"{rung} brought no reliable gain over {best} on validation."
    return None


def recommend(validation: dict[str, Score], costs: dict[str, float]) -> str:
    """The cheapest rung that is not reliably worse than the best. Among equal costs, the lowest on the ladder."""
    best = max(validation.values(), key=lambda score: score.value)
    contenders = [rung for rung, score in validation.items() if (best - score).interval[0] <= 0]
    return min(contenders, key=costs.__getitem__)


def _verdict(rung: str, validation: dict[str, Score], metric: str, rows: int) -> str:
    if len(validation) == 1:
        return f"Use {rung}: it is the only rung that was trained."
    best = max(validation, key=lambda name: validation[name].value)
    if best == rung:
        return f"Use {rung}: it has the best {metric} on validation, and no cheaper rung is within the margin of error."
    lead = validation[best] - validation[rung]
    low, high = lead.interval
    caution = f" Only {rows} validation rows back this; more rows or `--folds 5` would sharpen it."
    return (
        f"Use {rung}: on validation {best} leads it by {lead.value:.3f} {metric}, which could be chance "
        f"(95% interval {low:+.3f} to {high:+.3f}).{caution if rows < FEW_VALIDATION_ROWS else ''}"
    )


def _records(folder: RunFolder, training: Training, rung: str) -> list[dict[str, Any]]:
    paths = [cell_folder(folder.outputs(rung), cell.name) / RECORD_FILE for cell in training.cells]
    return [json.loads(path.read_bytes()) for path in paths]


def _predictions(folder: RunFolder, training: Training, records: list[dict[str, Any]], split: str) -> Predictions:
    paths = [cell_folder(folder.outputs(each["rung"]), each["cell"]) / each["predictions"] for each in records]
    columns, wanted = ["row", "label", "prediction"], [("split", "==", split)]
    table = pa.concat_tables(pq.read_table(path, columns=columns, filters=wanted) for path in paths)
    position = {label: index for index, label in enumerate(training.labels)}
    truth, predicted = (np.array([position[label] for label in table[name].to_pylist()]) for name in columns[1:])
    return Predictions(table["row"].to_numpy(), truth, predicted)
