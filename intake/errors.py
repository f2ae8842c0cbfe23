"""What can be wrong with a table."""

from collections.abc import Sequence

SHOWN_PROBLEMS = 10


class DataError(Exception):
    """A table cannot be used as it is. The message names the file, the line and the cause."""


def list_problems(problems: Sequence[str]) -> str:
    """One problem a line, cut short so that a file that is wrong throughout does not flood the terminal."""
    lines = list(problems[:SHOWN_PROBLEMS])
    if len(problems) > SHOWN_PROBLEMS:
        lines.append(f"... and {len(problems) - SHOWN_PROBLEMS:,} more")
    return "\n".join(lines)
