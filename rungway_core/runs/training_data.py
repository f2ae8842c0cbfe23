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
from rungway_core.config.settings import Experiment
from rungway_core.runs.base_model import resolve_model
from rungway_core.runs.run import RunRecord, Training, new_record, save_run
from rungway_core.runs.tokenising import tokenise
from trainer.spec import ROWS_FILE, SPLITS_FILE, Cell
from trainer.tokens import Tokens, tokens_file

DATA_FOLDER = "data"


@dataclass(frozen=True)
class Draft:
    """A checked run of which nothing has been written yet."""

    training: Training
    dataset: Dataset
    splits: list[Split]
    tokens: Tokens | None

    def create(self, folder: RunFolder, overrides: dict[str, Any], **what: Any) -> RunRecord:
        rows = self.dataset.rows
        columns = {name: [getattr(row, name) for row in rows] for name in ("text", "label", "group", "origin")}
        tables = {
            ROWS_FILE: pa.table({"row": range(len(rows)), **columns}),
            SPLITS_FILE: pa.table({split.name: _roles(split, len(rows)) for split in self.splits}),
        }
        for name, table in tables.items():
            with replacing(folder.path / DATA_FOLDER / name) as scratch:
                pq.write_table(table, scratch)
        if self.tokens:
            save_tokens(folder, self.tokens, self.training.experiment.recipe.max_length)
        record = new_record(folder, overrides, training=self.training, **what)
        save_run(folder, record)
        return record


def draft_run(experiment: Experiment) -> Draft:
    dataset = load_dataset(experiment.data)
    splits = make_splits(dataset, experiment.data, experiment.seeds)
    model, tokens, size, notes = None, None, None, dataset.notes + split_notes(dataset, splits)
    if experiment.rungs != ["classical-floor"]:
        model, _ = resolve_model(experiment.model)
        tokens, size = tokenise(model, [row.text for row in dataset.rows], experiment.recipe.max_length)
        if cut := int((tokens.lengths >= tokens.max_length).sum()):
            notes.append(f"{cut:,} texts reach the limit of {tokens.max_length:,} tokens and are cut there.")
    in_all_cells = len(splits) * len(dataset.rows)
    training = Training(
        experiment=experiment,
        data_sha256=dataset.sha256(),
        rows=len(dataset.rows),
        characters=sum(len(row.text) for row in dataset.rows),
        labels=dataset.labels,
        text_column=dataset.text_column,
        cells=[Cell(split.name, split.seed, split.fold, split.group) for split in splits],
        model=model,
        train_share=sum(len(split.train) for split in splits) / in_all_cells,
        scored_share=sum(len(split.validation) + len(split.test) for split in splits) / in_all_cells,
        size=size,
        notes=notes,
    )
    return Draft(training, dataset, splits, tokens)


def save_tokens(folder: RunFolder, tokens: Tokens, max_length: int) -> None:
    with replacing(folder.path / DATA_FOLDER / tokens_file(max_length)) as scratch:
        tokens.save(scratch)


def _roles(split: Split, rows: int) -> Any:
    roles = np.full(rows, "unused", dtype=object)
    roles[split.train], roles[split.validation], roles[split.test] = "train", "validation", "test"
    return roles
