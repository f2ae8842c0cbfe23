"""The part of a job that needs no GPU: the probe's fits, the scores and the model card. It can be run again."""

import json
from collections.abc import Callable, Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from .artifacts import probabilities_in, write_cell, write_json
from .card import write_rung_card
from .corpus import Corpus, load_corpus
from .data import load_cell_rows
from .model_format import read_spec
from .probing import Embeddings, Probe
from .spec import EMBEDDINGS_FILE, METRICS_FILE, RECORD_FILE, TrainSpec, cell_folder, predictions_file


def score_cells(spec: TrainSpec, inputs: Path, outputs: Path, go_on: Callable[[], bool] = lambda: True) -> None:
    """Does what it can for each of the spec's cells, with what has been downloaded so far."""
    corpus = load_corpus(inputs, spec)
    probe = None
    if (outputs / EMBEDDINGS_FILE).exists():
        probe = Probe(Embeddings.load(outputs / EMBEDDINGS_FILE), corpus, spec.recipe, outputs)
    for cell in spec.cells:
        if not go_on():
            return
        folder = cell_folder(outputs, cell.name)
        if probe and not (folder / RECORD_FILE).exists():
            rows = load_cell_rows(inputs, cell)
            write_cell(inputs, outputs, spec, corpus, rows, probe.train(rows))
        if (folder / RECORD_FILE).exists():
            model_folder = outputs / "model" if cell.name == spec.model_cell else None
            _score_cell(folder, corpus, model_folder)


def _score_cell(folder: Path, corpus: Corpus, model_folder: Path | None) -> None:
    """The metrics are written last, because they mark the cell as scored."""
    epochs = [_scores_by_split(path, corpus) for path in _predictions_of_each_epoch(folder)]
    if model_folder:
        record = json.loads((folder / RECORD_FILE).read_bytes())
        write_rung_card(model_folder, read_spec(model_folder), record, epochs[-1]["test"])
    history = [
        {"epoch": epoch, **{split: _without_classes(scores) for split, scores in by_split.items()}}
        for epoch, by_split in enumerate(epochs, start=1)
    ]
    write_json(folder / METRICS_FILE, {**epochs[-1], "epochs": history})


def _predictions_of_each_epoch(folder: Path) -> Iterator[Path]:
    paths = (folder / predictions_file(epoch) for epoch in count(1))
    return takewhile(Path.exists, paths)


def _scores_by_split(path: Path, corpus: Corpus) -> dict[str, Any]:
    """A split that has no rows has None."""
    table = pq.read_table(path)
    targets = corpus.targets[table["row"].to_numpy()]
    probabilities = probabilities_in(table, corpus.labels)
    predicted = corpus.task.encode(table["prediction"].to_pylist())
    scores: dict[str, Any] = dict.fromkeys(("validation", "test"))
    for split in scores:
        rows = table["split"].to_numpy() == split
        if rows.any():
            scores[split] = corpus.task.score(targets[rows], predicted[rows], probabilities[rows], corpus.positive)
    return scores


def _without_classes(scores: dict[str, Any] | None) -> dict[str, Any] | None:
    return scores and {name: value for name, value in scores.items() if name != "per_class"}
