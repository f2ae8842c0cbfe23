"""What can be wrong with a table."""

from collections.abc import Iterable

SHOWN_PROBLEMS = 10


class DataError(Exception):
    """A table cannot be used as it is. The message names the file, the line and the cause."""


class Problems:
    """Keeps the first few, so that a file that is wrong throughout floods neither the terminal nor memory."""

    def __init__(self) -> None:
        self.shown: list[str] = []
        self.count = 0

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


def list_problems(problems: Iterable[str]) -> str:
    """One problem a line."""
    listed = Problems()
    for problem in problems:
        listed.add(problem)
    return str(listed)
