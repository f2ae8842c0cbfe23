"""Reads the data of a new run, pins its model and tokenises for it, once for all of the run's leases.

It writes the run's `data/` folder:

- `rows.parquet` has row, text, label, group, origin (the file and line), family (of near copies) and cluster. It has
  pair, only_trains and teacher where the data has those. The texts are in the run's normal form.
- `splits.parquet` has a column for each cell, which says train, validation, test or unused.
- `unknown.parquet` has the rows with the unknown label, and the side of each.
- `unlabelled.parquet` has a random sample of the texts without a label.
- `teachers-labels.parquet` has the teacher's answers for the rows that may score.
- `tokens-N.safetensors` has the token ids for a max_length of N, and `known-N.safetensors` any vectors made earlier.
- `tokenizer/` and `dense.safetensors` are the base model's tokenizer and Dense layers.
"""

from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rungway.data.dataset import Dataset, load_dataset
from rungway.data.errors import DataError
from rungway.data.split_notes import split_notes
from rungway.data.splits import Split, make_splits
from rungway.errors import ConfigError
from rungway.events import inform, warn
from rungway.files import replacing
from rungway.jobs.run import DATA_FOLDER, Run
from rungway.ladder.earlier import earlier_run, stored_splits
from rungway.ladder.record import Training, training_if_any, training_of
from rungway.ladder.reuse import vectors_at_hand
from rungway.ladder.rows import TEACHERS_FILE, UNKNOWN_FILE, UNLABELLED_FILE, stored_rows
from rungway.ledger.books import Books
from rungway.models.base_model import BaseEncoder
from rungway.models.encoder_facts import Trial
from rungway.models.fit_memory import check_memory
from rungway.models.long_texts import asked_windowing
from rungway.models.predictions import RANKING_METRICS
from rungway.models.window_counts import notes_on_windows
from rungway.settings.experiment import Experiment
from rungway.settings.loading import Config
from rungway.settings.paths import AUTO
from rungway.spelling import option
from rungway.trainer.known_vectors import KnownVectors, VectorsByText, known_file
from rungway.trainer.model_folders import find_folder
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model_spec import ModelRef
from rungway.trainer.runtime.pairs import apart, single_texts
from rungway.trainer.spec import DENSE_FILE, ROWS_FILE, SPLITS_FILE, TOKENIZER_FOLDER
from rungway.trainer.tokens import Tokens, tokens_file
from rungway.wording import METRIC_NAMES, counted, in_turn, short


class ChosenBase(NamedTuple):
    address: str
    trial: Trial | None
    vectors: VectorsByText
    """What it gave the texts of the trial."""


def check_ranking(experiment: Experiment, dataset: Dataset, splits: list[Split]) -> None:
    """Refuses a metric that the rows which would be scored do not define."""
    if experiment.metric == "kappa" and dataset.scale and not dataset.scale.is_whole:
        raise DataError(f"{dataset.source}: kappa is for whole grades, and these scores are none. Use spearman.")
    if experiment.metric not in RANKING_METRICS or dataset.multi_label:
        return
    for side in ("validation", "test"):
        cells = splits if splits[0].is_whole else splits[:1]
        labels = {dataset.rows[row].label for split in cells for row in getattr(split, side)}
        if len(labels) == 1:
            rows = "held-out" if splits[0].is_whole else side
            raise DataError(
                f"{METRIC_NAMES[experiment.metric]} needs two classes, and every {rows} row has the label "
                f"{labels.pop()!r}. Add rows of another class, or choose another {option('--metric')}."
            )


