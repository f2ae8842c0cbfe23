"""Reads the columns of a table for their roles, and finds the cells that cannot play them."""

from rungway.data.errors import some
from rungway.data.labels import label_name, listed, why_not_listed
from rungway.data.source import side_of
from rungway.data.table import Failed, Table, Unlabelled, as_text
from rungway.spelling import option
from rungway.trainer.runtime.inputs import Inputs, NormalForm, in_form

FAULTY_CELL = "0"
"""This stands in for a cell that has been reported. It passes as a text, a label and a flag, so it is reported once."""


class ColumnReader:
    """Reads one part of a table. The faults are collected, to be reported in the order of the rows."""

    def __init__(self, part: Table, skip_empty: bool, normal_form: NormalForm, may_lack_labels: bool = False) -> None:
        self.part = part
        self.normal_form = normal_form
        self.skipped: set[int] = set()
        """The positions of the rows that are left out for an empty cell."""
        self.unlabelled: set[int] = set()
        """An empty cell is no fault in these rows, which only leave a smaller pool."""
        self._skip_empty = skip_empty
        self._may_lack_labels = may_lack_labels
        self._faults: list[tuple[int, str]] = []

    def texts(self, role: str, columns: list[int], inputs: Inputs) -> list[str]:
        by_column = [[as_text(cell) for cell in self.values(role, column)] for column in columns]
        if len(columns) == 1:
            [texts] = by_column
        else:
            texts = [inputs.join(cells) for cells in zip(*by_column, strict=True)]
        for index, text in enumerate(texts):
            if not text.strip():
                self._found_empty(index, role, columns)
        return [in_form(text, self.normal_form) for text in texts]

    def names(self, role: str, column: int) -> list[str | None]:
        """Gives None for a row that is not labelled yet."""
        cells = self.values(role, column)
        typed = [as_text(cell) for cell in cells]
        # Equal names share one string, since there are few of them and many rows.
        name_of = {text: label_name(text, self.normal_form) for text in set(typed)}
        names: list[str | None] = [name_of[text] for text in typed]
        for index, name in enumerate(names):
            if name:
                continue
            if role == "label" and (self._may_lack_labels or isinstance(cells[index], Unlabelled)):
                names[index] = None
            else:
                self._found_empty(index, role, [column])
        return names

    def sides(self, column: int) -> list[str | None]:
        names = self.names("split", column)
        unknown = {name for name in set(names) if name and not side_of(name)}
        for index, name in enumerate(names):
            if name in unknown:
                self.report(index, "split", [column], f"is {name!r}, and not train, validation or test")
        return names

    def values(self, role: str, column: int) -> list[object]:
        """Gives one value for each row. A list of one label is that label."""
        cells = [row[column] for row in self.part.rows]
        if set(map(type, cells)).isdisjoint({list, dict, Failed}):
            return cells
        return [self._single_value(cell, index, role, column) for index, cell in enumerate(cells)]

    def report(self, index: int, role: str, columns: list[int], cause: str) -> None:
        noun = "columns" if len(columns) > 1 else "column"
        names = some([self.part.columns[column] for column in columns])
        self._faults.append((index, f"the {role} ({noun} {names}) {cause}"))

    def problems(self) -> list[str]:
        in_order = sorted(self._faults, key=lambda fault: fault[0])
        return [f"{self.part.where(index)}: {message}." for index, message in in_order]

    def _single_value(self, cell: object, index: int, role: str, column: int) -> object:
        labels = listed(cell) if role == "label" else None
        if labels is not None and len(labels) <= 1:
            return labels[0] if labels else ""
        if labels:
            cause = f"is a list of several labels; add {option('--multi-label')}"
        elif role == "label" and (stray := why_not_listed(cell)):
            cause = stray
        elif isinstance(cell, list | dict):
            cause = "is a list or an object; each row needs exactly one"
        elif isinstance(cell, Failed):
            cause = cell.cause
        else:
            return cell
        self.report(index, role, [column], cause)
        return FAULTY_CELL

    def _found_empty(self, index: int, role: str, columns: list[int]) -> None:
        if self._skip_empty or index in self.unlabelled:
            self.skipped.add(index)
        else:
            self.report(index, role, columns, f"is empty; {option('--skip-empty')} leaves such rows out")
