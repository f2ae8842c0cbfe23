"""Labels as people write them: padded, spelt in near twins, or standing for no label at all."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from rungway.spelling import option

INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"
SEPARATORS = ";|,#\n\t\u3001\uff0c\uff1b"
LIST_MARKS = " \t\r[]{}()'\""
PLACEHOLDERS = {"-", "?", "nan", "unsup", "unlabeled", "unlabelled"}
SHOWN_TWINS = 5


def trimmed(label: str) -> str:
    """Strips the padding, including what a copy from a web page brings along unseen."""
    while (shorter := label.strip().strip(INVISIBLE)) != label:
        label = shorter
    return label


def spelling_key(label: str) -> str:
    """Labels that differ only in case, in spacing or in how an accent is encoded have one key."""
    return " ".join(unicodedata.normalize("NFC", label).casefold().split())


def listed(cell: object) -> list[object] | None:
    """Gives the items of a cell that is a flat list, or is Label Studio's wrapping of one."""
    if isinstance(cell, dict) and list(cell) == ["choices"]:
        cell = cell["choices"]
    if isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell):
        return cell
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
    """Finds the labels whose parts all occur in other labels too. A class called "Bills, overdue" is not one."""
    parts_of = {
        label: {part.strip(LIST_MARKS) for part in re.split(f"[{SEPARATORS}]", label)} - {""} for label in labels
    }
    uses = Counter(part for parts in parts_of.values() for part in parts)
    return [label for label, parts in parts_of.items() if len(parts) > 1 and all(uses[part] > 1 for part in parts)]
