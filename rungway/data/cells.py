"""Reads the columns of a table for their roles, and finds the cells that cannot play them."""

from typing import Any, NamedTuple

from rungway.data.errors import some
from rungway.data.labels import flag_of, listed, trimmed
from rungway.data.source import side_of
from rungway.data.table import Failed, Table, Unlabelled, as_text
from rungway.trainer.runtime.inputs import Inputs


class Typed(NamedTuple):
    """A label; or, if `uncut`, a cell that may hold several. Where to cut is known once all cells have been seen."""

    text: str
    uncut: bool = False


class Cells:
    """A part's columns, each read for its role. The faults are collected, to be reported in the order of the rows."""

    def __init__(self, part: Table, skip_empty: bool) -> None:
        self.part, self.nothing, self._skip_empty = part, [None] * len(part.rows), skip_empty
        self.skipped: set[int] = set()
        self.faults: list[tuple[int, str]] = []

    def texts(self, role: str, columns: list[int], inputs: Inputs) -> list[str]:
        each = [list(map(as_text, self._plain(role, column))) for column in columns]
        texts = list(map(inputs.join, zip(*each, strict=True))) if each[1:] else each[0]
        self._require(role, columns, texts)
        return texts

    def names(self, role: str, column: int) -> list[str | None]:
        """Equal ones share a string, since there are few of them and many rows."""
        cells = self._plain(role, column)
        typed = list(map(as_text, cells))
        shared = {each: trimmed(each) for each in set(typed)}
        names = [shared[each] for each in typed]
        waiting = [role == "label" and isinstance(cell, Unlabelled) for cell in cells]
        self._require(role, [column], ["-" if waits else name for name, waits in zip(names, waiting, strict=True)])
        return [None if waits else name for name, waits in zip(names, waiting, strict=True)]

    def sides(self, column: int) -> list[str | None]:
        names = self.names("split", column)
        strange = {name for name in set(names) if name and not side_of(name)}
        for index in (index for index, name in enumerate(names) if name in strange):
            self._fault(index, "split", [column], f"is {names[index]!r}, and not train, validation or test")
        return names

    def labels(self, column: int) -> list[Any]:
        found: list[Any] = []
        for index, cell in enumerate(row[column] for row in self.part.rows):
            if (items := listed(cell)) is None and (cause := _not_a_value(cell)):
                self._fault(index, "label", [column], cause if isinstance(cell, Failed) else "is not a list of names")
            own = [Typed(trimmed(as_text(cell)), True)] if items is None else [Typed(as_text(item)) for item in items]
            found.append(None if isinstance(cell, Unlabelled) else own)
        return found

    def flags(self, column: int) -> list[Any]:
        flags = list(map(flag_of, cells := self._plain("label", column)))
        for index in (index for index, flag in enumerate(flags) if flag is None):
            self._fault(index, "label", [column], f"is {as_text(cells[index])[:40]!r}, and not 0 or 1")
        return [[Typed(self.part.columns[column])] if flag else [] for flag in flags]

    def _plain(self, role: str, column: int) -> list[object]:
        """A list of one label is that label. A cell that is no value is reported, and then counts as filled."""
        cells = [row[column] for row in self.part.rows]
        if set(map(type, cells)) & {list, dict, Failed}:
            for index, cell in enumerate(cells):
                items = listed(cell) if role == "label" else None
                if items is not None and not items[1:]:
                    cells[index] = items[0] if items else ""
                elif cause := "is a list of several labels; add --multi-label" if items else _not_a_value(cell):
                    self._fault(index, role, [column], cause)
                    cells[index] = "0"
        return cells

    def _require(self, role: str, columns: list[int], values: list[str]) -> None:
        if not all(map(str.strip, values)):
            for index in (index for index, value in enumerate(values) if not value.strip()):
                if self._skip_empty:
                    self.skipped.add(index)
                else:
                    self._fault(index, role, columns, "is empty; --skip-empty leaves such rows out")

    def _fault(self, index: int, role: str, columns: list[int], cause: str) -> None:
        names = some([self.part.columns[column] for column in columns])
        self.faults.append((index, f"the {role} (column{'s' * bool(columns[1:])} {names}) {cause}"))


def _not_a_value(cell: object) -> str | None:
    if isinstance(cell, list | dict):
        return "is a list or an object; each row needs exactly one"
    return cell.cause if isinstance(cell, Failed) else None
