"""Labels as people write them: padded, spelled in near twins, or standing for no label at all."""

import ast
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from rungway.data.flags import flag_of
from rungway.data.table import as_text, trimmed
from rungway.files import without_guard
from rungway.spelling import option
from rungway.trainer.runtime.inputs import NFC, NormalForm, in_form

SEPARATORS = ";|,#\n\t\u3001\uff0c\uff1b"
LIST_MARKS = " \t\r[]{}()'\""
PLACEHOLDERS = {"-", "?", "nan", "unsup", "unlabeled", "unlabelled"}
SHOWN_TWINS = 5
# Python, NumPy, JSON and PostgreSQL print a list as ['a', 'b'], ['a' 'b'], ("a",) or {a,b}.
WRITTEN_LIST = re.compile(r"""\[[^][]*]|\[\s*['"].*['"]\s*]|\{[^{}]*}|\((?:\s*['"].*|[\d\s,]*)\)|set\(\)""", re.DOTALL)
STACK_EXCHANGE_TAGS = re.compile("(<[^<>]+>)+")
QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
WRAPPINGS = (["choices"], ["cats"])
"""Label Studio and spaCy put a row's labels in an object that has only this key."""


def label_name(typed: str, normal_form: NormalForm = NFC) -> str:
    """Gives the label without its padding, and without the apostrophe that keeps a spreadsheet from evaluating it."""
    label = trimmed(typed)
    is_in_single_quotes = label.endswith("'")
    if not is_in_single_quotes:
        label = trimmed(without_guard(label))
    return in_form(label, normal_form)


def spelling_key(label: str) -> str:
    """Labels that differ only in case, in spacing or in how an accent is encoded have one key."""
    return " ".join(unicodedata.normalize("NFC", label).casefold().split())


def listed(cell: object) -> list[object] | None:
    """Gives the items of a flat list, or the names that have a 1 in an object such as spaCy's `cats`."""
    cell = _unwrapped(cell)
    if isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell):
        return cell
    if isinstance(cell, dict) and None not in map(flag_of, cell.values()):
        return [name for name, value in cell.items() if flag_of(value)]
    return None


def why_not_listed(cell: object) -> str | None:
    """Names the value that keeps an object from being read as labels, such as a model's score."""
    cell = _unwrapped(cell)
    if isinstance(cell, dict):
        for name, value in cell.items():
            if flag_of(value) is None:
                return f"is an object in which {name!r} is {as_text(value)[:40]!r}, and not 0 or 1"
    return None


def _unwrapped(cell: object) -> object:
    if isinstance(cell, dict) and list(cell) in WRAPPINGS:
        [inside] = cell.values()
        if isinstance(inside, list | dict):
            return inside
    return cell


def written_list(cell: str) -> list[str] | None:
    """Gives the items of a list that a program has printed into a cell."""
    if STACK_EXCHANGE_TAGS.fullmatch(cell):
        return cell[1:-1].split("><")
    if not WRITTEN_LIST.fullmatch(cell):
        return None
    items = listed(_parsed(cell))
    if items is not None:
        return [as_text(item) for item in items]
    inside = cell.removeprefix("set")[1:-1]
    if not QUOTED.sub("", inside).strip(", \r\n"):
        with suppress(SyntaxError, ValueError):
            return [ast.literal_eval(item) for item in QUOTED.findall(inside)]
    if re.fullmatch(r"[\d\s]*", inside):
        return inside.split()
    return [part.strip('" ') for part in inside.split(",")]


def _parsed(cell: str) -> object:
    """Reads JSON, or a dict as pandas prints one into a CSV file. Gives None for anything else."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_int=str, parse_float=str)
    if cell.startswith("{'"):
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell)
    return None


def separator_for(labels: Sequence[str]) -> str:
    """Picks a separator that none of the labels holds, to write several of them in one cell."""
    return next((mark for mark in SEPARATORS if mark not in "".join(labels)), "\n")


def label_notes(labels: list[str], multi_label: bool) -> list[str]:
    notes = _twin_notes(labels) + _placeholder_notes(labels)
    if not multi_label and (combined := _combinations(labels)):
        notes.append(
            f"Labels such as {combined[0]!r} look like several labels in one cell ({len(combined):,} of them); "
            f"each combination counts as a class of its own unless you add {option('--multi-label')}."
        )
    return notes


def _twin_notes(labels: list[str]) -> list[str]:
    spellings = defaultdict(list)
    for label in labels:
        spellings[spelling_key(label)].append(label)
    sets_of_twins = [twins for twins in spellings.values() if len(twins) > 1]
    notes = []
    for twins in sets_of_twins[:SHOWN_TWINS]:
        difference = "case" if len(set(map(str.casefold, twins))) == 1 else "spacing or encoding"
        names = " and ".join(map(repr, twins))
        notes.append(f"Labels {names} differ only in {difference}, and count as different classes.")
    if len(sets_of_twins) > SHOWN_TWINS:
        notes.append(f"More sets of labels that differ as little: {len(sets_of_twins) - SHOWN_TWINS:,}.")
    return notes


def _placeholder_notes(labels: list[str]) -> list[str]:
    # Among -1, 0 and 1 alone, -1 is the negative class.
    placeholders = PLACEHOLDERS | {"-1"} if "2" in labels else PLACEHOLDERS
    return [
        f"{label!r} is read as a class. If it means that a row has no label, use {option('--skip-label')}={label}."
        for label in labels
        if label.lower() in placeholders
    ]


def _combinations(labels: list[str]) -> list[str]:
    """Finds the lists of quoted names, and the labels whose parts all occur in other labels too.

    A class called "Bills, overdue" is neither.
    """
    parts_of = {label: _parts(label) for label in labels}
    uses = Counter(part for parts in parts_of.values() for part in parts)

    def is_combination(label: str) -> bool:
        is_list_of_names = bool(WRITTEN_LIST.fullmatch(label) and QUOTED.search(label))
        return is_list_of_names or all(uses[part] > 1 for part in parts_of[label])

    return [label for label in labels if len(parts_of[label]) > 1 and is_combination(label)]


def _parts(label: str) -> set[str]:
    parts = written_list(label) or re.split(f"[{SEPARATORS}]", label)
    return {part.strip(LIST_MARKS) for part in parts} - {""}
