"""What a rung's cells, and the shipped model, have left in the run's folder."""

import json
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.parquet as pq

from rungway.jobs.run import Run
from rungway.ladder.record import training_of
from rungway.ladder.rows import stored_columns
from rungway.models.evidence import EVIDENCE_FILE, PREDICTIONS_FILE, Evidence
from rungway.models.predictions import RANKING_METRICS, Predictions
from rungway.trainer.runtime.model_spec import SHIP
from rungway.trainer.spec import METRICS_FILE, RECORD_FILE, Cell, cell_folder


def shipped(run: Run) -> Evidence | None:
    """Gives the evidence for the run's shipped model, if it has one."""
    if not (run.outputs(SHIP) / EVIDENCE_FILE).exists():
        return None
    return cast(Evidence, run.read_json(f"{SHIP}/{EVIDENCE_FILE}"))


def cells_without(run: Run, rung: str, file: str) -> list[Cell]:
    """Gives the cells that lack the file. A cell is trained once it has its record, and finished once it has scores."""
    outputs = run.outputs(rung)
    return [cell for cell in training_of(run).cells if not (cell_folder(outputs, cell.name) / file).exists()]


def finished_rungs(run: Run) -> list[str]:
    return [rung for rung in training_of(run).experiment.rungs if not cells_without(run, rung, METRICS_FILE)]


def cell_records(run: Run, rung: str) -> dict[Path, dict[str, Any]]:
    """Gives each cell's record, by its folder."""
    folders = [cell_folder(run.outputs(rung), cell.name) for cell in training_of(run).cells]
    return {folder: json.loads((folder / RECORD_FILE).read_bytes()) for folder in folders}


def prediction_tables(
    run: Run, model: str, split: str, columns: list[str] | None = None, cells: int | None = None
) -> list[pa.Table]:
    """Gives a table for each cell that has such rows, or for the first `cells` of those.

    `model` is a rung, or SHIP, which has only test rows. Where no cell has validation rows, the test rows stand in.
    """
    if model == SHIP:
        return [pq.read_table(run.outputs(SHIP) / PREDICTIONS_FILE, columns=columns)]
    if split == "validation":
        split = training_of(run).choosing_split
    records = cell_records(run, model)
    paths = [folder / record["predictions"] for folder, record in records.items() if record["rows"][split]]
    return [pq.read_table(path, columns=columns, filters=[("split", "==", split)]) for path in paths[:cells]]


def predictions_by_cell(run: Run, model: str, split: str, metric: str, cells: int | None = None) -> list[Predictions]:
    """Reads the probabilities only if the metric needs them."""
    from rungway.trainer.artifacts import probabilities_in  # SciPy, which a command's run never needs

    task = training_of(run).task
    is_ranked = metric in RANKING_METRICS
    columns = None if is_ranked else ["row", "label", "prediction"]
    positive = positive_label(run) if is_ranked else None
    clusters = stored_columns(run.path, "cluster").get("cluster")
    predictions = [
        Predictions(
            task,
            rows=table["row"].to_numpy(),
            truth=task.encode(table["label"].to_pylist()),
            predicted=task.encode(table["prediction"].to_pylist()),
            probabilities=probabilities_in(table, task.labels) if is_ranked else None,
            positive=positive,
        )
        for table in prediction_tables(run, model, split, columns, cells)
    ]
    if clusters is None:
        return predictions
    return [of_a_cell.in_clusters(clusters, is_a_sample=not training_of(run).own_test) for of_a_cell in predictions]


def positive_label(run: Run) -> str | None:
    """Names the label that the cells' AUROC and AUPRC are about, if there is one."""
    folder = cell_folder(run.outputs(finished_rungs(run)[0]), training_of(run).scored_cells[0].name)
    return cast(str | None, run.read_json(folder / METRICS_FILE)["test"]["positive_label"])
