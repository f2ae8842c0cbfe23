"""The classes that a sheet's answers may name: the user's list of them, and the slips that people make in typing."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rungway.data.archives import DataFile
from rungway.data.decoding import open_text
from rungway.data.errors import DataError
from rungway.data.files import JSON_SUFFIXES, WORKBOOK_SUFFIXES, open_table, split_part
from rungway.data.labels import label_name, spelling_key
from rungway.data.table import ReadOptions, Table, as_text, column_key
from rungway.spelling import option
from rungway.trainer.runtime.file_names import EXPORT_FILE, MODEL_FILE
from rungway.trainer.runtime.inputs import NormalForm

Classes = dict[str, str]
"""Each name has its description, which may be empty."""

LONE_HEADERS = ("label", "labels", "class", "classes", "category", "intent")
NAME_COLUMNS = (*LONE_HEADERS, "name")
DESCRIPTION = "description"
MOST_USES_OF_A_SLIP = 2
SHORTEST_WORD = 4
"""Shorter words that are a letter apart are often meant so, as in `plan a` and `plan b`."""


def read_classes(address: str, normal_form: NormalForm) -> Classes:
    """Reads a table with `label` and perhaps `description`, a file with a name on each line, or a model's folder."""
    path = Path(address)
    if path.is_dir():
        described = [(label, "") for label in _labels_of_a_model(path)]
    elif split_part(path)[0].suffix.lower() in (*WORKBOOK_SUFFIXES, *JSON_SUFFIXES, ".parquet"):
        described = _described_in_a_table(path)
    else:
        lines = [
            line for line in open_text(address, DataFile.on_disk(path, address).open, None).lines() if line.strip()
        ]
        header = re.split("[,;\t]", lines[0].replace('"', "")) if lines else []
        if len(header) > 1 and any(column_key(cell) in NAME_COLUMNS for cell in header):
            described = _described_in_a_table(path)
        elif lines and all(re.match('[^"].*[,;\t]', line) for line in lines):
            raise DataError(f"{address}: put one class on each line, or begin a table with `label,description`.")
        else:
            has_a_header = bool(lines) and column_key(header[0]) in LONE_HEADERS
            names = lines[1:] if has_a_header else lines
            described = [(_unquoted(name), "") for name in names]
    classes = {label_name(name, normal_form): description.strip() for name, description in described}
    classes.pop("", None)
    if not classes:
        raise DataError(f"{address}: it names no class. Write one on each line.")
    return classes


def _labels_of_a_model(folder: Path) -> list[str]:
    for name in (MODEL_FILE, EXPORT_FILE):
        with suppress(OSError, ValueError, KeyError, TypeError):
            return list(map(str, json.loads((folder / name).read_bytes())["labels"]))
    raise DataError(f"{folder} is a folder, and holds no model to take the classes from.")


def _described_in_a_table(path: Path) -> list[tuple[str, str]]:
    def name_column(table: Table) -> int:
        found = table.matching(["label"]) or table.matching(NAME_COLUMNS)
        if not found:
            raise DataError(f"{table.source}: a table of classes needs a column called 'label'.")
        return found[0]

    table = open_table(path, ReadOptions([*NAME_COLUMNS, DESCRIPTION], name_column)).whole()
    names, descriptions = name_column(table), table.matching([DESCRIPTION])
    return [(as_text(row[names]), as_text(row[descriptions[0]]) if descriptions else "") for row in table.rows]


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a name that holds a comma."""
    quoted = re.fullmatch(r'"(.*)"', line.strip())
    return quoted[1].replace('""', '"') if quoted else line


@dataclass(frozen=True)
class Spellings:
    """Takes each name that was typed for the class that was meant."""

    known: Collection[str]
    """These names are spelled right."""
    uses: Counter[str]
    """How often each class was answered, in any spelling."""
    usual: Mapping[str, str]
    """The keys are those of `_loosely`."""
    list_file: str | None
    """If the user has listed the classes in a file, there are no others."""

    @classmethod
    def of(cls, typed: Iterable[str], known: Collection[str], list_file: str | None) -> "Spellings":
        counts = Counter(typed)
        usual: dict[str, str] = {}
        for name in known:
            usual.setdefault(_loosely(name), name)
        for name in filter(str.isdecimal, known):  # a spreadsheet makes 7 of 007
            usual.setdefault(str(int(name)), name)
        for name, _ in counts.most_common():
            usual.setdefault(_loosely(name), name)
        spellings = cls(known, Counter(), usual, list_file)
        spellings.uses.update(map(spellings.meant, counts.elements()))
        return spellings

    def meant(self, typed: str) -> str:
        return typed if typed in self.known else self.usual[_loosely(typed)]

    def fault_in(self, typed: str) -> str | None:
        name = self.meant(typed)
        if name in self.known:
            return None
        commoner = [other for other, uses in self.uses.items() if uses > self.uses[name]]
        near = next((other for other in (*self.known, *commoner) if _are_a_slip_apart(name, other)), None)
        if self.list_file:
            guess = f" Is it {near!r}?" if near else ""
            return f"{typed!r} is not a class of {self.list_file}.{guess} If it is a new class, add it to that file."
        if near and self.uses[name] <= MOST_USES_OF_A_SLIP:
            return (
                f"{typed!r} looks like a typo for {near!r}. If both are classes, list all with {option('--classes')}."
            )
        return None


def _loosely(name: str) -> str:
    return spelling_key(name.replace("_", " "))


def _are_a_slip_apart(first: str, second: str) -> bool:
    """One word has a letter too many, too few, wrong, or out of its place."""
    words = _loosely(first).split(), _loosely(second).split()
    if len(words[0]) != len(words[1]):
        return "".join(words[0]) == "".join(words[1])
    differing = [pair for pair in zip(*words, strict=True) if pair[0] != pair[1]]
    if len(differing) != 1:
        return False
    [(left, right)] = differing
    if max(len(left), len(right)) < SHORTEST_WORD or re.findall(r"\d", left) != re.findall(r"\d", right):
        return False
    return not _less_a_letter(left).isdisjoint(_less_a_letter(right))


def _less_a_letter(word: str) -> set[str]:
    """The word itself is among them."""
    return {word[:place] + word[place + 1 :] for place in range(len(word) + 1)}
