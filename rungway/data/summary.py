"""What `rungway inspect` reports about a dataset."""

from collections import Counter, defaultdict
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import numpy as np

from rungway.data.dataset import Dataset, count_labels
from rungway.data.errors import DataError
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.data.split_notes import leaked_rows, split_notes
from rungway.data.splits import EarlierRun, Split, make_splits

EXAMPLES = 5
MOST_BANDS = 10


def summarise(dataset: Dataset, settings: DataSettings, seed: int, earlier: EarlierRun | None = None) -> dict[str, Any]:
    """Data that can be read but not trained on is still described; `problems` says what would stop a run."""
    splits: list[Split] = []
    problems: list[str] = []
    try:
        splits = make_splits(dataset, settings, [seed], earlier)
    except DataError as error:
        problems = error.lines
    leaked = leaked_rows(dataset, "test")
    texts = [row.text if row.pair is None else f"{row.text} {row.pair}" for row in dataset.train]
    return {
        "rows": len(dataset.train),
        "text_column": dataset.inputs.text_columns[0],
        "text_columns": dataset.inputs.text_columns,
        "pair_column": dataset.inputs.pair_column,
        "label_column": dataset.label_columns[0] if dataset.label_columns else None,
        "label_columns": dataset.label_columns,
        "multi_label": dataset.multi_label,
        "scores": asdict(dataset.scale) if dataset.scale else None,
        "labels": _counts(dataset, dataset.train),
        "rows_without_labels": sum(not row.labels for row in dataset.train),
        "picked_rows": dataset.picked_rows,
        "model_labelled_rows": dataset.teacher.rows if dataset.teacher else 0,
        "unlabelled_rows": dataset.overlay.unlabelled_rows,
        "validation_rows": len(dataset.validation),
        "test_rows": len(dataset.test),
        "unknown_rows": {side: len(rows) for side, rows in dataset.unknown.items()},
        "test_labels": _counts(dataset, dataset.test),
        "duplicates": _duplicates(dataset),
        "leakage": {
            "test_rows": len(leaked),
            "near_copies": _near_copies(dataset, dataset.positions("test"), dataset.positions("train")) - len(leaked),
            "examples": [dataset.rows[index].origin for index in leaked[:EXAMPLES]],
        },
        "lengths": {
            "characters": _spread(list(map(len, texts))),
            "words": _spread([len(text.split()) for text in texts]),
        },
        "splits": [_describe(dataset, split) for split in splits],
        "notes": dataset.notes + split_notes(dataset, settings, splits, earlier),
        "problems": problems,
    }


def _counts(dataset: Dataset, rows: list[Row]) -> dict[str, int]:
    """Classes come most common first. Scores come in their order, and in bands unless they have only a few values."""
    scale = dataset.scale
    if scale is None or not rows:
        return dict(count_labels(rows).most_common())
    scores = [row.label for row in rows]
    if len({row.label for row in dataset.rows}) <= MOST_BANDS + 1:
        return {f"{grade:g}": count for grade, count in sorted(Counter(scores).items())}
    span = scale.lowest, scale.highest
    counts, edges = np.histogram(np.clip(scores, *span), MOST_BANDS, span)
    return {f"{low:g} to {high:g}": int(count) for count, (low, high) in zip(counts, pairwise(edges), strict=True)}


def _duplicates(dataset: Dataset) -> dict[str, Any]:
    counts = Counter(dataset.text_ids[: len(dataset.train)])
    copies = defaultdict(list)
    for text_id, row in zip(dataset.text_ids, dataset.train, strict=False):
        if counts[text_id] > 1:
            copies[text_id].append(row)
    conflicts = [rows for rows in copies.values() if len({row.label for row in rows}) > 1]
    return {
        "rows": len(dataset.train) - len(counts),
        "near_copies": len(counts) - len(np.unique(dataset.families[: len(dataset.train)])),
        "conflicting_texts": len(conflicts),
        "examples": [[row.origin for row in rows[:EXAMPLES]] for rows in conflicts[:EXAMPLES]],
    }


def _spread(values: list[int]) -> dict[str, int]:
    points = np.percentile(values, [0, 50, 95, 100]).round().astype(int).tolist()
    return dict(zip(("min", "median", "p95", "max"), points, strict=True))


def _near_copies(dataset: Dataset, rows: list[int], of_rows: list[int]) -> int:
    """Exact copies count too."""
    return int(np.isin(dataset.families[rows], dataset.families[of_rows]).sum())


def _describe(dataset: Dataset, split: Split) -> dict[str, Any]:
    return {
        "cell": split.name,
        "group": split.group,
        "train": len(split.train),
        "validation": len(split.validation),
        "test": len(split.test),
        "leaked": _near_copies(dataset, split.validation + split.test, split.train),
    }
