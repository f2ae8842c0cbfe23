"""Reads the data of a new run, pins its model and tokenises for it, once for all of the run's leases."""

import hashlib
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from intake.dataset import Dataset, load_dataset
from intake.splits import Split, make_splits, split_notes
from intake.writing import replacing
from rungway_core.config.settings import DEFAULT_MODEL, DEFAULT_REVISION, Experiment
from rungway_core.errors import ConfigError
from rungway_core.events import inform, warn
from rungway_core.runs.record import Size, Training
from rungway_core.runs.run import DATA_FOLDER, Run
from rungway_core.wording import short
from trainer.rungs.table import RUNGS
from trainer.spec import ROWS_FILE, SPLITS_FILE, Cell, ModelRef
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


def resolve_model(name: str) -> tuple[ModelRef, dict[str, Any]]:
    """Takes `NAME`, `NAME@REVISION` or an absolute folder. Also gives its config.json."""
    if Path(name).is_absolute():
        config = Path(name) / "config.json"
        if not config.is_file():
            raise ConfigError(f"model: {name} is not a model's folder, since it has no config.json.")
        model = ModelRef(name, f"sha256:{_hash_folder(Path(name))}")
    else:
        repository, _, revision = name.partition("@")
        config = _download_config(repository, revision or (DEFAULT_REVISION if repository == DEFAULT_MODEL else None))
        model = ModelRef(repository, config.parent.name)  # the cache keeps each commit in a folder of its name
    try:
        settings = json.loads(config.read_bytes())
    except ValueError:
        raise ConfigError(f"model: the config.json of {name} is not valid JSON.") from None
    if settings.get("is_encoder_decoder"):
        raise ConfigError(f"model: {name} is an encoder-decoder. Choose an encoder, such as {DEFAULT_MODEL}.")
    return model, settings


def _download_config(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HFValidationError

    try:
        return Path(hf_hub_download(repository, "config.json", revision=revision))
    except HFValidationError:
        raise ConfigError(f"model: {repository!r} is neither a folder nor a name on the Hugging Face Hub.") from None
    except OSError as error:
        raise ConfigError(
            f"model: {repository}{f'@{revision}' if revision else ''} was not found on the Hugging Face Hub "
            f"({type(error).__name__}). Check the name and the connection; a private or gated model needs HF_TOKEN."
        ) from None


def _hash_folder(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.iterdir() if path.is_file()):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def tokenise(model: ModelRef, texts: list[str], max_length: int) -> tuple[Tokens, Size]:
    from trainer.loading import load_outline, load_tokenizer, longest_input  # torch, which most commands never need

    try:
        outline = load_outline(model.name, model.hub_revision)
        tokenizer = load_tokenizer(model.name, model.hub_revision)
    except OSError as error:
        raise ConfigError(f"model: the tokenizer of {model.name} cannot be loaded: {error}") from None
    tokens, config = Tokens.of(tokenizer, texts, longest_input(outline, tokenizer, max_length)), outline.config
    layers, lengths = getattr(config, "num_hidden_layers", 12), tokens.lengths
    local = list(getattr(config, "layer_types", None) or []).count("sliding_attention")
    nearby = np.minimum(lengths, 2 * (getattr(config, "sliding_window", None) or 0))
    counts = {name: parameter.numel() for name, parameter in outline.named_parameters()}
    size = Size(
        parameters=sum(counts.values()),
        block_parameters=sum(count for name, count in counts.items() if any(map(str.isdigit, name.split(".")))),
        layers=layers,
        width=getattr(config, "hidden_size", 768),
        tokens=int(lengths.sum()),
        distinct_tokens=len(tokens.ids),
        longest=int(lengths.max()),
        attended_pairs=int((layers - local) * (lengths**2).sum() + local * (lengths * nearby).sum()),
    )
    return tokens, size
