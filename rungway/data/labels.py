"""Labels as people write them: several in a cell, a column for each, and near twins."""

import ast
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import combinations

from rungway.data.table import Table, as_text

INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"
SEPARATORS = ";|,#\n\t\u3001\uff0c\uff1b"
LIST_MARKS = " \t\r[]{}()'\""
# As Python, NumPy, JSON and PostgreSQL print a list: ['a', 'b'], ['a' 'b'], ("a",), {a,b}.
WRITTEN_LIST = re.compile(r"""\[[^][]*]|\[\s*['"].*['"]\s*]|\{[^{}]*}|\((?:\s*['"].*|[\d\s,]*)\)|set\(\)""", re.DOTALL)
QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
FLAGS = dict.fromkeys(("true", "yes", "y", "x"), True) | dict.fromkeys(("false", "no", "n", ""), False)
ZERO_OR_ONE = re.compile(r"([01])([.,]0+)?(e[+-]?0+)?")
PLACEHOLDERS = {"-", "?", "nan", "unsup", "unlabeled", "unlabelled"}
SHOWN_TWINS = 5


def trimmed(label: str) -> str:
    """Without padding, including what a copy from a web page brings along unseen."""
    while (shorter := label.strip().strip(INVISIBLE)) != label:
        label = shorter
    return label


def spelling_key(label: str) -> str:
    """Equal for labels that differ only in case, in spacing or in how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFC", label).casefold().split())


def label_notes(labels: list[str], multi_label: bool) -> list[str]:
    spellings = defaultdict(list)
    for label in labels:
        spellings[spelling_key(label)].append(label)
    twins = [same for same in spellings.values() if len(same) > 1]
    notes = [
        f"Labels {' and '.join(map(repr, same))} differ only in "
        f"{'case' if len(set(map(str.casefold, same))) == 1 else 'spacing or encoding'}, "
        "and count as different classes."
        for same in twins[:SHOWN_TWINS]
    ]
    if len(twins) > SHOWN_TWINS:
        notes.append(f"More sets of labels that differ as little: {len(twins) - SHOWN_TWINS:,}.")
    # Among -1, 0 and 1 alone, -1 is the negative class.
    for label in (label for label in labels if label.lower() in PLACEHOLDERS or (label == "-1" and "2" in labels)):
        notes.append(f"{label!r} is read as a class. If it means that a row has no label, use --skip-label={label}.")
    if not multi_label and (combined := _combinations(labels)):
        notes.append(
            f"Labels such as {combined[0]!r} look like several labels in one cell ({len(combined):,} of them); "
            "each combination counts as a class of its own unless you add --multi-label."
        )
    return notes


def flag_of(cell: object) -> bool | None:
    """Whether a cell of a 0/1 column says yes. None if it says neither."""
    if (flag := FLAGS.get(typed := trimmed(as_text(cell)).lower())) is None and (
        number := ZERO_OR_ONE.fullmatch(typed)
    ):
        return number[1] == "1"
    return flag


def flag_columns(parts: Iterable[Table], taken: Collection[int] = ()) -> list[int]:
    """The named columns that hold little but yes and no. A stray value is to be reported, not to cost its column."""
    filled, flags = Counter[int](), Counter[int]()
    for part in parts:
        for column in (column for column, name in enumerate(part.columns) if name and column not in taken):
            for cell, count in Counter(as_text(row[column])[:20] for row in part.rows).items():
                filled[column] += count * bool(cell.strip())
                flags[column] += count * bool(cell.strip() and flag_of(cell) is not None)
    return [column for column, count in filled.items() if count and flags[column] >= 0.8 * count]


def listed(cell: object) -> list[object] | None:
    """The items of a cell that is a list, or is Label Studio's wrapping of one."""
    if isinstance(cell, dict) and list(cell) == ["choices"]:
        cell = cell["choices"]
    return cell if isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell) else None


def split_cells(cells: Collection[str], whole: set[str], separator: str | None) -> tuple[dict[str, list[str]], str]:
    """Gives each cell's labels, and the separators between them if those are in doubt. `whole` are known labels.

    The separators are those that leave the fewest distinct labels, so that `Bills, overdue;Cards` is cut only at the
    semicolon if the other cells call for that.
    """
    lists = {cell: items for cell in cells if (items := _written_list(cell)) is not None}
    whole = whole.union(*lists.values())
    lists |= {cell: [cell] for cell in cells if cell in whole}
    others = [cell for cell in cells if cell not in lists]

    def cut(marks: Iterable[str]) -> dict[str, list[str]]:
        pattern = re.compile("|".join(map(_between_labels, marks)) or "$^")
        return {cell: pattern.split(cell) for cell in others}

    def distinct(marks: Iterable[str]) -> int:
        return len({trimmed(part) for parts in cut(marks).values() for part in parts} - {""})

    seen = [mark for mark in SEPARATORS if any(map(re.compile(_between_labels(mark)).search, others))]
    choices = [marks for size in range(len(seen)) for marks in combinations(seen, size + 1)] or [(), (" ",)]
    chosen = (separator,) if separator else min(choices, key=distinct)
    in_doubt = not separator and (chosen[1:] or chosen == (" ",) or distinct(chosen) > distinct(()))
    return lists | cut(chosen), "".join(chosen) if in_doubt else ""


def as_positions(lists: Collection[Sequence[str]]) -> bool:
    """Whether they are vectors such as [0, 1, 0, 0], with a place for each label."""
    are_flags = all(ZERO_OR_ONE.fullmatch(item) or item in ("true", "false") for items in lists for item in items)
    return are_flags and len(set(map(len, lists))) == 1 and any(len(set(items)) < len(items) for items in lists)


def _between_labels(mark: str) -> str:
    """The hashes in `C#` and in `Room #1` are part of the label."""
    return r"#(?![#\s;|,]|$|(?<= #)\d)" if mark == "#" else re.escape(mark)


def _written_list(cell: str) -> list[str] | None:
    if re.fullmatch("(<[^<>]+>)+", cell):  # as Stack Exchange writes tags
        return cell[1:-1].split("><")
    if not WRITTEN_LIST.fullmatch(cell):
        return None
    with suppress(ValueError, RecursionError):
        if (items := listed(json.loads(cell, parse_int=str, parse_float=str))) is not None:
            return list(map(as_text, items))
    inside = cell.removeprefix("set")[1:-1]
    if not QUOTED.sub("", inside).strip(", \r\n"):
        with suppress(SyntaxError, ValueError):
            return list(map(ast.literal_eval, QUOTED.findall(inside)))
    return inside.split() if re.fullmatch(r"[\d\s]*", inside) else [part.strip('" ') for part in inside.split(",")]


def _combinations(labels: list[str]) -> list[str]:
    """Labels whose parts all occur in other labels too. A class called "Bills, overdue" is not one of them."""
    parts = {label: {part.strip(LIST_MARKS) for part in re.split(f"[{SEPARATORS}]", label)} - {""} for label in labels}
    uses = Counter(part for each in parts.values() for part in each)
    return [label for label, each in parts.items() if len(each) > 1 and all(uses[part] > 1 for part in each)]


def separator_for(labels: Sequence[str]) -> str:
    """To write several of them in one cell."""
    return next((mark for mark in SEPARATORS if mark not in "".join(labels)), "\n")
