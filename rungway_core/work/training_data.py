"""Reads the data of a new run, pins its model and tokenises for it, once for all of the run's leases."""

from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from intake.dataset import Dataset, load_dataset
from intake.split_notes import split_notes
from intake.splits import Split, make_splits
from intake.writing import replacing
from rungway_core.config.paths import AUTO
from rungway_core.config.settings import Experiment
from rungway_core.errors import ConfigError
from rungway_core.events import inform, warn
from rungway_core.runs.base_model import Encoder
from rungway_core.runs.earlier import earlier_run
from rungway_core.runs.record import Training, Trial
from rungway_core.runs.rows import UNKNOWN_FILE
from rungway_core.runs.run import DATA_FOLDER, Run
from rungway_core.wording import in_turn, short
from trainer.data import Text
from trainer.pairs import apart
from trainer.rungs.table import RUNGS
from trainer.spec import DENSE_FILE, ROWS_FILE, SPLITS_FILE, TOKENIZER_FOLDER, Cell, Pooling
from trainer.tokens import Tokens, tokens_file


def draft_training(run: Run, experiment: Experiment, other_lengths: Iterable[int] = ()) -> None:
    """`other_lengths` are the values of max_length that a sweep needs tokens for."""
    if experiment.metric == "micro_f1" and not experiment.data.multi_label:
        raise ConfigError("metric: micro_f1 is for multi-label data. With one label for each text, it is the accuracy.")
    dataset, earlier = load_dataset(experiment.data), earlier_run(run.project, experiment.data.extends)
    splits, texts = (
        make_splits(dataset, experiment.data, experiment.seeds, earlier),
        [row.input for row in dataset.rows],
    )
    model, size, pooling, notes = None, None, Pooling(), dataset.notes + split_notes(dataset, splits, earlier)
    run.before_saving.append(partial(_save_rows, run, dataset, splits))
    own_ways, trial = "", None
    if not all(RUNGS[rung].local for rung in experiment.rungs):
        name, trial = encoder_for(run, experiment, dataset, splits)
        encoder, length = Encoder(name, experiment.rungs), experiment.recipe.max_length
        model, pooling, own_ways = encoder.model, encoder.own.pooling, encoder.own.describe()
        tokens = encoder.tokenise(texts, pooling, length)
        size = encoder.size(tokens)
        if cut := int((tokens.lengths >= tokens.max_length).sum()):
            its_own = tokens.max_length == encoder.own.max_length != length
            why = " The model was made for that length; set recipe.max_length to choose another." * its_own
            notes.append(f"{cut:,} texts reach the limit of {tokens.max_length:,} tokens and are cut there.{why}")
        run.before_saving.append(partial(_save_inputs, run, encoder, texts, {length: tokens}, other_lengths))
    in_all_cells = len(splits) * len(texts)
    training = Training(
        experiment=experiment,
        data_sha256=dataset.sha256(),
        rows=len(texts),
        characters=sum(len(row.text) + len(row.pair or "") for row in dataset.rows),
        labels=dataset.labels,
        text_column=dataset.inputs.text_columns[0],
        inputs=dataset.inputs,
        cells=[Cell(split.name, split.seed, split.fold, split.group) for split in splits],
        model=model,
        train_share=sum(len(split.train) for split in splits) / in_all_cells,
        scored_share=sum(len(split.validation) + len(split.test) for split in splits) / in_all_cells,
        size=size,
        pooling=pooling,
        notes=notes,
        trial=trial,
        own_validation=splits[0].validation == dataset.positions("validation"),
    )
    run.define(training=training)
    _describe(training, splits[0], own_ways)


def encoder_for(run: Run, experiment: Experiment, dataset: Dataset, splits: list[Split]) -> tuple[str, Trial | None]:
    """The one that is named, or else the winner of a trial. The test rows of the model that is kept play no part."""
    if isinstance(experiment.model, str) and experiment.model != AUTO:
        return experiment.model, None
    from rungway_core.shipping.serving import is_cpu_only
    from rungway_core.shipping.trial import choose_encoder  # scikit-learn, which a command's run never needs

    train, passes = splits[0].train, 0.0
    if all(entry["provider"] == "local" for entry in run.config.compute) and is_cpu_only():
        epochs = experiment.recipe.fitted(len(train), None).epochs
        trained = sum(RUNGS[rung].passes for rung in experiment.rungs) * len(train) / len(dataset.rows)
        passes = 1 + len(splits) * epochs * trained
    trial = choose_encoder(run, dataset, [*train, *splits[0].validation], passes)
    return trial.winner.address, trial


def _describe(training: Training, first: Split, own_ways: str) -> None:
    cells = f", in the first of {len(training.cells)} cells" if len(training.cells) > 1 else ""
    data, inputs = training.experiment.data, training.inputs
    kind = "labels, any number for each text" if data.multi_label else "classes"
    inform(f"Data   {in_turn(list(map(short, data.files)))}: {len(training.labels):,} {kind}")
    if inputs and inputs.columns[1:]:
        inform(f"Text   {inputs}")
    inform(f"Rows   {len(first.train):,} train, {len(first.validation):,} validation, {len(first.test):,} test{cells}")
    if training.model:
        inform(f"Model  {short(training.model.name)} at {training.model.revision.removeprefix('sha256:')[:12]}")
    if own_ways:
        inform(f"       with its own settings: {own_ways}")
    for message in training.notes:
        warn(message)


def _save_rows(run: Run, dataset: Dataset, splits: list[Split]) -> None:
    if run.exists:  # a sweep that goes on keeps the splits that its finished trials had
        return
    rows, names = dataset.rows, ["text", "label", "group", "origin", *["pair"] * run.training.paired]
    columns = {name: [getattr(row, name) for row in rows] for name in names}
    tables = {
        ROWS_FILE: pa.table({"row": range(len(rows)), **columns}),
        SPLITS_FILE: pa.table({split.name: _roles(split, len(rows)) for split in splits}),
    }
    if dataset.unknown:
        unknown = [row._asdict() | {"side": side} for side, own in dataset.unknown.items() for row in own]
        tables[UNKNOWN_FILE] = pa.Table.from_pylist(unknown)
    for name, table in tables.items():
        with replacing(run.path / DATA_FOLDER / name) as scratch:
            pq.write_table(table, scratch)


def _save_inputs(run: Run, encoder: Encoder, texts: list[Text], made: dict[int, Tokens], others: Iterable[int]) -> None:
    """A sweep that goes on keeps its tokens, and the pooling and prompt that its finished trials had."""
    folder = run.path / DATA_FOLDER
    embeds_halves = run.training.paired and any(RUNGS[rung].only_embeds for rung in run.training.experiment.rungs)
    for length, halves in product({*made, *others}, {False, embeds_halves}):
        if not (run.exists and (folder / tokens_file(length, halves)).exists()):
            ready, own = (None, apart(texts)) if halves else (made.get(length), texts)
            with replacing(folder / tokens_file(length, halves)) as scratch:
                (ready or encoder.tokenise(own, run.training.pooling, length)).save(scratch)
    if run.exists:
        return
    if encoder.own.dense:
        from safetensors.torch import save_file

        with replacing(folder / DENSE_FILE) as scratch:
            save_file(encoder.own.dense, scratch)
    if any(RUNGS[rung].tunes_encoder for rung in run.training.experiment.rungs):
        encoder.tokenizer.save_pretrained(folder / TOKENIZER_FOLDER)


def _roles(split: Split, rows: int) -> Any:
    roles = np.full(rows, "unused", dtype=object)
    roles[split.train], roles[split.validation], roles[split.test] = "train", "validation", "test"
    return roles
