"""What a rung's cells have left in the run's folder."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rungway_core.runs.run import Run
from trainer.spec import METRICS_FILE, RECORD_FILE, Cell, cell_folder


def cells_without(run: Run, rung: str, mark: str) -> list[Cell]:
    """A cell is trained once it has its record, and finished once it has its scores."""
    return [cell for cell in run.training.cells if not (cell_folder(run.outputs(rung), cell.name) / mark).exists()]


def finished_rungs(run: Run) -> list[str]:
    return [rung for rung in run.training.experiment.rungs if not cells_without(run, rung, METRICS_FILE)]


def cell_records(run: Run, rung: str) -> dict[Path, dict[str, Any]]:
    """Gives each cell's record, by its folder."""
    folders = (cell_folder(run.outputs(rung), cell.name) for cell in run.training.cells)
    return {folder: json.loads((folder / RECORD_FILE).read_bytes()) for folder in folders}


def final_predictions(run: Run, rung: str, split: str, columns: list[str] | None = None) -> Any:
    """Pools the cells in one table, so a row appears once for each cell that scored it."""
    paths = (folder / record["predictions"] for folder, record in cell_records(run, rung).items())
    return pa.concat_tables(pq.read_table(path, columns=columns, filters=[("split", "==", split)]) for path in paths)