def draft_training(
    run: Run, experiment: Experiment, other_lengths: Iterable[int] = (), *, keeps_a_model: bool = True
) -> None:
    """`other_lengths` are the values of max_length that a sweep needs tokens for."""
    experiment.check_metric()
    dataset = load_dataset(experiment.data)
    earlier = earlier_run(run.project, experiment.data.extends)
    splits = make_splits(dataset, experiment.data, experiment.seeds, earlier)
    check_ranking(experiment, dataset, splits)
    check_memory(dataset, experiment.rungs, experiment.recipe)
    if not keeps_a_model:
        splits = [split for split in splits if not split.is_whole]
    run.before_saving.append(partial(_save_rows, run, dataset, splits))
    in_all_cells = len(splits) * len(dataset.rows)
    training = Training(
        experiment=experiment,
        data_sha256=dataset.sha256(),
        rows=len(dataset.rows),
        characters=sum(len(row.text) + len(row.pair or "") for row in dataset.rows),
        labels=dataset.labels,
        scale=dataset.scale_without(splits[0].test),
        windowing=asked_windowing(experiment.long_texts, dataset, run.config.positive),
        text_column=dataset.inputs.text_columns[0],
        inputs=dataset.inputs,
        cells=[split.cell for split in splits],
        model=None,
        train_share=sum(len(split.train) for split in splits) / in_all_cells,
        scored_share=sum(len(split.validation) + len(split.test) for split in splits) / in_all_cells,
        size=None,
        notes=dataset.notes + split_notes(dataset, experiment.data, splits, earlier),
        own_validation=bool(dataset.validation) and splits[0].validation == dataset.positions("validation"),
        own_test=bool(dataset.test),
        has_validation=any(split.validation for split in splits),
        unlabelled_rows=dataset.overlay.unlabelled_rows,
        picked_rows=dataset.picked_rows,
        teacher=dataset.teacher,
        config_file=str(run.config_file.resolve()) if run.config_file else None,
    )
    run.define(training=training)
    encoder_settings = ""
    if _needs_encoder(experiment.rungs):
        encoder_settings = _pin_encoder(run, dataset, splits, other_lengths)
    _describe(training_of(run), splits[0], encoder_settings)


def draft_more_rungs(run: Run, rungs: list[str]) -> None:
    """The new rungs get the run's own rows and splits. A run that has no encoder yet gets the configured one."""
    stored = training_of(run)
    experiment = run.config.experiment(rungs=[*stored.experiment.rungs, *rungs])
    run.define(training=stored.model_copy(update={"experiment": experiment}))
    if not _needs_encoder(rungs):
        return
    try:
        dataset, splits = stored_rows(run.path, stored).dataset, stored_splits(run)
    except (OSError, ValueError) as error:
        raise ConfigError(f"The rows of run {run.run_id} cannot be read, so it takes no rung ({error}).") from None
    check_memory(dataset, rungs, experiment.recipe)
    if stored.model is None:
        encoder_settings = _pin_encoder(run, dataset, splits, ())
        _describe(training_of(run), splits[0], encoder_settings)
        return
    encoder = BaseEncoder(_address_today(run, stored.model), experiment.rungs)
    texts = [row.input for row in dataset.rows]
    run.before_saving.append(partial(_save_inputs, run, encoder, texts, {}, [experiment.recipe.max_length]))


def _needs_encoder(rungs: list[str]) -> bool:
    return any(RUNGS[rung].has_encoder for rung in rungs)


def _pin_encoder(run: Run, dataset: Dataset, splits: list[Split], other_lengths: Iterable[int]) -> str:
    """Adds the encoder to the run's training, and describes the settings that it brings with it."""
    training = training_of(run)
    experiment = training.experiment
    address, trial, from_the_trial = choose_base(run.config, experiment, dataset, splits, run.books)
    encoder = BaseEncoder(address, experiment.rungs)
    texts = [row.input for row in dataset.rows]
    length = experiment.recipe.max_length
    tokens = encoder.tokenise(texts, encoder.own.pooling, length, training.windowing.combine)
    run.before_saving.append(partial(_save_inputs, run, encoder, texts, {length: tokens}, other_lengths))
    pinned = {
        "model": encoder.model,
        "size": encoder.size(tokens),
        "pooling": encoder.own.pooling,
        "trial": trial,
        "notes": [*training.notes, *notes_on_windows(tokens, training.windowing.combine)],
    }
    run.define(training=training.model_copy(update=pinned))
    _pass_on_known_vectors(run, texts, tokens, from_the_trial)
    return encoder.own.describe()


