"""What can be wrong with a table."""

from collections.abc import Collection, Sequence
from itertools import islice

SHOWN_PROBLEMS = 10


class DataError(Exception):
    """A table cannot be used as it is. The message names the file, the line and the cause."""

    def __init__(self, message: str, *, brief: str | None = None) -> None:
        """`brief` is the first sentence of a long message, for a note that only mentions the fault."""
        super().__init__(message)
        self.brief = brief or message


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
            raise DataError(str(self), brief=self.shown[0])

    def __str__(self) -> str:
        lines = list(self.shown)
        if self.count > len(self.shown):
            lines.append(f"... and {self.count - len(self.shown):,} more")
        return "\n".join(lines)


def some(names: Collection[str], shown: int = 5) -> str:
    """Quotes the first few names, and counts the rest."""
    quoted = ", ".join(map(repr, islice(names, shown)))
    if len(names) > shown:
        return f"{quoted} and {len(names) - shown:,} more"
    return quoted
