"""The part of a job that needs no GPU: the probe's fits, the scores and the model card. It can be run again."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score

from trainer.artifacts import write_cell, write_json
from trainer.card import model_card
from trainer.data import Corpus, Indices, Matrix, load_cell_rows, load_corpus
from trainer.rungs.probe import Embeddings, Probe
from trainer.spec import EMBEDDINGS_FILE, METRICS_FILE, RECORD_FILE, TrainSpec, cell_folder, predictions_file

CALIBRATION_BINS = 15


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
        (model / "README.md").write_text(model_card(record, epochs[-1]["test"]), encoding="utf-8")
    history = [
        {"epoch": epoch, **{split: _without_classes(each) for split, each in scores.items()}}
        for epoch, scores in enumerate(epochs, start=1)
    ]
    write_json(folder / METRICS_FILE, {**epochs[-1], "epochs": history})


def _scores(path: Path, corpus: Corpus) -> dict[str, Any]:
    table = pq.read_table(path)
    targets, splits = corpus.targets[table["row"].to_numpy()], table["split"].to_numpy()
    probabilities = np.stack([table[f"prob_{label}"].to_numpy() for label in corpus.labels], axis=1)
    return {
        split: score(targets[splits == split], probabilities[splits == split], corpus.labels, corpus.positive)
        for split in ("validation", "test")
    }


def _without_classes(scores: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in scores.items() if name != "per_class"}


def score(targets: Indices, probabilities: Matrix, labels: list[str], positive: str | None) -> dict[str, Any]:
    """AUROC and AUPRC score `positive`, or without one are means. A score that the rows do not define is None."""
    predicted = probabilities.argmax(axis=1)
    per_class = dict(zip(labels, class_scores(targets, predicted, range(len(labels))), strict=True))
    for index, scores in enumerate(per_class.values()):
        ranked = 0 < scores["support"] < len(targets)  # ranking needs a row of the class and a row of another
        is_class, confidence = targets == index, probabilities[:, index]
        scores["auroc"] = float(roc_auc_score(is_class, confidence)) if ranked else None
        scores["auprc"] = float(average_precision_score(is_class, confidence)) if ranked else None
    averaged = list(per_class.values()) if positive is None else [per_class[positive]]
    return {
        "rows": len(targets),
        "accuracy": float((predicted == targets).mean()),
        "macro_f1": float(np.nanmean(np.array([scores["f1"] for scores in per_class.values()], dtype=float))),
        "auroc": _mean([scores["auroc"] for scores in averaged]),
        "auprc": _mean([scores["auprc"] for scores in averaged]),
        "positive_label": positive,
        "calibration_error": _calibration_error(probabilities.max(axis=1), predicted == targets),
        "per_class": per_class,
    }


def class_scores(truth: Any, predicted: Any, classes: Iterable[Any], counts: Any = None) -> list[dict[str, Any]]:
    """Gives each class's precision, recall, F1 and support. `counts` says how many rows each pair stands for."""
    columns = precision_recall_fscore_support(
        truth, predicted, labels=list(classes), sample_weight=counts, zero_division=np.nan
    )
    return [
        {"precision": _defined(precision), "recall": _defined(recall), "f1": _defined(f1), "support": int(support)}
        for precision, recall, f1, support in zip(*columns, strict=True)
    ]


def _calibration_error(confidence: Any, correct: Any) -> float:
    """Expected calibration error of the top label, over bins of equal width."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=confidence - correct)).sum() / len(correct))


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
