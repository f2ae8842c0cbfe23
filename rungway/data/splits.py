"""Decides which rows each cell trains on, validates on and is tested on.

A text and its near copies always stay on one side, and so does a group. The test rows depend on `split_seed` alone, so
every seed is scored on the same rows; a cell's own seed carves its validation rows from the rest.

With groups, or with no test rows at all, the model that is kept comes from a first cell that trains on every row. The
other cells then hold rows out to say how good that model is. Rows that were picked for labelling are never held out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rungway.data.dataset import HELD_OUT, Dataset
from rungway.data.errors import DataError, Problems, some
from rungway.data.keys import text_key
from rungway.data.labels import spelling_key
from rungway.data.limits import MAX_CLASSES
from rungway.data.scores import are_continuous
from rungway.data.settings import DataSettings
from rungway.data.strata import carve, deal_folds, unrelated
from rungway.spelling import option
from rungway.trainer.runtime.inputs import Inputs
from rungway.trainer.spec import Cell

MOST_GROUPS_IN_TURN = 20
"""Each fold trains every rung once more, so more groups than this share GROUP_FOLDS folds."""
GROUP_FOLDS = 5
USUAL_TEST_FRACTION = DataSettings().test_fraction
FEWEST_RANDOM_ROWS = 5
ENOUGH_RANDOM_ROWS = 1000
MOST_OF_THE_RANDOM_ROWS = 0.5
ENOUGH_FAMILIES = 20


@dataclass(frozen=True)
class Split:
    """One cell's rows, as positions in `Dataset.rows`."""

    seed: int
    fold: int | None
    group: str | None
    train: list[int]
    validation: list[int]
    test: list[int]
    is_whole: bool = False

    @property
    def name(self) -> str:
        if self.is_whole:
            return f"seed-{self.seed}-all"
        return f"seed-{self.seed}" if self.fold is None else f"seed-{self.seed}-fold-{self.fold}"

    @property
    def cell(self) -> Cell:
        return Cell(self.name, self.seed, self.fold, self.group, self.is_whole)


@dataclass(frozen=True)
class EarlierRun:
    """How the run that this one extends divided its rows.

    A new split of a longer file would put some of that run's training rows into the test set. Rows are known by their
    texts, so the user may reorder, remove or relabel them.
    """

    name: str
    keys: list[str]
    """The `text_key` of each row."""
    splits: list[Split]
    """These hold positions in `keys`. The run's models came from the first."""
    inputs: Inputs

    def sides(self, dataset: Dataset, seed: int, fold: int | None) -> list[str | None]:
        """Gives the side that each of the dataset's rows had in the cell most like that one. A new row has None."""
        closest = max(self.splits, key=lambda split: (split.fold == fold, split.seed == seed))
        # Training comes last, so that a text that was trained on counts as that even if a test file repeated it.
        side_of_key = {self.keys[index]: side for side in (*HELD_OUT, "train") for index in getattr(closest, side)}
        return [side_of_key.get(text_key(row.text, row.pair)) for row in dataset.rows]

    def sides_of_bundles(self, dataset: Dataset, seed: int, fold: int | None) -> list[str | None]:
        """Does the same, but a new row takes the side of its near copies. Where those differ, training wins."""
        sides = self.sides(dataset, seed, fold)
        side_of_bundle: dict[int, str] = {}
        for side in (*HELD_OUT, "train"):
            side_of_bundle |= {bundle: side for bundle, own in zip(dataset.bundles, sides, strict=True) if own == side}
        return [side_of_bundle.get(bundle) for bundle in dataset.bundles]


class _HeldOut(NamedTuple):
    """The training rows that a cell holds out, whatever its seed."""

    rows: list[int]
    fold: int | None = None
    group: str | None = None


