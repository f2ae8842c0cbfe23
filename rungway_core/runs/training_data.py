"""Reads the data and resolves the model of a new run, and stores both for all of its leases."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from intake.dataset import Dataset, load_dataset
from intake.splits import Split, make_splits, split_notes
from intake.writing import replacing
from rungway_core.config.settings import Experiment
from rungway_core.events import inform, warn
from rungway_core.runs.base_model import resolve_model, tokenise
from rungway_core.runs.record import Training
from rungway_core.runs.run import DATA_FOLDER, Run
from rungway_core.wording import short
from trainer.rungs.table import RUNGS
from trainer.spec import ROWS_FILE, SPLITS_FILE, Cell
from trainer.tokens import Tokens, tokens_file


def draft_training(run: Run, experiment: Experiment, other_lengths: Iterable[int] = ()) -> None:
    """`other_lengths` are the values of max_length that a sweep needs tokens for."""
    dataset = load_dataset(experiment.data)
    splits, texts = make_splits(dataset, experiment.data, experiment.seeds), [row.text for row in dataset.rows]
    model, size, notes = None, None, dataset.notes + split_notes(dataset, splits)
    run.before_saving.append(partial(_save_rows, run, dataset, splits))
    if not all(RUNGS[rung].local for rung in experiment.rungs):
        model, _ = resolve_model(experiment.model)
        tokens, size = tokenise(model, texts, length := experiment.recipe.max_length)
        if cut := int((tokens.lengths >= tokens.max_length).sum()):
            notes.append(f"{cut:,} texts reach the limit of {tokens.max_length:,} tokens and are cut there.")
        others = {other: tokenise(model, texts, other)[0] for other in set(other_lengths) - {length}}
        run.before_saving.append(partial(_save_tokens, run, {length: tokens, **others}))
    in_all_cells = len(splits) * len(texts)
    training = Training(
        experiment=experiment,
        data_sha256=dataset.sha256(),
        rows=len(texts),
        characters=sum(map(len, texts)),
        labels=dataset.labels,
        text_column=dataset.text_column,
        cells=[Cell(split.name, split.seed, split.fold, split.group) for split in splits],
        model=model,
        train_share=sum(len(split.train) for split in splits) / in_all_cells,
        scored_share=sum(len(split.validation) + len(split.test) for split in splits) / in_all_cells,
        size=size,
        notes=notes,
    )
    run.define(training=training)
    _describe(training, splits[0])


def _describe(training: Training, first: Split) -> None:
    cells = f", in the first of {len(training.cells)} cells" if len(training.cells) > 1 else ""
    files = " and ".join(
        short(path) for path in (training.experiment.data.train, training.experiment.data.test) if path
    )
    inform(f"Data   {files}: {len(training.labels):,} classes")
    inform(f"Rows   {len(first.train):,} train, {len(first.validation):,} validation, {len(first.test):,} test{cells}")
    if training.model:
        inform(f"Model  {short(training.model.name)} at {training.model.revision.removeprefix('sha256:')[:12]}")
    for message in training.notes:
        warn(message)


def _save_rows(run: Run, dataset: Dataset, splits: list[Split]) -> None:
    if run.exists:  # a sweep that goes on keeps the splits that its finished trials had
        return
    rows = dataset.rows
    columns = {name: [getattr(row, name) for row in rows] for name in ("text", "label", "group", "origin")}
    tables = {
        ROWS_FILE: pa.table({"row": range(len(rows)), **columns}),
        SPLITS_FILE: pa.table({split.name: _roles(split, len(rows)) for split in splits}),
    }
    for name, table in tables.items():
        with replacing(run.path / DATA_FOLDER / name) as scratch:
            pq.write_table(table, scratch)


def _save_tokens(run: Run, by_length: dict[int, Tokens]) -> None:
    for length, tokens in by_length.items():
        if not (run.exists and (run.path / DATA_FOLDER / tokens_file(length)).exists()):
            with replacing(run.path / DATA_FOLDER / tokens_file(length)) as scratch:
                tokens.save(scratch)


def _roles(split: Split, rows: int) -> Any:
    roles = np.full(rows, "unused", dtype=object)
    roles[split.train], roles[split.validation], roles[split.test] = "train", "validation", "test"
    return roles
