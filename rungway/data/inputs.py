"""Which columns make a model's text, and how they are joined or paired."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Inputs:
    text_columns: tuple[str, ...]
    pair_column: str | None = None
    separator: str = "\n"

    @classmethod
    def of_model(cls, about: Mapping[str, Any]) -> Self:
        """`about` is its classifier.json."""
        stored = about["inputs"]
        return cls(**stored | {"text_columns": tuple(stored["text_columns"])})

    @property
    def columns(self) -> list[str]:
        return [*self.text_columns, *([] if self.pair_column is None else [self.pair_column])]

    def join(self, cells: Sequence[str]) -> str:
        """Gives the empty string if none holds any text."""
        return self.separator.join(filter(str.strip, cells))

    def compose(self, cells: Sequence[str]) -> str | tuple[str, str]:
        """What a model is given for the cells of `columns`."""
        return self.join(cells) if self.pair_column is None else (self.join(cells[:-1]), cells[-1])

    def __str__(self) -> str:
        paired = "" if self.pair_column is None else f", paired with {self.pair_column!r}"
        return " + ".join(map(repr, self.text_columns)) + paired
