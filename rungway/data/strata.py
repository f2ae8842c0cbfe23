"""Deals rows into parts that each have their share of every label. Near copies are dealt as one bundle."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rungway.data.dataset import Dataset

Bundle = list[int]
NO_LABEL = ""
"""In multi-label data, the rows that have no label are shared out as if this were theirs."""


def carve(
    dataset: Dataset,
    rows: list[int],
    fraction: float,
    rng: np.random.Generator,
    staying: Sequence[int] = (),
    leaving: int = 1,
) -> list[int]:
    """Takes about `fraction` of each label's rows, but leaves each label `leaving` texts.

    `staying` are further rows, which cannot be taken and count among those that are left.
    """
    if dataset.multi_label:
        _, taken = _deal_by_label(dataset, _bundles(dataset, rows), [1 - fraction, fraction], rng, staying, leaving)
        return taken
    return _carve_classes(dataset, rows, fraction, rng, staying, leaving)


def deal_folds(dataset: Dataset, rows: list[int], count: int, rng: np.random.Generator) -> list[list[int]]:
    """The rows of a group stay in one fold."""
    bundles = _bundles(dataset, rows, whole_groups=True)
    if dataset.multi_label:
        return _deal_by_label(dataset, bundles, [1 / count] * count, rng)
    return _deal_classes(dataset, bundles, count, rng)


def unrelated(dataset: Dataset, rows: Sequence[int], held: Sequence[int]) -> list[int]:
    """Leaves out the `held` rows, and every copy and near copy of their texts."""
    held_bundles = {dataset.bundles[index] for index in held}
    return [index for index in rows if dataset.bundles[index] not in held_bundles]


def texts_of_each_label(dataset: Dataset, rows: Sequence[int]) -> Counter[str]:
    """Near copies count as one text."""
    labelled_texts = {(label, dataset.bundles[index]) for index in rows for label in dataset.rows[index].labels}
    return Counter(label for label, _ in labelled_texts)


def _carve_classes(
    dataset: Dataset, rows: list[int], fraction: float, rng: np.random.Generator, staying: Sequence[int], leaving: int
) -> list[int]:
    texts_left = texts_of_each_label(dataset, [*rows, *staying])
    taken: list[int] = []
    last_resort: Bundle = []  # This is taken if no bundle fits the fraction.
    rows_due = 0.0
    for bundles in _shuffled_classes(dataset, _bundles(dataset, rows), rng):
        # What rounding left over is carried to the next class, so that small classes add up.
        carried = min(max(rows_due, -0.5), 1.0)
        rows_due = carried + fraction * sum(map(len, bundles))
        for bundle in bundles:
            if last_resort and rows_due < 0.5:  # Not even a single row would fit.
                break
            labels = {label for index in bundle for label in dataset.rows[index].labels}
            if any(texts_left[label] <= leaving for label in labels):
                continue
            last_resort = last_resort or bundle
            if len(bundle) <= rows_due + 0.5:
                taken += bundle
                rows_due -= len(bundle)
                for label in labels:
                    texts_left[label] -= 1
    return sorted(taken or last_resort)


def _deal_classes(dataset: Dataset, all_bundles: list[Bundle], count: int, rng: np.random.Generator) -> list[list[int]]:
    folds: list[list[int]] = [[] for _ in range(count)]
    for bundles in _shuffled_classes(dataset, all_bundles, rng):
        rows_of_class = [0] * count
        for bundle in sorted(bundles, key=len, reverse=True):
            _, _, emptiest = min((rows_of_class[fold], len(folds[fold]), fold) for fold in range(count))
            folds[emptiest] += bundle
            rows_of_class[emptiest] += len(bundle)
    return [sorted(fold) for fold in folds]


def _bundles(dataset: Dataset, rows: list[int], *, whole_groups: bool = False) -> list[Bundle]:
    bundles: dict[str | int, Bundle] = defaultdict(list)
    for index in rows:
        group = dataset.rows[index].group if whole_groups else None
        bundles[dataset.bundles[index] if group is None else group].append(index)
    return list(bundles.values())


def _shuffled_classes(dataset: Dataset, bundles: list[Bundle], rng: np.random.Generator) -> list[list[Bundle]]:
    """Gives each class's bundles. A bundle belongs to the class of its first row."""
    by_label = defaultdict(list)
    for bundle in bundles:
        by_label[dataset.strata[bundle[0]]].append(bundle)
    return [_shuffled(by_label[label], rng) for label in sorted(by_label)]


def _shuffled(bundles: list[Bundle], rng: np.random.Generator) -> list[Bundle]:
    return [bundles[position] for position in rng.permutation(len(bundles)).tolist()]


@dataclass
class _Share:
    """One of the parts that multi-label rows are dealt into."""

    rows_due: float
    labels_due: dict[str, float]
    rows: list[int] = field(default_factory=list)

    def need(self, label: str) -> tuple[float, float]:
        return round(self.labels_due[label], 6), self.rows_due

    def take(self, bundle: Bundle, labels: list[str]) -> None:
        self.rows += bundle
        self.rows_due -= len(bundle)
        for label in labels:
            self.labels_due[label] -= 1


def _deal_by_label(
    dataset: Dataset,
    bundles: list[Bundle],
    fractions: list[float],
    rng: np.random.Generator,
    staying: Sequence[int] = (),
    leaving: int = 0,
) -> list[list[int]]:
    """Iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011): rare labels first, while there is a choice.

    The first part gets `leaving` texts of every label, less those that the `staying` rows have.
    """

    def labels_of(indices: Sequence[int]) -> list[str]:
        return [label for index in indices for label in dataset.rows[index].labels or (NO_LABEL,)]

    rows = [index for bundle in bundles for index in bundle]
    totals = Counter(labels_of(rows))

    def rarity(label: str) -> tuple[bool, int, str]:
        return label == NO_LABEL, totals[label], label

    shares = [
        _Share(fraction * len(rows), {label: fraction * total for label, total in totals.items()})
        for fraction in fractions
    ]
    first = shares[0]
    texts_in_first = texts_of_each_label(dataset, staying)
    for bundle in sorted(_shuffled(bundles, rng), key=lambda bundle: min(map(rarity, labels_of(bundle)))):
        labels = labels_of(bundle)
        texts = texts_of_each_label(dataset, bundle)
        if any(texts_in_first[label] < leaving for label in texts):
            neediest = first
        else:
            rarest = min(labels, key=rarity)
            needs = [share.need(rarest) for share in shares]
            neediest = shares[needs.index(max(needs))]
        neediest.take(bundle, labels)
        if neediest is first:
            texts_in_first.update(texts)
    return [sorted(share.rows) for share in shares]
