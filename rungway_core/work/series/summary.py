"""What a series has come to: a sweep's ranked trials, a map's counts, and the files that list them."""

import json
import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from intake.output import write_table, writer_for
from intake.table import Table
from ledger.balance import Charge, total
from ledger.money import usd
from rungway_core.runs.run import RESULT_FILE
from rungway_core.wording import METRIC_NAMES, duration
from rungway_core.work.series.store import LOGS_FOLDER, OUTPUTS_FOLDER, Store, UnitResult
from trainer.spec import METRICS_FILE, cell_folder

TABLE_FILE = "units.csv"
SERIES_FILES = [RESULT_FILE, TABLE_FILE, OUTPUTS_FOLDER, LOGS_FOLDER]
LISTED_FAILURES = 100
STATUSES = ("completed", "failed", "unfinished")


def summarise_series(store: Store) -> dict[str, Any]:
    """Writes it down too. Paths are relative to the run's folder."""
    run, series, latest, charges = store.run, store.series, store.latest(), store.run.charges()
    costs = _costs(store, charges)
    units = [_unit(unit, values, latest.get(unit), costs[unit]) for unit, values in store.units().items()]
    summary: dict[str, Any] = {
        "run_id": run.run_id,
        "cost_usd": float(total(charges)),
        **{status: sum(unit["status"] == status for unit in units) for status in STATUSES},
        "outputs": OUTPUTS_FOLDER,
        "table": TABLE_FILE,
    }
    if series.kind == "sweep":
        for unit in units:
            unit["score"] = _score(store, unit["id"]) if unit["status"] == "completed" else None
        sign = 1 if series.minimise else -1
        units.sort(key=lambda unit: math.inf if unit["score"] is None else sign * unit["score"])
        metric = run.training.experiment.metric if run.record.training else series.metric
        summary |= {
            "metric": metric,
            "best": units[0]["id"] if units[0]["score"] is not None else None,
            "trials": units,
        }
    else:
        summary["failures"] = [unit for unit in units if unit["status"] == "failed"][:LISTED_FAILURES]
    _write_table(run.path / TABLE_FILE, units)
    run.write_json(RESULT_FILE, summary, indent=2)
    return summary


def series_table(summary: dict[str, Any]) -> list[list[str]]:
    if "trials" not in summary:
        counts = [f"{summary[status]:,}" for status in STATUSES]
        return [["Completed", "Failed", "Unfinished", "Cost"], [*counts, usd(summary["cost_usd"])]]
    names, metric = list(summary["trials"][0]["values"]), summary["metric"]
    score = f"Validation {METRIC_NAMES[metric]}" if metric in METRIC_NAMES else metric or "Status"
    rows = [["Trial", *names, score, "Time", "Cost"]]
    for trial in summary["trials"]:
        spent = [duration(trial["seconds"]), usd(trial["cost_usd"])] if trial["seconds"] is not None else ["", ""]
        quality = (
            trial["status"].replace("completed", "no score") if trial["score"] is None else f"{trial['score']:.4g}"
        )
        rows.append([trial["id"], *trial["values"].values(), quality, *spent])
    return rows


def series_verdict(summary: dict[str, Any]) -> str:
    count = sum(summary[status] for status in STATUSES)
    others = "".join(f", {summary[status]:,} {status}" for status in STATUSES[1:] if summary[status])
    counts = f"{summary['completed']:,} of {count:,} {'trials' if 'trials' in summary else 'items'} completed{others}."
    return f"{counts} The best is {_described(summary['trials'][0])}." if summary.get("best") else counts


def shortfall(summary: dict[str, Any]) -> str | None:
    if not (summary["failed"] or summary["unfinished"]):
        return None
    first = next((unit for unit in summary.get("trials") or summary["failures"] if unit["error"]), None)
    failure = f"\n{_described(first)} failed: {first['error']}. See {LOGS_FOLDER}/{first['id']}.log." if first else ""
    return f"{series_verdict(summary)}{failure}\nThe same command again skips those that are done."


def _described(unit: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in unit["values"].items())[:200]


def _unit(unit: str, values: dict[str, str], result: UnitResult | None, cost: float) -> dict[str, Any]:
    status = "unfinished" if result is None else "failed" if result.error else "completed"
    seconds, error = (result.seconds, result.error) if result else (None, None)
    return {"id": unit, "values": values, "status": status, "seconds": seconds, "cost_usd": cost, "error": error}


def _costs(store: Store, charges: list[Charge]) -> dict[str, float]:
    """A batch's whole cost, boots and lost machines included, is shared among its units by their time."""
    costs: dict[str, float] = defaultdict(float)
    for batch in store.batches():
        times = {each.id: max(each.seconds, 1e-3) for each in store.results(batch.name)}
        times = times or dict.fromkeys(batch.units, 1.0)
        whole, spent = sum(times.values()), float(total(charges, target=batch.name))
        for unit, seconds in times.items():
            costs[unit] += spent * seconds / whole
    return costs


def _score(store: Store, unit: str) -> float | None:
    """A recipe's score is its mean over the cells, on validation."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if training := store.run.record.training:
            paths = [cell_folder(store.outputs(unit), cell.name) / METRICS_FILE for cell in training.cells]
            scores = [json.loads(path.read_bytes())["validation"][training.experiment.metric] for path in paths]
        else:
            scores = [json.loads((store.outputs(unit) / METRICS_FILE).read_bytes())[store.series.metric]]
        score = sum(map(float, scores)) / len(scores)
        return score if math.isfinite(score) else None
    return None


def _write_table(path: Path, units: list[dict[str, Any]]) -> None:
    own = [name for name in units[0] if name != "values"]
    theirs = [f"input_{name}" if name in own else name for name in units[0]["values"]]
    rows = [[*(unit[name] for name in own), *unit["values"].values()] for unit in units]
    table = Table(TABLE_FILE, [*own, *theirs], rows, list(range(len(rows))))
    write_table(writer_for(path), table.columns, [table], path)
