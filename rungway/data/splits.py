"""Decides which rows each cell trains on, validates on and is tested on.

Copies of a text always stay on one side. The test rows depend on `split_seed` alone, so every seed is scored on the
same rows; a cell's own seed carves its validation rows from the rest.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from rungway.data.dataset import HELD_OUT, Dataset, text_key
from rungway.data.errors import DataError, Problems, some
from rungway.data.labels import spelling_key
from rungway.data.limits import MAX_CLASSES
from rungway.data.settings import DataSettings
from rungway.data.strata import carve, deal_folds
from rungway.trainer.runtime.inputs import Inputs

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


@dataclass(frozen=True)
class EarlierRun:
    """How the run that this one extends divided its rows."""

    name: str
    keys: list[str]
    """The `text_key` of each row."""
    splits: list[Split]
    """By positions in `keys`. Its models came from the first."""
    inputs: Inputs

    def sides(self, dataset: Dataset, seed: int, fold: int | None) -> list[str | None]:
        """The side that each of the dataset's rows had in the cell most like that one. A new row has None."""
        split = max(self.splits, key=lambda each: (each.fold == fold, each.seed == seed))
        # A text that was trained on counts as that, even if a test file repeated it.
        had = {self.keys[index]: side for side in (*HELD_OUT, "train") for index in getattr(split, side)}
        return [had.get(text_key(row.text, row.pair)) for row in dataset.rows]


def make_splits(
    dataset: Dataset, settings: DataSettings, seeds: list[int], earlier: EarlierRun | None = None
) -> list[Split]:
    _check_labels(dataset, settings)
    pool, own_validation, own_test = map(dataset.positions, ("train", "validation", "test"))
    folded = bool(settings.folds or settings.group_column)
    if folded and own_test and own_validation:
        raise DataError("With validation and test rows of your own, no rows are left for folds or groups to hold out.")
    held_out, splits = _held_out(dataset, settings, seeds[0], earlier), []
    for seed in seeds:
        for fold, (group, held) in enumerate(held_out, start=1):
            rest = _without(dataset, pool, held)
            if folded and own_test:  # the test set is given, so the folds take turns as validation
                train, validation = rest, held
            elif own_validation:
                train, validation = rest, own_validation
            else:
                fraction = settings.validation_fraction or _usual_validation_fraction(len(rest))
                had = earlier.sides(dataset, seed, fold if folded else None) if earlier else []
                validation = _set_aside(dataset, rest, "validation", fraction, np.random.default_rng([seed, fold]), had)
                train = _without(dataset, rest, validation)
            splits.append(Split(seed, fold if folded else None, group, train, validation, own_test or held))
            _check_split(dataset, splits[-1])
    return splits


def _held_out(
    dataset: Dataset, settings: DataSettings, seed: int, earlier: EarlierRun | None
) -> list[tuple[str | None, list[int]]]:
    """The rows that each cell of a seed holds out, with their group."""
    pool, rng = dataset.positions("train"), np.random.default_rng(settings.split_seed)
    had = earlier.sides(dataset, seed, None) if earlier else []
    if earlier and not any(had):
        raise DataError(
            f"{dataset.source}: none of its texts is in run {earlier.name}, whose text was {earlier.inputs}."
        )
    if settings.group_column:
        return list(_groups(dataset, settings.group_column).items())
    if not (count := settings.folds):
        return [(None, [] if dataset.test else _set_aside(dataset, pool, "test", settings.test_fraction, rng, had))]
    if (distinct := len({dataset.text_ids[index] for index in pool})) < count:
        raise DataError(f"{dataset.source}: {count} folds need at least {count} distinct texts; there are {distinct}.")
    kept: list[list[int]] = [[] for _ in range(count)]
    if earlier:
        if max(split.fold or 0 for split in earlier.splits) != count or earlier.splits[0].group:
            raise DataError(f"Run {earlier.name} was not divided into {count} folds, so no row can keep its fold.")
        for fold, own in enumerate(kept, start=1):
            had = earlier.sides(dataset, seed, fold)
            own += [index for index in pool if had[index] == ("validation" if dataset.test else "test")]
            pool = _without(dataset, pool, own)
    return [(None, sorted(old + new)) for old, new in zip(kept, deal_folds(dataset, pool, count, rng), strict=True)]


def _set_aside(
    dataset: Dataset, rows: list[int], side: str, fraction: float, rng: np.random.Generator, had: Sequence[str | None]
) -> list[int]:
    """The rows that `had` this side and a share of the new ones; failing those, of any that were not trained on."""
    kept, trained, free = list[int](), list[int](), rows
    if any(had):
        kept, trained, new = ([index for index in rows if had[index] == each] for each in (side, "train", None))
        free = new if kept or new else [index for index in rows if had[index] != "train"]
    if side == "validation":
        # No model learns a label from a single text, so validation leaves it two, if any label can spare a row.
        taken = carve(dataset, free, fraction, rng, trained, leaving=2)
        if kept or taken:
            return sorted(kept + taken)
    return sorted(kept + carve(dataset, free, fraction, rng, trained))


def _usual_validation_fraction(rows: int) -> float:
    """A fifth of a small set, since validation chooses the rung; 1,000 rows or 5% of a larger one."""
    return min(0.2, max(1000 / max(rows, 1), 0.05))


def _without(dataset: Dataset, rows: list[int], held: list[int]) -> list[int]:
    text_ids = np.array(dataset.text_ids)
    return list(compress(rows, np.isin(text_ids[rows], text_ids[held], invert=True).tolist()))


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
    labels, column = set(dataset.labels), some(dataset.label_columns)
    if len({row.label for row in dataset.train}) < 2:
        own = dataset.train[0].labels
        has = f"the label{'s' * bool(own[1:])} {some(own)}" if own else f"no label in {column}"
        raise DataError(f"{dataset.source}: every row has {has}; a classifier needs two.")
    if len(labels) == dataset.label_counts.total():
        raise DataError(
            f"{dataset.source}: every row has its own value of {column}, so there is nothing to "
            "learn from. Add rows, or choose another column with --label-column."
        )
    if len(labels) > MAX_CLASSES:
        raise DataError(
            f"{dataset.source}: {column} has {len(labels):,} different values, and the limit is "
            f"{MAX_CLASSES:,} classes. Merge the rare ones, or choose another column with --label-column."
        )
    spellings = {spelling_key(label): f", which has {label!r}" for label in dataset.labels}
    problems = [
        f"{row.origin}: the label {label!r} does not occur in {'the training rows of ' * bool(settings.split_column)}"
        f"{dataset.source}{spellings.get(spelling_key(label), '')}."
        for row in (*dataset.validation, *dataset.test)
        for label in row.labels
        if label not in labels
    ]
    if problems and not (settings.multi_label or settings.unknown_label):
        problems[0] += " If it means that a text has no class, name it with --unknown-label."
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
