"""Which columns make a model's text, and how a row becomes that text."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal

Text = str | tuple[str, str]
"""What a model is given for one row: a text, or a pair."""
NormalForm = Literal["NFC"] | None
"""The Unicode form that texts are brought to. With None they stay as they were typed, as in earlier releases."""
NFC: Final = "NFC"
MISSING_VALUES = ("None", "nan", "<NA>", "NaT")
"""How Python, NumPy and pandas print their missing values. An export may not import pandas to ask."""


class NotATextError(TypeError, ValueError):
    """A row has the wrong columns, or a cell that is neither a text nor empty."""


@dataclass(frozen=True)
class Inputs:
    text_columns: tuple[str, ...]
    pair_column: str | None = None
    separator: str = "\n"
    normal_form: NormalForm = field(default=None, compare=False)
    """It is not compared, since runs that have the same rows train alike whether or not they record it."""

    @property
    def is_paired(self) -> bool:
        return self.pair_column is not None

    @property
    def columns(self) -> list[str]:
        if self.pair_column is None:
            return list(self.text_columns)
        return [*self.text_columns, self.pair_column]

    def join(self, cells: Sequence[str]) -> str:
        """Gives the empty string if no cell holds any text."""
        return self.separator.join(cell for cell in cells if cell.strip())

    def compose(self, cells: Sequence[str]) -> Text:
        """Takes a cell for each of `columns`."""
        if self.is_paired:
            return self.join(cells[:-1]), cells[-1]
        return self.join(cells)

    def normalised(self, text: Text) -> Text:
        if isinstance(text, str):
            return in_form(text, self.normal_form)
        return in_form(text[0], self.normal_form), in_form(text[1], self.normal_form)

    def text_of(self, row: object) -> Text | None:
        """Takes a text, a sequence with a cell for each column, or a mapping that has the columns.

        The text columns may come joined already. A row without text, or with only half of a pair, gives None.
        """
        if row is None:
            return None
        if isinstance(row, str) and not self.is_paired:  # this usual case is worth a short cut
            return without_half_characters(row) if row.strip() else None
        cells = [_readable(cell) for cell in self._cells_of(row)]
        text = self.compose(cells)
        halves = [text] if isinstance(text, str) else text
        return text if all(half.strip() for half in halves) else None

    def _cells_of(self, row: object) -> Sequence[object]:
        if isinstance(row, Mapping):
            cells = [row[name] for name in self.columns if name in row]
            allowed_counts = {len(self.columns)}
        else:
            cells = list(row) if isinstance(row, Iterable) and not isinstance(row, str | bytes) else [row]
            allowed_counts = {len(self.columns), 2 if self.is_paired else 1}
        if len(cells) not in allowed_counts:
            raise NotATextError(f"The model takes a text for each of its columns, which are {self.columns}.")
        return cells

    def __str__(self) -> str:
        joined = " + ".join(map(repr, self.text_columns))
        return f"{joined}, paired with {self.pair_column!r}" if self.is_paired else joined


def characters_in(text: Text) -> int:
    return len(text) if isinstance(text, str) else len(text[0]) + len(text[1])


def in_form(text: str, normal_form: NormalForm) -> str:
    return unicodedata.normalize(normal_form, text) if normal_form else text


def without_half_characters(text: str) -> str:
    """JSON and file names can hold half of a surrogate pair, which no tokenizer accepts."""
    return text.encode(errors="replace").decode()


def _readable(cell: object) -> str:
    if not isinstance(cell, str):
        if str(cell) in MISSING_VALUES:
            return ""
        raise NotATextError(f"The model takes texts, and was given a value of type {type(cell).__name__}.")
    return without_half_characters(cell)
