"""What can be wrong with a table."""

from collections.abc import Collection, Sequence
from itertools import islice

SHOWN_PROBLEMS = 10


class DataError(Exception):
    """A table cannot be used as it is. The message names the file, the line and the cause."""


class Problems:
    """Keeps the first few, so that a file that is wrong throughout floods neither the terminal nor memory."""

    def __init__(self, problems: Sequence[str] = ()) -> None:
        self.shown, self.count = list(problems[:SHOWN_PROBLEMS]), len(problems)

    def add(self, problem: str) -> None:
        self.count += 1
        if self.count <= SHOWN_PROBLEMS:
            self.shown.append(problem)

    def raise_any(self) -> None:
        if self.count:
            raise DataError(str(self))

    def __str__(self) -> str:
        hidden = self.count - len(self.shown)
        return "\n".join([*self.shown, *([f"... and {hidden:,} more"] if hidden else [])])


def some(names: Collection[str], shown: int = 5) -> str:
    return ", ".join(map(repr, islice(names, shown))) + (f" and {len(names) - shown:,} more" * (len(names) > shown))
