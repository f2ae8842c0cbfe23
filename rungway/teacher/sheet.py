"""Writes what a teacher has answered as a sheet."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rungway.data.labels import separator_for, spelling_key
from rungway.data.sheets import layout
from rungway.data.sheets.draw import unbroken_start
from rungway.data.sheets.writing import Question, check_destination, keep_a_copy, table_for
from rungway.disk import explaining_failed_writes
from rungway.files import replacing
from rungway.teacher.pool import TeachersPool
from rungway.teacher.prompt import Label


@dataclass(frozen=True)
class TeachersSheet:
    pool: TeachersPool
    questions: list[Question]

    @classmethod
    def of(cls, pool: TeachersPool, given_up: Collection[str] = ()) -> "TeachersSheet":
        """It has every stored answer for the data's rows that the user's other sheets lack."""
        answers = pool.store.answers
        rows = pool.not_in_the_sheets(pool.dataset.rows) | pool.rows
        rows = {key: row for key, row in rows.items() if key in answers and not row.teacher}
        at_random = unbroken_start(
            pool.rows, {*answers, *given_up, *pool.store.failed_before}, pool.dataset.overlay.taken
        )
        questions = []
        for key, row in rows.items():
            bought = answers[key]
            details = {
                layout.LABEL: _cell_for(bought.label, pool),
                layout.SUGGESTED: _cell_for(bought.label, pool),  # by this, a person's correction shows
                layout.SOURCE: pool.model,
                layout.PRICE: round(bought.usd, 10),
                layout.EXAMPLES: " ".join(bought.examples) or None,
            }
            questions.append(Question(row, layout.RANDOM if key in at_random else bought.picked, details=details))
        return cls(pool, questions)

    @property
    def rows_without_a_label(self) -> int:
        return sum(question.details[layout.LABEL] is None for question in self.questions)

    def write(self, out: Path, *, is_the_users: bool) -> None:
        pool = self.pool
        more_columns = [layout.PRICE]
        if any(question.details[layout.EXAMPLES] for question in self.questions):
            more_columns.append(layout.EXAMPLES)
        classes = list(pool.prompt.classes)
        writer, table = table_for(out, self.questions, pool.dataset, pool.data, classes, more_columns=more_columns)
        if is_the_users and not pool.store.has_written(out, str(pool.data.train)):
            check_destination(out, pool.data)  # somebody may have saved answers there while we worked
            keep_a_copy(out)
        with explaining_failed_writes(out), replacing(out) as scratch:
            writer.write(table.columns, [table], scratch)
            if is_the_users:
                pool.store.note_sheet(scratch, str(pool.data.train))


def _cell_for(label: Label | None, pool: TeachersPool) -> str | None:
    if not isinstance(label, tuple):
        return label
    classes = list(pool.prompt.classes)
    means_none = "-" if layout.NO_LABEL in map(spelling_key, classes) else layout.NO_LABEL
    return (pool.data.label_separator or separator_for(classes)).join(label) or means_none
