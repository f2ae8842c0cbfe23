"""Labels that may not mean what their author thinks: near twins, and several in one row."""

import re
import unicodedata
from collections import Counter, defaultdict

from intake.errors import DataError
from intake.table import Table, as_text

INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"
SEPARATORS = re.compile(r"[;|,\n]")
LIST_MARKS = " \t\r[]{}()'\""
FLAGS = {"0", "1", "0.0", "1.0", "true", "false", ""}
SHOWN_TWINS = 5


def trimmed(label: str) -> str:
    """Without padding, including what a copy from a web page brings along unseen."""
    while (shorter := label.strip().strip(INVISIBLE)) != label:
        label = shorter
    return label


def spelling_key(label: str) -> str:
    """Equal for labels that differ only in case, in spacing or in how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFC", label).casefold().split())


def label_notes(labels: list[str]) -> list[str]:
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
    if combined := _combinations(labels):
        notes.append(
            f"Labels such as {combined[0]!r} look like several labels in one cell ({len(combined):,} of them); "
            "Rungway predicts one label for each text, so each combination counts as a class of its own."
        )
    return notes


def explain_flag_columns(table: Table) -> None:
    """For a table with no label column: raises if it has a column for each label instead."""
    flags = []
    for index, name in enumerate(table.columns):
        values = {as_text(row[index]).strip().lower() for row in table.rows}
        if values <= FLAGS and values - {""}:
            flags.append(name)
    if len(flags) > 1:
        raise DataError(
            f"{table.source}: {', '.join(map(repr, flags[:10]))} look like one 0/1 column for each label, but Rungway "
            "predicts one label for each text; choose one with --label-column, or combine them into a single column."
        )


def _combinations(labels: list[str]) -> list[str]:
    """Labels whose parts all occur in other labels too. A class called "Bills, overdue" is not one of them."""
    parts = {label: {part.strip(LIST_MARKS) for part in SEPARATORS.split(label)} - {""} for label in labels}
    uses = Counter(part for each in parts.values() for part in each)
    return [label for label, each in parts.items() if len(each) > 1 and all(uses[part] > 1 for part in each)]
