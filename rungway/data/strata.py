"""Deals rows into parts that each have their share of every label. Copies of a text are dealt as one bundle."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from rungway.data.dataset import Dataset

Bundle = list[int]


def carve(
    dataset: Dataset,
    rows: list[int],
    fraction: float,
    rng: np.random.Generator,
    staying: Sequence[int] = (),
    leaving: int = 1,
) -> list[int]:
    """Takes about `fraction` of each label's rows, `leaving` it so many texts. Those that are `staying` count too."""
    if dataset.multi_label:
        return _deal_by_label(dataset, rows, [1 - fraction, fraction], rng, staying, leaving)[1]
    left = texts_of_each_label(dataset, [*rows, *staying])
    taken: list[int] = []
    spare: list[int] = []
    due = 0.0
    for bundles in _shuffled_classes(dataset, rows, rng):  # rounding carries over, so that small classes add up
        owed = fraction * sum(map(len, bundles))
        due = min(max(due, -0.5), 1.0) + owed
        for bundle in bundles:
            if spare and due < 0.5:  # not even a single row would fit
                break
            labels = texts_of_each_label(dataset, bundle)
            if any(left[label] <= leaving for label in labels):
                continue
            spare = spare or bundle
            if len(bundle) <= due + 0.5:
                taken += bundle
                left.subtract(labels)
                due -= len(bundle)
    return sorted(taken or spare)


def deal_folds(dataset: Dataset, rows: list[int], count: int, rng: np.random.Generator) -> list[list[int]]:
    if dataset.multi_label:
        return _deal_by_label(dataset, rows, [1 / count] * count, rng)
    folds: list[list[int]] = [[] for _ in range(count)]
    for bundles in _shuffled_classes(dataset, rows, rng):
        of_class = [0] * count
        for bundle in sorted(bundles, key=len, reverse=True):
            _, _, emptiest = min((of_class[fold], len(folds[fold]), fold) for fold in range(count))
            folds[emptiest] += bundle
            of_class[emptiest] += len(bundle)
    return [sorted(fold) for fold in folds]


def _bundles(dataset: Dataset, rows: list[int]) -> list[Bundle]:
    bundles = defaultdict(list)
    for index in rows:
        bundles[dataset.text_ids[index]].append(index)
    return list(bundles.values())


def texts_of_each_label(dataset: Dataset, rows: Sequence[int]) -> Counter[str]:
    pairs = {(label, dataset.text_ids[index]) for index in rows for label in dataset.rows[index].labels}
    return Counter(label for label, _ in pairs)


def _shuffled_classes(dataset: Dataset, rows: list[int], rng: np.random.Generator) -> list[list[Bundle]]:
    """For each class, its bundles. A bundle belongs to the class of its first row."""
    by_label = defaultdict(list)
    for bundle in _bundles(dataset, rows):
        by_label[dataset.rows[bundle[0]].label].append(bundle)
    classes = [by_label[label] for label in sorted(by_label)]
    return [[members[index] for index in rng.permutation(len(members)).tolist()] for members in classes]


def _deal_by_label(
    dataset: Dataset,
    rows: list[int],
    shares: list[float],
    rng: np.random.Generator,
    staying: Sequence[int] = (),
    leaving: int = 0,
) -> list[list[int]]:
    """Iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011): rare labels first, while there is a choice.

    The first part gets `leaving` texts of every label, less those that the `staying` rows have.
    """

    def labels_of(indices: Sequence[int]) -> list[str]:
        return [label for index in indices for label in dataset.rows[index].labels or ("",)]

    bundles, totals = _bundles(dataset, rows), Counter(labels_of(rows))
    owed = [{label: share * total for label, total in totals.items()} for share in shares]
    rows_owed, parts = [share * len(rows) for share in shares], [list[int]() for _ in shares]
    kept = texts_of_each_label(dataset, staying)
    rarest = [min((not label, totals[label], label) for label in labels_of(bundle)) for bundle in bundles]
    for at in sorted(rng.permutation(len(bundles)).tolist(), key=rarest.__getitem__):
        bundle, label, own = bundles[at], rarest[at][2], labels_of(bundles[at])
        neediest = max((round(owed[part][label], 6), rows_owed[part], -part) for part in range(len(shares)))
        labels = texts_of_each_label(dataset, bundle)
        part = -neediest[2] if all(kept[name] >= leaving for name in labels) else 0
        if part == 0:
            kept.update(labels)
        parts[part] += bundle
        rows_owed[part] -= len(bundle)
        for each in own:
            owed[part][each] -= 1
    return [sorted(part) for part in parts]
