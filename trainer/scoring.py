"""The part of a job that needs no GPU: the probe's fits, the scores and the model card. It can be run again."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from .artifacts import probabilities_in, write_cell, write_json
from .card import model_card
from .corpus import Corpus, load_corpus
from .data import load_cell_rows
from .model_format import read_spec
from .rungs.probe import Embeddings, Probe
from .spec import EMBEDDINGS_FILE, METRICS_FILE, RECORD_FILE, TrainSpec, cell_folder, predictions_file


def score_cells(spec: TrainSpec, inputs: Path, outputs: Path, go_on: Callable[[], bool] = lambda: True) -> None:
    """Does what it can for each of the spec's cells, with what has been pulled so far."""
    corpus, embedded = load_corpus(inputs, spec.labels), outputs / EMBEDDINGS_FILE
    probe = Probe(Embeddings.load(embedded), corpus, spec.recipe, outputs) if embedded.exists() else None
    for cell in (cell for cell in spec.cells if go_on()):
        folder = cell_folder(outputs, cell.name)
        if probe and not (folder / RECORD_FILE).exists():
            rows = load_cell_rows(inputs, cell)
            write_cell(inputs, outputs, spec, corpus, rows, probe.train(rows))
        if (folder / RECORD_FILE).exists():
            _score_cell(folder, corpus, outputs / "model" if cell.name == spec.model_cell else None)


def _score_cell(folder: Path, corpus: Corpus, model: Path | None) -> None:
    record, epochs = json.loads((folder / RECORD_FILE).read_bytes()), list[dict[str, Any]]()
    while (path := folder / predictions_file(len(epochs) + 1)).exists():
        epochs.append(_scores(path, corpus))
    if model:
        (model / "README.md").write_text(model_card(read_spec(model), record, epochs[-1]["test"]), encoding="utf-8")
    history = [
        {"epoch": epoch, **{split: _without_classes(each) for split, each in scores.items()}}
        for epoch, scores in enumerate(epochs, start=1)
    ]
    write_json(folder / METRICS_FILE, {**epochs[-1], "epochs": history})


def _scores(path: Path, corpus: Corpus) -> dict[str, Any]:
    table = pq.read_table(path)
    targets, splits = corpus.targets[table["row"].to_numpy()], table["split"].to_numpy()
    probabilities = probabilities_in(table, corpus.labels)
    predicted = corpus.task.encode(table["prediction"].to_pylist())
    return {
        split: corpus.task.score(targets[rows], predicted[rows], probabilities[rows], corpus.positive)
        for split, rows in (("validation", splits == "validation"), ("test", splits == "test"))
    }


def _without_classes(scores: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in scores.items() if name != "per_class"}
