"""The random draw from the rows that came without a label, and which of the answered rows may score for it."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np

from rungway.data.keys import text_key
from rungway.data.near_copies import Numbers, families_of
from rungway.data.rows import Row
from rungway.data.sheets import layout
from rungway.data.sheets.answers import SheetAnswers
from rungway.wording import counted

SAMPLE_ROWS = 20_000
ROWS_FOR_EACH_OFFERED = 3
"""The sample grows by so many for each row that a sheet has taken."""
MOST_DRAWS_A_ROW = 10
"""On average, a random row stands for no more draws than this."""

Keyed = tuple[str, Row]
"""A row, after its `row_key`."""


@dataclass(frozen=True)
class Draw:
    rows: list[Keyed]
    answers: SheetAnswers
    seed: int
    wanted_rows: int
    teachers_rows_score: bool
    """If so, the rows that were drawn for a teacher are random rows too."""

    @cached_property
    def in_a_sheet(self) -> dict[str, Row]:
        """It has the first row with each key."""
        reasons, answered = self.answers.reasons, self.answers.by_key
        return {key: row for key, row in reversed(self.rows) if key in reasons or key in answered}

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
    def distinct(self) -> dict[str, Row]:
        """The first copy of a text stands for all, as it will once it is in a sheet, so they share one vector."""
        keys = dict.fromkeys(key for key, _ in self.in_order)
        first_copies = {key: row for key, row in reversed(self.rows) if key in keys}
        return {key: first_copies[key] for key in keys}

    @cached_property
    def times_drawn(self) -> dict[str, int]:
        """Nobody is asked about a text twice, but a draw that meets it again must count, or common texts would not.

        It has the keys of the random rows.
        """
        keys = [key for key in self.answers.by_key if key in self.in_a_sheet and self._is_random(key)]
        if not keys:
            return {}
        drawn = [row for _, row in self.in_order[: MOST_DRAWS_A_ROW * len(keys)]]
        families = families_by_text([*(self.in_a_sheet[key] for key in keys), *drawn]).tolist()
        answers_for = Counter(families[: len(keys)])
        draws: Counter[int] = Counter()
        for family in families[len(keys) :]:
            if family not in draws and len(draws) == len(answers_for):
                break
            draws[family] += 1
        return {key: max(draws[family] // answers_for[family], 1) for key, family in zip(keys, families, strict=False)}

    def sample(self) -> list[Row]:
        return [row for key, row in self.distinct.items() if key not in self.answers.by_key]

    def drawn_for_a_person(self) -> list[Row]:
        return [row for key, row in self.in_a_sheet.items() if layout.RANDOM in self.answers.reasons.get(key, ())]

    def answered_rows(self) -> list[Row]:
        rows = []
        for key, answer in self.answers.by_key.items():
            if key in self.in_a_sheet:
                changes = {"label": answer.label, "only_trains": not self._is_random(key), "teacher": answer.source}
                rows += [self.in_a_sheet[key]._replace(**changes)] * self.times_drawn.get(key, 1)
        return rows

    def notes(self) -> Iterator[str]:
        answers = self.answers
        drawn = [key for key in answers.begun if layout.RANDOM in answers.reasons[key]]
        if skipped := sum(not is_a_persons_random_row(key, answers) for key in drawn):
            yield (
                f"Random rows of the sheets that have no label yet: {skipped:,}. "
                "If they were skipped for being hard, the scores are too high."
            )
        if repeats := sum(self.times_drawn.values()) - len(self.times_drawn):
            yield f"The random draw met some labelled texts again, so they count as {counted(repeats, 'more row')}."
        if unexplained := sum(answers.reasons.get(key) == {""} for key in answers.by_key if key in self.in_a_sheet):
            yield (
                f"Labels whose sheet does not say how they were picked only train: {unexplained:,}. "
                f"If they were drawn at random, write {layout.RANDOM} in a column {layout.PICKED!r}."
            )

    def _is_random(self, key: str) -> bool:
        return key in self._drawn_for_a_teacher or is_a_persons_random_row(key, self.answers)

    @cached_property
    def _drawn_for_a_teacher(self) -> set[str]:
        """A later sheet's draw passes over the rows that an earlier one picked. Without those, it would be too easy."""
        answers = self.answers
        if not (self.teachers_rows_score and answers.drawn_for_a_teacher):
            return set()
        if answers.by_key.keys() <= answers.drawn_for_a_teacher:
            return answers.drawn_for_a_teacher
        asked = {*answers.by_key, *answers.of_teachers}
        return answers.drawn_for_a_teacher | unbroken_start(self.distinct, asked, taken=[])


def is_a_persons_random_row(key: str, answers: SheetAnswers) -> bool:
    return key in answers.answered_unprompted and layout.RANDOM in answers.reasons.get(key, ())


def unbroken_start(draw: dict[str, Row], asked: Collection[str], taken: Sequence[Row]) -> set[str]:
    """Gives the keys of the draw's first rows, as far as none was passed over. Those are a random sample.

    Near copies of a row that was asked about, or is `taken`, are passed over on purpose.
    """
    if all(key in asked for key in draw):
        return set(draw)
    keys = list(draw)[: SAMPLE_ROWS + ROWS_FOR_EACH_OFFERED * len(asked)]
    families = families_by_text([*(draw[key] for key in keys), *taken]).tolist()
    family_of = dict(zip(keys, families, strict=False))
    met = {*families[len(keys) :], *(family for key, family in family_of.items() if key in asked)}
    return set(takewhile(lambda key: family_of[key] in met, keys))


def unrelated_rows(rows: list[Row], taken: Sequence[Row]) -> list[Row]:
    """Keeps the first row of each family of near copies, unless one of the `taken` rows is in that family."""
    if not rows:
        return []
    of_the_taken, families = np.split(families_by_text([*taken, *rows]), [len(taken)])
    _, firsts = np.unique(families, return_index=True)
    return [rows[place] for place in np.sort(firsts[~np.isin(families[firsts], of_the_taken)])]


def are_related(rows: Sequence[Row], others: Sequence[Row]) -> list[bool]:
    """Says of each row whether one of the `others` is the same text, or a near copy."""
    if not (rows and others):
        return [False] * len(rows)
    of_the_rows, of_the_others = np.split(families_by_text([*rows, *others]), [len(rows)])
    are_among_them: list[bool] = np.isin(of_the_rows, of_the_others).tolist()
    return are_among_them


def families_by_text(rows: Sequence[Row]) -> Numbers:
    """Gives the rows of one family the same number, without a look at any label."""
    return families_of([text_key(row.text, row.pair) for row in rows], None)
