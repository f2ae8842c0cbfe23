"""The rows that a run has stored, and which of them a saved model has seen."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from rungway.data.dataset import Dataset
from rungway.data.rows import Row
from rungway.data.sheets.overlay import Overlay
from rungway.jobs.run import DATA_FOLDER, RUN_FILE
from rungway.ladder.record import Training, training_in
from rungway.models.rows import ModelRows, SplitRows, cells_to_ship_by
from rungway.trainer.data import load_cell_rows
from rungway.trainer.runtime.inputs import Inputs
from rungway.trainer.runtime.model_spec import SHIP
from rungway.trainer.spec import ROWS_FILE

UNKNOWN_FILE = "unknown.parquet"
UNLABELLED_FILE = "unlabelled.parquet"
TEACHERS_FILE = "teachers-labels.parquet"


def stored_rows(home: Path, training: Training) -> SplitRows:
    """Gives a run's rows, all as the dataset's `train`, with their sides in the cell that its models come from."""
    folder = home / DATA_FOLDER
    unknown_label = training.experiment.data.unknown_label
    dataset = Dataset(home.name, _read(folder / ROWS_FILE), [], Inputs((training.text_column,)), [])
    if unknown_label:
        sides = ("train", "validation", "test")
        dataset.unknown = {side: _read(folder / UNKNOWN_FILE, ("side", "==", side)) for side in sides}
    if (folder / UNLABELLED_FILE).exists():
        dataset.overlay = Overlay(training.unlabelled_rows, _read(folder / UNLABELLED_FILE))
    if "family" in pq.read_schema(folder / ROWS_FILE).names:
        dataset.families = pq.read_table(folder / ROWS_FILE, columns=["family"])["family"].to_numpy()
    cell, *others = (load_cell_rows(folder, cell) for cell in cells_to_ship_by(training.cells))
    return SplitRows(dataset, training.task, cell, training.own_validation, unknown_label, training.own_test, others)


def stored_columns(home: Path, *names: str) -> dict[str, Any]:
    """Gives arrays for those of the columns that the run has. It has none if its rows are lost."""
    path = home / DATA_FOLDER / ROWS_FILE
    try:
        table = pq.read_table(path, columns=[name for name in names if name in pq.read_schema(path).names])
    except (OSError, ValueError):
        return {}
    return {name: table[name].to_numpy() for name in table.column_names}


def stored_teachers_labels(home: Path) -> dict[int, Any]:
    """Gives what `Dataset.teachers_labels` did, or none if the run's rows are lost."""
    try:
        table = pq.read_table(home / DATA_FOLDER / TEACHERS_FILE).to_pydict()
    except (OSError, ValueError):
        return {}
    return dict(zip(table["row"], table["label"], strict=True))


def rows_of_model(folder: Path) -> ModelRows | None:
    """Gives None for a model that is no longer in its run, or whose run has lost its rows."""
    folder = folder.resolve()
    home = next((parent for parent in folder.parents[:3] if (parent / RUN_FILE).exists()), None)
    if home is None:
        return None
    with suppress(OSError, ValueError, KeyError):
        training = training_in(home)
        if training:
            return stored_rows(home, training).of_a_model(is_shipped=folder.is_relative_to(home / SHIP))
    return None


def _read(path: Path, *filters: tuple[str, str, str]) -> list[Row]:
    table = pq.read_table(path, filters=list(filters) or None).to_pydict()
    labels = [tuple(label) if isinstance(label, list) else label for label in table["label"]]
    pairs = table.get("pair", [None] * len(labels))
    are_picked = table.get("only_trains", [False] * len(labels))
    teachers = table.get("teacher", [""] * len(labels))
    return list(map(Row, table["text"], labels, table["group"], table["origin"], pairs, are_picked, teachers))
