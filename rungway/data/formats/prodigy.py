"""Prodigy's exports, in which a row's `answer` says whether its label was accepted.

Each task is one row, so several yes-or-no tasks about one text are not merged into a set of labels.
"""

from collections import Counter
from dataclasses import replace
from itertools import compress

from rungway.data.table import Table, as_text
from rungway.spelling import option
from rungway.wording import counted

ACCEPT, REJECT, IGNORE = "accept", "reject", "ignore"
OWN_COLUMNS = ("_input_hash", "_task_hash", "_view_id")


def answer_column(table: Table) -> int | None:
    """Gives None unless the table is Prodigy's, as its own columns or else its answers show."""
    if "answer" not in table.columns:
        return None
    column = table.columns.index("answer")
    answers = {as_text(row[column]) for row in table.rows}
    has_own_columns = any(name in table.columns for name in OWN_COLUMNS)
    has_its_answers = ACCEPT in answers and answers <= {ACCEPT, REJECT, IGNORE}
    return column if has_own_columns or has_its_answers else None


def chosen_column(table: Table) -> int | None:
    """A task that offers options lists those that were chosen under `accept`."""
    if "accept" in table.columns and answer_column(table) is not None:
        return table.columns.index("accept")
    return None


class AnswerFilter:
    """Leaves out the rows of one table whose label was rejected, or that were ignored."""

    def __init__(self, first: Table, label_columns: list[int]) -> None:
        self._source = first.source
        self._column = answer_column(first)
        # If the answer is itself the label, the rejected rows are the negative class.
        self._unwanted = {IGNORE} if self._column in label_columns else {REJECT, IGNORE}
        self._left_out: Counter[str] = Counter()
        self._label_columns = label_columns
        self._labels: set[str] = set()

    def kept(self, part: Table) -> Table:
        if self._column is None:
            return part
        answers = [as_text(row[self._column]) for row in part.rows]
        self._left_out.update(answer for answer in answers if answer in self._unwanted)
        is_kept = [answer not in self._unwanted for answer in answers]
        rows = list(compress(part.rows, is_kept))
        self._labels.update(as_text(row[column]) for row in rows for column in self._label_columns)
        return replace(part, rows=rows, lines=list(compress(part.lines, is_kept)))

    def notes(self) -> list[str]:
        counts = [
            counted(self._left_out[answer], f"{adjective} row")
            for answer, adjective in ((REJECT, "rejected"), (IGNORE, "ignored"))
            if self._left_out[answer]
        ]
        if not counts:
            return []
        note = f"{self._source}: Prodigy's 'answer' leaves out {' and '.join(counts)}."
        if self._left_out[REJECT] and len(self._labels) == 1:
            note += f" To train its one label on the rejected rows too, use {option('--label-column', 'answer')}."
        return [note]
