"""The rows that a person has labelled, and that a teacher may be shown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rungway.data.dataset import Dataset
from rungway.data.rows import Row
from rungway.data.sheets.draw import are_related
from rungway.data.sheets.teachers import ENOUGH_FROM_PEOPLE
from rungway.models.labelling.likeness import Embed
from rungway.trainer.probing import features_from
from rungway.trainer.runtime.neighbours import unit_rows
from rungway.trainer.runtime.outputs import Matrix

MOST_EXAMPLES = 20_000
ROWS_AT_A_TIME = 500


def examples_for_the_pool(dataset: Dataset, *, must_promise: bool) -> list[Row]:
    """A row that a teacher has seen can never score, so some of the random rows are kept from it.

    Those are the ones that it has been tested on, and the half that their keys choose, which stays as rows are added.
    No half is kept if the user has other rows to score on, or if it would be too small to score anyway.
    """
    by_people = [row for row in dataset.train if not row.teacher]
    at_random = [row for row in by_people if not row.only_trains]
    tested_on = [row for row in at_random if row.key in dataset.overlay.teachers_answers]
    half = [row for row in at_random if int(row.key[-1], 16) % 2]
    has_own_rows = dataset.test and (dataset.validation or not must_promise)
    if has_own_rows or len({row.key for row in half}) < ENOUGH_FROM_PEOPLE:
        half = []
    return apart_from(by_people, [*tested_on, *half, *own_held_out_rows(dataset)])


def own_held_out_rows(dataset: Dataset) -> list[Row]:
    unknown = dataset.unknown
    return [*dataset.test, *dataset.validation, *unknown.get("test", []), *unknown.get("validation", [])]


def apart_from(rows: Sequence[Row], held_out: Sequence[Row]) -> list[Row]:
    """Gives one row for each text, unless a held-out row is that text, a near copy, or in the same group."""
    groups = {row.group for row in held_out} - {None}
    pairs = zip(rows, are_related(rows, held_out), strict=True)
    by_key = {row.key: row for row, is_related in pairs if not is_related and row.group not in groups}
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
