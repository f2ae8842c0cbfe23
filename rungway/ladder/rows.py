"""The rows that a run has stored, and which of them a saved model has seen."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from rungway.data.dataset import Dataset, text_key
from rungway.data.inputs import Inputs
from rungway.data.rows import Row
from rungway.jobs.record import RunRecord
from rungway.jobs.run import DATA_FOLDER, RUN_FILE
from rungway.ladder.record import Training
from rungway.trainer.data import CellRows, load_cell_rows
from rungway.trainer.spec import ROWS_FILE, SHIP

UNKNOWN_FILE = "unknown.parquet"


@dataclass(frozen=True)
class ModelRows:
    seen: list[Row]
    unseen: list[Row]


def stored_rows(home: Path, training: Training) -> tuple[Dataset, CellRows]:
    """Gives a run's rows, all as `train`; and their sides in the cell that its models come from."""
    folder = home / DATA_FOLDER
    dataset = Dataset(home.name, _read(folder / ROWS_FILE), [], Inputs((training.text_column,)), [])
    if training.experiment.data.unknown_label:
        sides = ("train", "validation", "test")
        dataset.unknown = {side: _read(folder / UNKNOWN_FILE, ("side", "==", side)) for side in sides}
    return dataset, load_cell_rows(folder, training.cells[0])


def rows_of_model(folder: Path) -> ModelRows | None:
    """Gives None for a model that is no longer in its run, or whose run has lost its rows."""
    folder = folder.resolve()
    home = next((each for each in folder.parents[:3] if (each / RUN_FILE).exists()), None)
    with suppress(OSError, ValueError, KeyError):
        if home and (training := RunRecord.model_validate_json((home / RUN_FILE).read_bytes()).training):
            (dataset, cell), shipped = stored_rows(home, training), folder.is_relative_to(home / SHIP)
            sides = (np.r_[cell.train, cell.validation], cell.test) if shipped else (cell.train, cell.scored)
            seen, unseen = ([dataset.rows[row] for row in side] for side in sides)
            return ModelRows(seen + unknown_for_choosing(dataset) * shipped, unseen + dataset.unknown.get("test", []))
    return None


def unknown_for_choosing(dataset: Dataset) -> list[Row]:
    return [row for side in ("train", "validation") for row in dataset.unknown.get(side, [])]


def fingerprints(rows: Iterable[Row]) -> Any:
    """A number for each row, which is equal for texts that differ only in case and spacing."""
    digests = (hashlib.sha256(text_key(row.text, row.pair).encode()).digest()[:8] for row in rows)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def _read(path: Path, *filters: tuple[str, str, str]) -> list[Row]:
    table = pq.read_table(path, filters=list(filters) or None).to_pydict()
    labels = [label if isinstance(label, str) else tuple(label) for label in table["label"]]
    columns = table["text"], labels, table["group"], table["origin"], table.get("pair", [None] * len(labels))
    return list(map(Row, *columns))