def _pass_on_known_vectors(run: Run, texts: list[Text], tokens: Tokens, from_the_trial: VectorsByText) -> None:
    """A rented GPU gets only the trial's, since it embeds a whole dataset sooner than its vectors are uploaded."""
    from_earlier = vectors_at_hand(run, texts) if _trains_here(run.config) else {}
    long_texts = set(single_texts([texts[row] for row in tokens.long_rows]))  # their windows are embedded anew
    vectors = {text: vector for text, vector in {**from_earlier, **from_the_trial}.items() if text not in long_texts}
    known = KnownVectors.among(texts, vectors)
    if known is None:
        return
    training = training_of(run)
    lengths = np.array(list(map(len, single_texts(texts))))
    run.define(training=training.model_copy(update={"known_share": float(lengths[known.places].sum() / lengths.sum())}))

    def save() -> None:
        with replacing(run.path / DATA_FOLDER / known_file(training.experiment.recipe.max_length)) as scratch:
            known.save(scratch)

    run.before_saving.append(save)


def _trains_here(config: Config) -> bool:
    return all(entry["provider"] == "local" for entry in config.compute)


def choose_base(
    config: Config, experiment: Experiment, dataset: Dataset, splits: list[Split], books: Books | None = None
) -> ChosenBase:
    """Gives the encoder that is named, or else the winner of a trial, in which the first cell's test rows have no say.

    A project, whose `books` are given, remembers its trials.

    A plan needs to know the encoder, so the trial comes before the plan and before the user is asked to spend.
    """
    if isinstance(experiment.model, str) and experiment.model != AUTO:
        return ChosenBase(experiment.model, None, {})
    from rungway.models.serving import is_cpu_only
    from rungway.models.trial import choose_encoder  # scikit-learn, which a command's run never needs

    first = splits[0]
    cpu_passes = 0.0
    if _trains_here(config) and is_cpu_only():
        epochs = experiment.recipe.fitted(len(first.train), None).epochs
        passes_an_epoch = sum(RUNGS[rung].passes for rung in experiment.rungs) * len(first.train) / len(dataset.rows)
        cpu_passes = 1 + len(splits) * epochs * passes_an_epoch
    private_folder = books.private() if books else None
    outcome = choose_encoder(config, dataset, [*first.train, *first.validation], cpu_passes, private_folder)
    return ChosenBase(outcome.trial.winner.address, outcome.trial, outcome.winners_vectors)


def _address_today(run: Run, model: ModelRef) -> str:
    if not model.is_folder:
        return model.address
    folder, unchanged = find_folder(model, near=run.path)
    if not unchanged:
        raise ConfigError(f"The base model {folder} has changed since the run began. Restore it, or start a new run.")
    return str(folder)


def _describe(training: Training, first: Split, encoder_settings: str) -> None:
    cells = f", in the first of {len(training.cells)} cells" if len(training.cells) > 1 else ""
    data, inputs = training.experiment.data, training.inputs
    kind = f"{len(training.labels):,} {'labels, any number for each text' if data.multi_label else 'classes'}"
    if training.scale:
        kind = f"scores from {training.scale.lowest:g} to {training.scale.highest:g}"
    inform(f"Data   {in_turn(list(map(short, data.files)))}: {kind}")
    if inputs and len(inputs.columns) > 1:
        inform(f"Text   {inputs}")
    if first.is_whole:
        test = f" and {len(first.test):,} to test on" if first.test else ""
        others = counted(len(training.cells) - 1, "more cell")
        inform(f"Rows   {len(first.train):,} to train on{test}, with {others} to hold some out")
    else:
        inform(
            f"Rows   {len(first.train):,} train, {len(first.validation):,} validation, {len(first.test):,} test{cells}"
        )
    picked, unlabelled = training.picked_rows, training.unlabelled_rows
    if picked or unlabelled:
        inform(f"       {picked:,} only train, and {unlabelled:,} more have no label")
    if training.teacher and training.teacher.rows:
        inform(f"       {training.teacher.rows:,} are model-labelled, by {training.teacher.name}")
    if training.model:
        inform(f"Model  {short(training.model.name)} at {training.model.revision.removeprefix('sha256:')[:12]}")
    if encoder_settings:
        inform(f"       with its own settings: {encoder_settings}")
    for message in training.notes:
        warn(message)


