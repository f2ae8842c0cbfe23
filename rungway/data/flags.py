"""Columns that say of one label, for each row, whether the row has it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from rungway.data.table import Table, as_text, trimmed

FLAGS = dict.fromkeys(("true", "yes", "y", "x"), True) | dict.fromkeys(("false", "no", "n", ""), False)
ZERO_OR_ONE = re.compile(r"([01])([.,]0+)?(e[+-]?0+)?")
NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?")
UNSURE = re.compile(r"\W+|-1([.,]0+)?|0?[.,]50*|n/?a|nan|null|maybe|unsure|unknown|unclear")
"""These are what people put in a 0/1 column where they cannot tell."""
LEAST_SHARE_OF_FLAGS = 0.8
FEW_STRAYS = 3
KEPT_STRAYS = 100


def flag_of(cell: object) -> bool | None:
    """Tells whether a cell of a 0/1 column says yes. Gives None if it says neither yes nor no."""
    typed = trimmed(as_text(cell)).lower()
    if typed in FLAGS:
        return FLAGS[typed]
    number = ZERO_OR_ONE.fullmatch(typed)
    return number[1] == "1" if number else None


@dataclass
class Tally:
    """The filled cells of one column."""

    yes: int = 0
    no: int = 0
    filled: int = 0
    strays: set[str] = field(default_factory=set)
    """Some of the values that say neither yes nor no."""

    def add(self, cell: str, count: int) -> None:
        self.filled += count
        flag = flag_of(cell)
        if flag:
            self.yes += count
        elif flag is not None:
            self.no += count
        elif len(self.strays) < KEPT_STRAYS:
            self.strays.add(cell.lower())

    @property
    def resembles_flags(self) -> bool:
        are_most_flags = 2 * (self.yes + self.no) >= self.filled
        return self.yes > 0 and self.no > 0 and (are_most_flags or len(self.strays) <= FEW_STRAYS)

    @property
    def is_flags(self) -> bool:
        """A column with many stray values still counts, unless they are numbers, as in a count or a rating."""
        flags = self.yes + self.no
        if flags == 0:
            return False
        unexplained = [stray for stray in self.strays if not UNSURE.fullmatch(stray)]
        if flags >= LEAST_SHARE_OF_FLAGS * self.filled or not unexplained:
            return True
        return self.resembles_flags and not any(map(NUMBER.fullmatch, unexplained))


def tally_columns(parts: Iterable[Table], taken: Collection[int] = ()) -> dict[int, Tally]:
    """Tallies the columns that have a name, and are not `taken` for something else."""
    tallies: dict[int, Tally] = defaultdict(Tally)
    for part in parts:
        for column, name in enumerate(part.columns):
            if not name or column in taken:
                continue
            tally = tallies[column]
            for cell, count in Counter(as_text(row[column]).strip()[:20] for row in part.rows).items():
                if cell:
                    tally.add(cell, count)
    return tallies


def flag_columns(parts: Iterable[Table], taken: Collection[int] = ()) -> list[int]:
    """Finds the columns of yes and no. A stray value is reported when it is read, and costs no column."""
    return [column for column, tally in tally_columns(parts, taken).items() if tally.is_flags]
