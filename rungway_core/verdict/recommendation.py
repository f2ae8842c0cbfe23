"""A ladder's results and its verdict, worked out from the run's folder and the books alone."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from ledger.balance import total
from rungway_core.runs.cells import cell_records, final_predictions, finished_rungs
from rungway_core.runs.run import Run
from rungway_core.verdict.intervals import Predictions, Score, bootstrap
from rungway_core.wording import METRIC_NAMES

FEW_VALIDATION_ROWS = 200


def summarise(run: Run, failed: str | None = None, reason: str | None = None) -> dict[str, Any]:
    """The ladder stopped at the `failed` rung, or chose to for a `reason`. Paths are relative to the run's folder."""
    now, leases, charges, done = datetime.now(UTC), run.leases(), run.charges(), finished_rungs(run)
    metric, test, validation = run.training.experiment.metric, _scores(run, done, "test"), _scores(run, done)
    rungs: dict[str, dict[str, Any]] = {
        rung: {
            "rung": rung,
            "status": "completed" if rung in done else "failed" if rung == failed else "skipped",
            "cost_usd": float(total(charges, target=rung)),
            "seconds": sum(lease.seconds(now) for lease in leases if lease.target == rung),
            "reason": None if rung in done else reason,
            **dict.fromkeys(("train_rows_per_s", "model_dir", "metrics", "intervals", "validation", "gain")),
        }
        for rung in run.training.experiment.rungs
    }
    for below, rung in zip([None, *done], done, strict=False):
        records = cell_records(run, rung).values()
        seen, seconds = (sum(record[key] for record in records) for key in ("train_rows_seen", "train_seconds"))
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
    if scores := {rung: validation[rung][metric] for rung in done}:
        recommended = recommend(scores, {rung: rungs[rung]["cost_usd"] for rung in done})
        rows = len(np.unique(_predictions(run, recommended, "validation").rows))
        verdict = _verdict(recommended, scores, METRIC_NAMES[metric], rows)
    return {
        "run_id": run.run_id,
        "metric": metric,
        "recommended": recommended,
        "verdict": verdict,
        "cost_usd": float(total(charges)),
        "rungs": list(rungs.values()),
    }


def reason_to_stop(run: Run, rung: str) -> str | None:
    """Why the rungs above `rung` are not worth training. Like the recommendation, it never looks at the test rows."""
    rungs, metric, target = run.training.experiment.rungs, run.training.experiment.metric, run.config.target_score
    if rung == rungs[-1] or not (target or run.config.stop_without_gain):
        return None
    done = [each for each in finished_rungs(run) if rungs.index(each) <= rungs.index(rung)]
    scores = {name: each[metric] for name, each in _scores(run, done).items()}
    own = scores.pop(rung)
    if target and own.value >= target:
        return f"{rung} reached {own.value:.3f} {METRIC_NAMES[metric]} on validation, and the target is {target:g}."
    best = max(scores, key=lambda name: scores[name].value, default=None)
    if run.config.stop_without_gain and best and (own - scores[best]).interval[0] <= 0:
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


def _scores(run: Run, rungs: list[str], split: str = "validation") -> dict[str, dict[str, Score]]:
    predictions, objective = {rung: _predictions(run, rung, split) for rung in rungs}, run.training.objective
    scores = bootstrap(predictions, len(objective.labels)) if rungs else {}
    return {rung: {name: own[name] for name in objective.metrics} for rung, own in scores.items()}


def _predictions(run: Run, rung: str, split: str) -> Predictions:
    table = final_predictions(run, rung, split, columns := ["row", "label", "prediction"])
    truth, predicted = (run.training.objective.encode(table[name].to_pylist()) for name in columns[1:])
    return Predictions(table["row"].to_numpy(), truth, predicted)