def _stored_training(run: Run) -> Training | None:
    """A run that has bought its labels exists before it has any."""
    return training_if_any(Run(run.project, run.run_id, run.books).load()) if run.exists else None


def _save_rows(run: Run, dataset: Dataset, splits: list[Split]) -> None:
    if _stored_training(run):  # a sweep that goes on keeps the splits that its finished trials had
        return
    rows = dataset.rows
    names = ["text", "label", "group", "origin"]
    if training_of(run).paired:
        names.append("pair")
    if dataset.picked_rows:
        names.append("only_trains")
    if dataset.teacher:
        names.append("teacher")
    columns = {name: [getattr(row, name) for row in rows] for name in names}
    tables = {
        ROWS_FILE: pa.table(
            {"row": range(len(rows)), **columns, "family": dataset.families, "cluster": dataset.clusters}
        ),
        SPLITS_FILE: pa.table({split.name: _roles(split, len(rows)) for split in splits}),
    }
    if dataset.unknown:
        unknown = [row._asdict() | {"side": side} for side, of_side in dataset.unknown.items() for row in of_side]
        tables[UNKNOWN_FILE] = pa.Table.from_pylist(unknown)
    if dataset.overlay.sample:
        tables[UNLABELLED_FILE] = pa.Table.from_pylist([row._asdict() for row in dataset.overlay.sample])
    if answers := dataset.teachers_labels:
        tables[TEACHERS_FILE] = pa.table({"row": list(answers), "label": list(answers.values())})
    for name, table in tables.items():
        with replacing(run.path / DATA_FOLDER / name) as scratch:
            pq.write_table(table, scratch)


def _save_inputs(
    run: Run, encoder: BaseEncoder, texts: list[Text], tokens_by_length: dict[int, Tokens], other_lengths: Iterable[int]
) -> None:
    """A run that had its encoder already keeps the tokens, pooling and prompt that its finished work had."""
    folder = run.path / DATA_FOLDER
    training = training_of(run)
    rungs = [RUNGS[name] for name in training.experiment.rungs]
    stored = _stored_training(run)
    had_encoder = stored is not None and stored.model is not None
    embeds_halves = training.paired and any(rung.only_embeds for rung in rungs)
    for length, halves in product({*tokens_by_length, *other_lengths}, {False, embeds_halves}):
        path = folder / tokens_file(length, halves)
        if had_encoder and path.exists():
            continue
        if halves:
            tokens = encoder.tokenise(apart(texts), training.pooling, length, training.windowing.combine)
        elif length in tokens_by_length:
            tokens = tokens_by_length[length]
        else:
            tokens = encoder.tokenise(texts, training.pooling, length, training.windowing.combine)
        with replacing(path) as scratch:
            tokens.save(scratch)
    if encoder.own.dense and not had_encoder:
        from safetensors.torch import save_file

        with replacing(folder / DENSE_FILE) as scratch:
            save_file(encoder.own.dense, scratch)
    tunes_encoder = any(rung.tunes_encoder for rung in rungs)
    if tunes_encoder and not (had_encoder and (folder / TOKENIZER_FOLDER).exists()):
        encoder.tokenizer.save_pretrained(folder / TOKENIZER_FOLDER)


def _roles(split: Split, rows: int) -> Any:
    roles = np.full(rows, "unused", dtype=object)
    roles[split.train] = "train"
    roles[split.validation] = "validation"
    roles[split.test] = "test"
    return roles