def make_splits(
    dataset: Dataset, settings: DataSettings, seeds: list[int], earlier: EarlierRun | None = None
) -> list[Split]:
    _check_training_labels(dataset, settings)
    _check_held_out_labels(dataset, settings)
    _check_random_rows(dataset)
    if (settings.folds or settings.group_column) and dataset.test and dataset.validation:
        raise DataError("With validation and test rows of your own, no rows are left for folds or groups to hold out.")
    if earlier and not any(earlier.sides(dataset, seeds[0], None)):
        raise DataError(
            f"{dataset.source}: none of its texts is in run {earlier.name}, whose text was {earlier.inputs}."
        )
    has_no_test_rows = not (settings.test_fraction or dataset.test) or why_not_split(dataset, settings)
    has_whole_cell = bool(settings.group_column or has_no_test_rows)
    if has_whole_cell:
        splits = _splits_around_a_whole_cell(dataset, settings, seeds)
    else:
        held_outs = _held_outs(dataset, settings, seeds[0], earlier)
        splits = [_make_split(dataset, settings, seed, held, earlier) for seed in seeds for held in held_outs]
    if earlier and earlier.splits[0].is_whole and not has_whole_cell and not (splits[0].test and splits[0].validation):
        raise DataError(
            f"Run {earlier.name} was trained on every row, and too few new ones are here to test on. "
            f"Add {option('--test-fraction', '0')}."
        )
    for split in splits:
        _check_split(dataset, split, needs_both_sides=not has_whole_cell)
    return splits


def why_not_split(dataset: Dataset, settings: DataSettings) -> str | None:
    """Says why every row is cross-validated although the settings leave the usual test split."""
    is_as_usual = settings.test_fraction == USUAL_TEST_FRACTION and not (settings.folds or settings.group_column)
    if dataset.test or not is_as_usual:
        return None
    rows = dataset.positions("train")
    if dataset.picked_rows and _random_texts(dataset) < ENOUGH_RANDOM_ROWS:
        return f"Only the {_random_texts(dataset):,} random rows can score a model"
    families = len({dataset.bundles[index] for index in rows})
    if families < ENOUGH_FAMILIES <= len(rows) / 2 and not (dataset.validation or settings.extends):
        return f"The rows are copies and near copies of only {families} texts"
    return None


def _splits_around_a_whole_cell(dataset: Dataset, settings: DataSettings, seeds: list[int]) -> list[Split]:
    """No validation rows are carved, since the held-out rows serve to compare the rungs too."""
    train, validation, test = (dataset.positions(side) for side in ("train", "validation", "test"))
    splits = [Split(seeds[0], None, None, train + validation, [], test, is_whole=True)]
    held_outs = _held_outs(dataset, settings.model_copy(update={"test_fraction": USUAL_TEST_FRACTION}), seeds[0], None)
    for seed in seeds:
        for held in held_outs:
            scored = dataset.at_random(held.rows)
            split = Split(seed, held.fold, held.group, unrelated(dataset, train, held.rows), validation, scored)
            splits.append(replace(split, validation=scored, test=test) if test else split)
    return splits


def _make_split(
    dataset: Dataset, settings: DataSettings, seed: int, held: _HeldOut, earlier: EarlierRun | None
) -> Split:
    train = unrelated(dataset, dataset.positions("train"), held.rows)
    if held.fold and dataset.test:  # The test set is given, so the folds take turns as validation.
        validation = held.rows
    elif dataset.validation:
        validation = dataset.positions("validation")
    else:
        fraction = settings.validation_fraction or _usual_validation_fraction(len(train))
        rng = np.random.default_rng([seed, held.fold or 1])
        earlier_sides = earlier.sides_of_bundles(dataset, seed, held.fold) if earlier else []
        validation = _set_aside(dataset, train, "validation", fraction, rng, earlier_sides)
        train = unrelated(dataset, train, validation)
    test = dataset.positions("test") if dataset.test else held.rows
    return Split(seed, held.fold, held.group, train, validation, test)


