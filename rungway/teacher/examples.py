"""The rows that a person has labelled, and that a teacher may be shown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rungway.data.dataset import Dataset
from rungway.data.keys import row_key
from rungway.data.rows import Row
from rungway.data.sheets.draw import are_related, families_by_text
from rungway.data.sheets.teachers import ENOUGH_FROM_PEOPLE
from rungway.models.labelling.likeness import Embed
from rungway.trainer.probing import features_from
from rungway.trainer.runtime.neighbours import unit_rows
from rungway.trainer.runtime.outputs import Matrix

MOST_EXAMPLES = 20_000
ROWS_AT_A_TIME = 500


def examples_for_the_pool(dataset: Dataset, *, must_promise: bool) -> list[Row]:
    """A row that a teacher has seen can never score, so half of the random rows are kept from it.

    None need be if the user has other rows to score on, or if too few would be left to score anyway.
    """
    by_people = [row for row in dataset.train if not row.teacher]
    picked = [row for row in by_people if row.only_trains]
    at_random = sorted({row for row in by_people if not row.only_trains}, key=_key_of)
    has_own_rows = dataset.test and (dataset.validation or not must_promise)
    kept_back = []
    if not has_own_rows and len(at_random) >= 2 * ENOUGH_FROM_PEOPLE:
        families = families_by_text(at_random)
        every_second = np.unique(families)[::2]
        kept_back = [row for row, is_kept in zip(at_random, np.isin(families, every_second), strict=True) if is_kept]
    unknown_held_out = [*dataset.unknown.get("test", []), *dataset.unknown.get("validation", [])]
    return apart_from([*picked, *at_random], [*kept_back, *dataset.test, *dataset.validation, *unknown_held_out])


def apart_from(rows: Sequence[Row], held_out: Sequence[Row]) -> list[Row]:
    """Gives one row for each text, unless a held-out row is that text, a near copy, or in the same group."""
    groups = {row.group for row in held_out} - {None}
    pairs = zip(rows, are_related(rows, held_out), strict=True)
    by_key = {_key_of(row): row for row, is_related in pairs if not is_related and row.group not in groups}
    return [by_key[key] for key in sorted(by_key)[:MOST_EXAMPLES]]


@dataclass(frozen=True)
class Examples:
    rows: list[Row]
    count: int
    embedder: Callable[[], Embed]
    """It is called only if there are more rows than can be shown, since it may load an encoder."""

    def most_like(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        """Gives the examples for each row, with the most similar last, where a model heeds it most."""
        if not self.count or len(self.rows) <= self.count:
            yield from (self.rows[: self.count] for _ in rows)
            return
        for start in range(0, len(rows), ROWS_AT_A_TIME):
            cosines = self._vectors_of(rows[start : start + ROWS_AT_A_TIME]) @ self._vectors.T
            for places in np.argsort(cosines, axis=1, kind="stable")[:, -self.count :]:
                yield [self.rows[place] for place in places]

    @cached_property
    def _embed(self) -> Embed:
        return self.embedder()

    @cached_property
    def _vectors(self) -> Matrix:
        return self._vectors_of(self.rows)

    def _vectors_of(self, rows: Sequence[Row]) -> Matrix:
        features = features_from(self._embed([row.input for row in rows]), rows[0].pair is not None)
        vectors: Matrix = unit_rows(features)
        return vectors


def _key_of(row: Row) -> str:
    return row_key(row.text, row.pair)
