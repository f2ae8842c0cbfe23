"""Decides which rows each cell trains on, validates on and is tested on.

Copies of a text always stay on one side. The test rows depend on `split_seed` alone, so every seed is scored on the
same rows; a cell's own seed carves its validation rows from the rest.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import compress

import numpy as np

from intake.dataset import Dataset
from intake.errors import DataError, Problems
from intake.labels import spelling_key
from intake.limits import MAX_CLASSES
from intake.settings import DataSettings

MAX_GROUPS = 100


@dataclass(frozen=True)
class Split:
    """Positions in `Dataset.rows`."""

    seed: int
    fold: int | None
    group: str | None
    train: list[int]
    validation: list[int]
    test: list[int]

    @property
    def name(self) -> str:
        return f"seed-{self.seed}" if self.fold is None else f"seed-{self.seed}-fold-{self.fold}"


def make_splits(dataset: Dataset, settings: DataSettings, seeds: list[int]) -> list[Split]:
    _check_labels(dataset, settings)
    pool = list(range(len(dataset.train)))
    own_test = list(range(len(dataset.train), len(dataset.rows)))
    folded = bool(settings.folds or settings.group_column)
    rng = np.random.default_rng(settings.split_seed)
    held_out: list[tuple[str | None, list[int]]]
    if settings.group_column:
        held_out = list(_groups(dataset, settings.group_column).items())
    elif settings.folds:
        held_out = [(None, fold) for fold in _folds(dataset, pool, settings.folds, rng)]
    else:
        held_out = [(None, [] if own_test else _carve(dataset, pool, settings.test_fraction, rng))]

    splits = []
    for seed in seeds:
        for fold, (group, held) in enumerate(held_out, start=1):
            rest = _without(dataset, pool, held)
            if folded and own_test:  # the test set is given, so the folds take turns as validation
                train, validation = rest, held
            else:
                fraction = settings.validation_fraction or _usual_validation_fraction(len(rest))
                validation = _carve(dataset, rest, fraction, np.random.default_rng([seed, fold]))
                train = _without(dataset, rest, validation)
            splits.append(Split(seed, fold if folded else None, group, train, validation, own_test or held))
            _check_split(dataset, splits[-1])
    return splits


def split_notes(dataset: Dataset, splits: list[Split]) -> list[str]:
    """What a reader of the scores should know about how the rows were divided."""
    notes = []
    counts = Counter(row.label for row in dataset.train)
    if lone := [label for label, count in counts.items() if count == 1]:
        notes.append(f"Classes with a single row, which cannot be both learnt and tested: {_some(lone)}.")
    if leaked := leaked_test_rows(dataset):
        notes.append(f"Test rows that repeat a training text, which flatters the scores: {len(leaked):,}.")
    for split in (split for split in splits if split.seed == splits[0].seed):
        where = f"group {split.group!r}" if split.group else f"fold {split.fold}"
        if missing := set(counts) - set(lone) - {dataset.rows[index].label for index in split.train}:
            notes.append(f"With {where} held out, no training rows are left for {_some(sorted(missing))}.")
            if split is splits[0]:
                notes.append("The saved models come from that cell, so they will never predict what it lacks.")
        if dropped := len(dataset.rows) - len(split.train) - len(split.validation) - len(split.test):
            notes.append(f"With {where} held out, copies of its texts are left out of training: {dropped:,} rows.")
    return notes


def leaked_test_rows(dataset: Dataset) -> list[int]:
    trained = set(dataset.text_ids[: len(dataset.train)])
    return [index for index in range(len(dataset.train), len(dataset.rows)) if dataset.text_ids[index] in trained]


def _usual_validation_fraction(rows: int) -> float:
    """A fifth of a small set, since validation chooses the rung; 1,000 rows or 5% of a larger one."""
    return min(0.2, max(1000 / max(rows, 1), 0.05))


def _some(labels: list[str]) -> str:
    return ", ".join(map(repr, labels[:5])) + (f" and {len(labels) - 5} more" if len(labels) > 5 else "")


def _without(dataset: Dataset, rows: list[int], held: list[int]) -> list[int]:
    text_ids = np.array(dataset.text_ids)
    return list(compress(rows, np.isin(text_ids[rows], text_ids[held], invert=True).tolist()))


def _shuffled_classes(dataset: Dataset, rows: list[int], rng: np.random.Generator) -> list[list[list[int]]]:
    """For each class, its bundles of rows that share a text. A bundle belongs to the class of its first row."""
    bundles = defaultdict(list)
    for index in rows:
        bundles[dataset.text_ids[index]].append(index)
    by_label = defaultdict(list)
    for bundle in bundles.values():
        by_label[dataset.rows[bundle[0]].label].append(bundle)
    classes = [by_label[label] for label in sorted(by_label)]
    return [[members[index] for index in rng.permutation(len(members)).tolist()] for members in classes]


def _carve(dataset: Dataset, rows: list[int], fraction: float, rng: np.random.Generator) -> list[int]:
    """About `fraction` of each class, never its last rows. Rounding carries over, so small classes add up."""
    left = Counter(dataset.rows[index].label for index in rows)
    taken: list[int] = []
    spare: list[int] = []
    due = 0.0
    for bundles in _shuffled_classes(dataset, rows, rng):
        owed = fraction * sum(map(len, bundles))
        due = min(max(due, -0.5), 1.0) + owed
        for bundle in bundles:
            if spare and due < 0.5:  # not even a single row would fit
                break
            labels = [dataset.rows[index].label for index in bundle]
            if any(left[label] <= labels.count(label) for label in set(labels)):
                continue
            spare = spare or bundle
            if len(bundle) <= due + 0.5:
                taken += bundle
                for label in labels:
                    left[label] -= 1
                due -= len(bundle)
    return sorted(taken or spare)


def _folds(dataset: Dataset, rows: list[int], count: int, rng: np.random.Generator) -> list[list[int]]:
    if (distinct := len({dataset.text_ids[index] for index in rows})) < count:
        raise DataError(f"{dataset.source}: {count} folds need at least {count} distinct texts; there are {distinct}.")
    folds: list[list[int]] = [[] for _ in range(count)]
    for bundles in _shuffled_classes(dataset, rows, rng):
        of_class = [0] * count
        for bundle in sorted(bundles, key=len, reverse=True):
            _, _, emptiest = min((of_class[fold], len(folds[fold]), fold) for fold in range(count))
            folds[emptiest] += bundle
            of_class[emptiest] += len(bundle)
    return [sorted(fold) for fold in folds]


def _groups(dataset: Dataset, column: str) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index, row in enumerate(dataset.train):
        groups[str(row.group)].append(index)
    if not 2 <= len(groups) <= MAX_GROUPS:
        raise DataError(
            f"{dataset.source}: leaving one group out trains a model for each value of {column!r}, and needs "
            f"2 to {MAX_GROUPS} values; there are {len(groups):,}."
        )
    return dict(sorted(groups.items()))


def _check_labels(dataset: Dataset, settings: DataSettings) -> None:
    labels = set(dataset.labels)
    if len(labels) < 2:
        raise DataError(f"{dataset.source}: every row has the label {dataset.labels[0]!r}; a classifier needs two.")
    if len(labels) == len(dataset.train):
        raise DataError(
            f"{dataset.source}: every row has its own value of {dataset.label_column!r}, so there is nothing to "
            "learn from. Add rows, or choose another column with --label-column."
        )
    if len(labels) > MAX_CLASSES:
        raise DataError(
            f"{dataset.source}: {dataset.label_column!r} has {len(labels):,} different values, and the limit is "
            f"{MAX_CLASSES:,} classes. Merge the rare ones, or choose another column with --label-column."
        )
    spellings = {spelling_key(label): f", which has {label!r}" for label in dataset.labels}
    problems = [
        f"{row.origin}: the label {row.label!r} does not occur in {settings.train}"
        f"{spellings.get(spelling_key(row.label), '')}."
        for row in dataset.test
        if row.label not in labels
    ]
    Problems(problems).raise_any()


def _check_split(dataset: Dataset, split: Split) -> None:
    held = f" with group {split.group!r} held out" if split.group else ""
    if len({dataset.rows[index].label for index in split.train}) < 2:
        raise DataError(f"{dataset.source}: fewer than two classes are left to train on{held}.")
    if not split.validation or not split.test:
        raise DataError(
            f"{dataset.source}: there are too few distinct texts{held} to train on every class and still have "
            "validation and test rows. Add rows."
        )