def _held_outs(dataset: Dataset, settings: DataSettings, seed: int, earlier: EarlierRun | None) -> list[_HeldOut]:
    rng = np.random.default_rng(settings.split_seed)
    if settings.group_column:
        return [held for held in _held_out_groups(dataset, settings, rng) if dataset.at_random(held.rows)]
    if settings.folds:
        folds = _folds(dataset, settings.folds, rng, seed, earlier)
        return [_HeldOut(rows, fold) for fold, rows in enumerate(folds, start=1)]
    if dataset.test:
        return [_HeldOut([])]
    earlier_sides = earlier.sides_of_bundles(dataset, seed, None) if earlier else []
    test = _set_aside(dataset, dataset.positions("train"), "test", settings.test_fraction, rng, earlier_sides)
    return [_HeldOut(test)]


def _held_out_groups(dataset: Dataset, settings: DataSettings, rng: np.random.Generator) -> list[_HeldOut]:
    groups = len({row.group for row in dataset.train})
    count = settings.folds or (groups if groups <= MOST_GROUPS_IN_TURN else GROUP_FOLDS)
    if groups < max(count, 2):
        raise DataError(
            f"{dataset.source}: holding groups out needs at least {max(count, 2)} values of "
            f"{settings.group_column!r}, and it has {groups}."
        )
    if count < groups:
        folds = filter(None, deal_folds(dataset, dataset.positions("train"), count, rng))
        return [_HeldOut(rows, fold) for fold, rows in enumerate(folds, start=1)]
    rows_of_group: dict[str, list[int]] = {}
    for index, row in enumerate(dataset.train):
        rows_of_group.setdefault(str(row.group), []).append(index)
    return [_HeldOut(rows_of_group[group], fold, group) for fold, group in enumerate(sorted(rows_of_group), start=1)]


def _folds(
    dataset: Dataset, count: int, rng: np.random.Generator, seed: int, earlier: EarlierRun | None
) -> list[list[int]]:
    """A row that the `earlier` run had keeps its fold."""
    free = dataset.at_random(dataset.positions("train"))
    distinct = len({dataset.bundles[index] for index in free})
    if distinct < count:
        raise DataError(f"{dataset.source}: {count} folds need at least {count} distinct texts; there are {distinct}.")
    if earlier is None:
        return deal_folds(dataset, free, count, rng)

    if (
        max(split.fold or 0 for split in earlier.splits) != count
        or earlier.splits[0].group
        or earlier.splits[0].is_whole
    ):
        raise DataError(f"Run {earlier.name} was not divided into {count} folds, so no row can keep its fold.")
    held_side = "validation" if dataset.test else "test"
    kept_folds = []
    for fold in range(1, count + 1):
        earlier_sides = earlier.sides_of_bundles(dataset, seed, fold)
        kept = [index for index in free if earlier_sides[index] == held_side]
        kept_folds.append(kept)
        free = unrelated(dataset, free, kept)
    new_folds = deal_folds(dataset, free, count, rng)
    return [sorted(kept + new) for kept, new in zip(kept_folds, new_folds, strict=True)]


def _set_aside(
    dataset: Dataset,
    rows: list[int],
    side: str,
    fraction: float,
    rng: np.random.Generator,
    earlier_sides: Sequence[str | None],
) -> list[int]:
    """Gives the rows that had this side before, and a share of the new ones.

    If there are neither, the share comes from any rows that the earlier run did not train on.
    """
    kept: list[int] = []
    trained = [index for index in rows if dataset.rows[index].only_trains]
    if trained:  # the fraction is of all the rows, and the random ones have to make it up
        fraction = max(fraction, min(fraction * len(rows) / max(len(rows) - len(trained), 1), MOST_OF_THE_RANDOM_ROWS))
        rows = dataset.at_random(rows)
    free = rows
    if any(earlier_sides):
        kept = [index for index in rows if earlier_sides[index] == side]
        trained += [index for index in rows if earlier_sides[index] == "train"]
        free = [index for index in rows if earlier_sides[index] is None]
        if not kept and not free:
            free = [index for index in rows if earlier_sides[index] != "train"]
    if side == "validation":
        # No model learns a label from a single text, so validation leaves it two, if any label can spare a row.
        taken = carve(dataset, free, fraction, rng, trained, leaving=2)
        if kept or taken:
            return sorted(kept + taken)
    return sorted(kept + carve(dataset, free, fraction, rng, trained))


