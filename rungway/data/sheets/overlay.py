"""Gives the data's rows the labels of the sheets, and sets apart the rows that still have none."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from rungway.data.errors import DataError, some
from rungway.data.keys import row_key, text_key
from rungway.data.near_copies import Numbers, families_of
from rungway.data.rows import Row, RowReader
from rungway.data.sheets import layout
from rungway.data.sheets.answers import SheetAnswers, read_answers
from rungway.data.sheets.classes import Classes
from rungway.spelling import option
from rungway.wording import counted

SAMPLE_ROWS = 20_000
ROWS_FOR_EACH_OFFERED = 3
"""The sample grows by so many for each row that a sheet has taken."""
MOST_DRAWS_A_ROW = 10
"""On average, a random row stands for no more draws than this."""
ENOUGH_TO_COMPARE = 10
PERMUTATIONS = 1000
BY_CHANCE = 0.005

Keyed = tuple[str, Row]
"""A row, after its `row_key`."""


@dataclass
class Overlay:
    """What is known of a dataset beyond its labelled rows."""

    unlabelled_rows: int = 0
    sample: list[Row] = field(default_factory=list)
    """These are different unlabelled texts, in the order in which they are drawn at random."""
    taken: list[Row] = field(default_factory=list)
    """These have a label, even one that is left out of the dataset, or wait for theirs in a sheet."""
    waiting_rows: int = 0
    answered_rows: int = 0
    """So many rows got their labels from sheets. They follow the other training rows, in the order of the sheets."""
    classes: Classes = field(default_factory=dict)


def lay_sheets_over(reader: RowReader, train: list[Row], *held: list[Row], wanted_rows: int = 0) -> Overlay:
    """Changes the lists in place, so that all their rows have labels. The sample has room for `wanted_rows` picks."""
    keyed_train, *keyed_held = ([(row_key(row.text, row.pair), row) for row in rows] for rows in (train, *held))
    every_row = list(chain(keyed_train, *keyed_held))
    own_labels = sorted({label for _, row in every_row if row.label is not None for label in row.labels})
    answers = read_answers(reader.settings, reader.inputs, {key for key, _ in every_row}, own_labels)
    labelled = [(key, row) for key, row in keyed_train if row.label is not None]
    _check_that_they_label_one_thing(reader, labelled, answers)
    unlabelled = [(key, row) for key, row in keyed_train if row.label is None]
    draw = _Draw(unlabelled, answers, reader.settings.split_seed, wanted_rows)

    answered = draw.answered_rows()
    own = [_corrected(row, key, answers) for key, row in labelled]
    if _are_unlike(own, answered):
        own = [row._replace(only_trains=True) for row in own]
        reader.notes.append("The data's own labels only train, since the random rows have another mix of classes.")
    train[:] = [*own, *answered]
    for rows, keyed in zip(held, keyed_held, strict=True):
        rows[:] = _held_out(keyed, answers)
        if len(rows) < len(keyed):
            left_out = len(keyed) - len(rows)
            reader.notes.append(f"Test or validation rows with no label that may score are left out: {left_out:,}.")
    reader.notes += [*answers.notes, *draw.notes(), *_on_models_labels(answers)]
    return Overlay(
        unlabelled_rows=sum(key not in answers.by_key for key, _ in unlabelled),
        sample=draw.sample(),
        taken=[*train, *chain(*held), *draw.waiting],
        waiting_rows=len(draw.waiting),
        answered_rows=len(answered),
        classes=answers.classes,
    )


@dataclass(frozen=True)
class _Draw:
    """The random draw from the rows that came without a label, and what the sheets have made of those rows."""

    rows: list[Keyed]
    answers: SheetAnswers
    seed: int
    wanted_rows: int

    @cached_property
    def in_a_sheet(self) -> dict[str, Row]:
        """It has the first row with each key."""
        return {key: row for key, row in reversed(self.rows) if key in self.answers.reasons}

    @cached_property
    def waiting(self) -> list[Row]:
        return [row for key, row in self.in_a_sheet.items() if key not in self.answers.by_key]

    @cached_property
    def in_order(self) -> list[Keyed]:
        """These are the first rows of the draw. It goes by the texts, so it stays when the file is sorted or grows."""
        # An unanswered sheet must not change a run's rows, or a schedule would train again.
        offered = len(self.in_a_sheet) + self.wanted_rows if self.wanted_rows else len(self.answers.by_key)
        copies: Counter[str] = Counter()

        def lot(keyed: Keyed) -> bytes:
            key, _ = keyed
            copies[key] += 1
            return hashlib.blake2b(f"{self.seed} {key} {copies[key]}".encode(), digest_size=8).digest()

        return heapq.nsmallest(SAMPLE_ROWS + ROWS_FOR_EACH_OFFERED * offered, self.rows, key=lot)

    @cached_property
    def times_drawn(self) -> dict[str, int]:
        """Nobody is asked about a text twice, but a draw that meets it again must count, or common texts would not.

        It has the keys of the random rows.
        """
        keys = [key for key in self.answers.by_key if key in self.in_a_sheet and self._is_random(key)]
        if not keys:
            return {}
        drawn = [row for _, row in self.in_order[: MOST_DRAWS_A_ROW * len(keys)]]
        families = _families([*(self.in_a_sheet[key] for key in keys), *drawn]).tolist()
        draws: Counter[int] = Counter()
        for family in families[len(keys) :]:
            if family not in draws and len(draws) == len(keys):
                break
            draws[family] += 1
        answers_for = Counter(families[: len(keys)])
        return {key: max(draws[family] // answers_for[family], 1) for key, family in zip(keys, families, strict=False)}

    def sample(self) -> list[Row]:
        """The first copy of a text stands for all, as it will once it is in a sheet, so they share one vector."""
        keys = dict.fromkeys(key for key, _ in self.in_order if key not in self.answers.by_key)
        first_copies = {key: row for key, row in reversed(self.rows) if key in keys}
        return [first_copies[key] for key in keys]

    def answered_rows(self) -> list[Row]:
        """A row only trains unless it is known to be random, and to have a person's label."""
        rows = []
        for key, answer in self.answers.by_key.items():
            if key in self.in_a_sheet:
                may_score = self._is_random(key) and not answer.source
                row = self.in_a_sheet[key]._replace(label=answer.label, only_trains=not may_score)
                rows += [row] * self.times_drawn.get(key, 1)
        return rows

    def notes(self) -> Iterator[str]:
        answers = self.answers
        if skipped := sum(map(self._is_random, answers.begun - answers.by_key.keys())):
            yield (
                f"Random rows of the sheets that have no label yet: {skipped:,}. "
                "If they were passed over for being hard, the scores are too high."
            )
        if repeats := sum(self.times_drawn.values()) - len(self.times_drawn):
            yield f"The random draw met some labelled texts again, so they count as {counted(repeats, 'more row')}."
        if unexplained := sum(answers.reasons[key] == {""} for key in answers.by_key if key in self.in_a_sheet):
            yield (
                f"Labels whose sheet does not say how they were picked only train: {unexplained:,}. "
                f"If they were drawn at random, write {layout.RANDOM} in a column {layout.PICKED!r}."
            )

    def _is_random(self, key: str) -> bool:
        return layout.RANDOM in self.answers.reasons[key]


