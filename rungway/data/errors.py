"""What can be wrong with a table."""

from collections.abc import Collection, Sequence
from itertools import islice

SHOWN_PROBLEMS = 10


class DataError(Exception):
    """A table cannot be used as it is. The message names the file, the line and the cause."""

    def __init__(self, *lines: str, brief: str | None = None) -> None:
        """Each of the `lines` is one problem. `brief` is the first without its details, for a note to quote."""
        super().__init__("\n".join(lines))
        self.lines = list(lines)
        self.brief = brief or lines[0]


class Problems:
    """Keeps the first few, so that a file that is wrong throughout floods neither the terminal nor memory."""

    def __init__(self, problems: Sequence[str] = ()) -> None:
        self.shown = list(problems[:SHOWN_PROBLEMS])
        self.count = len(problems)

    def add(self, problem: str) -> None:
        self.count += 1
        if self.count <= SHOWN_PROBLEMS:
            self.shown.append(problem)

    def raise_any(self) -> None:
        if self.count:
            raise DataError(*self._lines())

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> list[str]:
        hidden = self.count - len(self.shown)
        return [*self.shown, f"... and {hidden:,} more"] if hidden else self.shown


def some(names: Collection[str], shown: int = 5) -> str:
    """Quotes the first few names, and counts the rest."""
    quoted = ", ".join(map(repr, islice(names, shown)))
    if len(names) > shown:
        return f"{quoted} and {len(names) - shown:,} more"
    return quoted