def _usual_validation_fraction(rows: int) -> float:
    """A small set gives a fifth, since validation chooses the rung. A larger one gives 1,000 rows or 5%."""
    return min(0.2, max(1000 / max(rows, 1), 0.05))


def _check_training_labels(dataset: Dataset, settings: DataSettings) -> None:
    source = dataset.source
    column = some(dataset.label_columns or ["label"])
    if len({row.label for row in dataset.train}) < 2:
        if dataset.scale:
            raise DataError(
                f"{source}: every row has the score {dataset.scale.lowest:g}, so there is nothing to learn."
            )
        labels = dataset.train[0].labels
        if not labels:
            shared = f"no label in {column}"
        elif len(labels) == 1:
            shared = f"the label {some(labels)}"
        else:
            shared = f"the labels {some(labels)}"
        raise DataError(f"{source}: every row has {shared}; a classifier needs two.")
    if settings.scores is None and not dataset.multi_label and are_continuous(dataset.labels, len(dataset.train)):
        raise DataError(
            f"{source}: {column} holds {len(dataset.labels):,} different numbers, which look like scores. Add "
            f"{option('--scores')} to predict them as numbers. If they name classes, add {option('--no-scores')}."
        )
    if len(dataset.label_counts) == dataset.label_counts.total():
        raise DataError(
            f"{source}: every row has its own value of {column}, so there is nothing to learn from. "
            f"Add rows, or choose another column with {option('--label-column')}."
        )
    if len(dataset.labels) > MAX_CLASSES:
        raise DataError(
            f"{source}: {column} has {len(dataset.labels):,} different values, and the limit is {MAX_CLASSES:,} "
            f"classes. Merge the rare ones, or choose another column with {option('--label-column')}."
        )


def _random_texts(dataset: Dataset) -> int:
    return len({dataset.text_ids[index] for index in dataset.at_random(dataset.positions("train"))})


def _check_random_rows(dataset: Dataset) -> None:
    if not dataset.picked_rows or (dataset.test and dataset.validation):
        return
    at_random = _random_texts(dataset)
    if at_random < FEWEST_RANDOM_ROWS:
        raise DataError(
            f"{dataset.source}: only rows that were drawn at random can score a model, and {at_random} of those have "
            f"a label. Label at least {FEWEST_RANDOM_ROWS} rows of a sheet whose column 'picked' says random."
        )


def _check_held_out_labels(dataset: Dataset, settings: DataSettings) -> None:
    trained_on = f"the training rows of {dataset.source}" if settings.split_column else dataset.source
    spellings = {spelling_key(label): label for label in dataset.labels}
    problems = []
    for row in (*dataset.validation, *dataset.test):
        for label in row.labels:
            if label not in dataset.label_counts and label not in dataset.awaited_labels:
                twin = spellings.get(spelling_key(label))
                hint = "" if twin is None else f", which has {twin!r}"
                problems.append(f"{row.origin}: the label {label!r} does not occur in {trained_on}{hint}.")
    if problems and not (settings.multi_label or settings.unknown_label):
        problems[0] += f" If it means that a text has no class, name it with {option('--unknown-label')}."
    Problems(problems).raise_any()


def _check_split(dataset: Dataset, split: Split, *, needs_both_sides: bool) -> None:
    held = f" with group {split.group!r} held out" if split.group else ""
    if len({dataset.rows[index].label for index in split.train}) < 2:
        kind = "different scores" if dataset.scale else "classes"
        raise DataError(f"{dataset.source}: fewer than two {kind} are left to train on{held}.")
    if split.is_whole:
        return
    if not split.test or (needs_both_sides and not split.validation):
        raise DataError(
            f"{dataset.source}: there are too few distinct texts{held} to train on every class and still have "
            "validation and test rows. Add rows."
        )