def unrelated_rows(rows: list[Row], taken: Sequence[Row]) -> list[Row]:
    """Keeps the first row of each family of near copies, unless one of the `taken` rows is in that family."""
    if not rows:
        return []
    of_the_taken, families = np.split(_families([*taken, *rows]), [len(taken)])
    _, firsts = np.unique(families, return_index=True)
    return [rows[place] for place in np.sort(firsts[~np.isin(families[firsts], of_the_taken)])]


def _families(rows: Sequence[Row]) -> Numbers:
    """Gives the rows of one family the same number, without a look at any label."""
    return families_of([text_key(row.text, row.pair) for row in rows], None)


def _was_picked(key: str, answers: SheetAnswers) -> bool:
    reasons = answers.reasons.get(key, set())
    return layout.RANDOM not in reasons and not reasons.isdisjoint({layout.DIVERSE, layout.UNSURE})


def _persons_label(key: str, answers: SheetAnswers, otherwise: Any) -> Any:
    answer = answers.by_key.get(key)
    return answer.label if answer and not answer.source else otherwise


def _corrected(row: Row, key: str, answers: SheetAnswers) -> Row:
    """A row that came with its label counts as random, unless that label was copied there from a sheet of picks."""
    only_trains = row.only_trains or _was_picked(key, answers)
    return row._replace(label=_persons_label(key, answers, row.label), only_trains=only_trains)


def _are_unlike(own: list[Row], answered: list[Row]) -> bool:
    """Whoever labelled a part of a file may have chosen that part. A permutation test of the classes can show it."""
    counts = [Counter(row.label for row in set(rows) if not row.only_trains) for rows in (own, answered)]
    if not all(counts):
        return False
    labels = sorted({*counts[0], *counts[1]})
    of_the_file, at_random = np.array([[count[label] for label in labels] for count in counts])
    together = of_the_file + at_random
    by_chance = np.random.default_rng(0).multivariate_hypergeometric(together, at_random.sum(), PERMUTATIONS)
    expected = together * at_random.sum() / together.sum()
    distances = ((np.vstack([at_random, by_chance]) - expected) ** 2 / expected).sum(axis=1)
    return bool((distances[1:] >= distances[0]).mean() < BY_CHANCE)


def _held_out(rows: list[Keyed], answers: SheetAnswers) -> list[Row]:
    """The user's own test and validation rows score, so neither a model's label nor a picked row's may fill one in."""
    relabelled = [
        row._replace(label=_persons_label(key, answers, row.label))
        for key, row in rows
        if row.label is not None or not _was_picked(key, answers)
    ]
    return [row for row in relabelled if row.label is not None]


def _check_that_they_label_one_thing(reader: RowReader, labelled: list[Keyed], answers: SheetAnswers) -> None:
    """A column such as `category` is taken for the labels by its name, and the sheets may be about something else."""
    answered = [
        (key, row) for key, row in labelled if key in answers.by_key and layout.SUSPECT not in answers.reasons[key]
    ]
    own_labels = {label for _, row in answered for label in row.labels}
    new_labels = {label for key, row in answered for label in _corrected(row, key, answers).labels}
    if len(answered) >= ENOUGH_TO_COMPARE and len(new_labels) > 1 and own_labels.isdisjoint(new_labels):
        raise DataError(
            f"The data's column {some(reader.label_columns)} is read as labels, and the sheets have quite other "
            f"classes. To leave it out, name a column that the data lacks, as in {option('--label-column', 'none')}."
        )


def _on_models_labels(answers: SheetAnswers) -> Iterator[str]:
    places = [answer.where for answer in answers.by_key.values() if answer.source]
    if places:
        yield (
            f"Labels that name a {layout.SOURCE!r} are taken for a model's: {len(places):,}, as at {places[0]}. They "
            "only train, and replace no label that the data has. If they are a person's, empty that column."
        )
