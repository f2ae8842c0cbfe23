"""Reads the data and resolves the model of a new run, and stores both for all of its leases."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from intake.dataset import Dataset, load_dataset
from intake.splits import Split, make_splits, split_notes
from intake.writing import replacing
from leasing.folders import RunFolder
from tasks.models import resolve_model
from tasks.runs import RunRecord, Training, new_record, save_run
from tasks.settings import Experiment
from trainer.spec import ROWS_FILE, SPLITS_FILE, Cell

DATA_FOLDER = "data"


@dataclass(frozen=True)
class Draft:
    """A checked run of which nothing has been written yet."""

    training: Training
    dataset: Dataset
    splits: list[Split]

    def create(self, folder: RunFolder, overrides: dict[str, Any]) -> RunRecord:
        rows = self.dataset.rows
        columns = {name: [getattr(row, name) for row in rows] for name in ("text", "label", "group", "origin")}
        tables = {
            ROWS_FILE: pa.table({"row": range(len(rows)), **columns}),
            SPLITS_FILE: pa.table({split.name: _roles(split, len(rows)) for split in self.splits}),
        }
        for name, table in tables.items():
            with replacing(folder.path / DATA_FOLDER / name) as scratch:
                pq.write_table(table, scratch)
        record = new_record(folder, overrides, training=self.training)
        save_run(folder, record)
        return record


def draft_run(experiment: Experiment) -> Draft:
    dataset = load_dataset(experiment.data)
    splits = make_splits(dataset, experiment.data, experiment.seeds)
    model, parameters = (None, 0) if experiment.rungs == ["classical-floor"] else resolve_model(experiment.model)
    training = Training(
        experiment=experiment,
        data_sha256=dataset.sha256(),
        rows=len(dataset.rows),
        characters=sum(len(row.text) for row in dataset.rows),
        labels=dataset.labels,
        text_column=dataset.text_column,
        cells=[Cell(split.name, split.seed, split.fold, split.group) for split in splits],
        model=model,
        model_parameters=parameters,
        notes=dataset.notes + split_notes(dataset, splits),
    )
    return Draft(training, dataset, splits)


def _roles(split: Split, rows: int) -> Any:
    roles = np.full(rows, "unused", dtype=object)
    roles[split.train], roles[split.validation], roles[split.test] = "train", "validation", "test"
    return roles
