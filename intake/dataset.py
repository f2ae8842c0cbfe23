"""Labelled text: find the columns, check every row, and join the training and test files."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from intake import hub
from intake.errors import DataError, Problems
from intake.files import open_table
from intake.labels import explain_flag_columns, label_notes, trimmed
from intake.limits import check_rows
from intake.settings import DataSettings
from intake.table import Failed, ReadOptions, Stream, Table, as_text

TEXT_NAMES = (
    "text", "texts", "sentence", "content", "body", "message", "review", "comment", "document", "utterance", "query",
    "question", "prompt", "input", "tweet", "description", "sms",
)  # fmt: skip
LABEL_NAMES = ("label", "labels", "category", "class", "target", "intent", "sentiment", "topic", "tag", "y")


class Row(NamedTuple):
    text: str
    label: str
    group: str | None
    origin: str
    """The file and line, for messages and for tracing a prediction back."""


@dataclass
class Dataset:
    source: str
    train: list[Row]
    test: list[Row]
    """The user's own test rows; empty when the test set is to be split off."""
    text_column: str
    label_column: str
    notes: list[str] = field(default_factory=list)

    @cached_property
    def rows(self) -> list[Row]:
        return self.train + self.test

    @cached_property
    def labels(self) -> list[str]:
        return sorted({row.label for row in self.train})

    @cached_property
    def text_ids(self) -> list[int]:
        """One number for each row, equal where the texts are the same apart from case and spacing."""
        seen: dict[str, int] = {}
        return [seen.setdefault(" ".join(row.text.casefold().split()), len(seen)) for row in self.rows]

    def sha256(self) -> str:
        """Hashes the rows and not the bytes, so that the same data hashes alike in every format."""
        digest = hashlib.sha256()
        for index, row in enumerate(self.rows):
            digest.update(json.dumps([row.text, row.label, row.group, index >= len(self.train)]).encode())
        return digest.hexdigest()


def open_tables(source: str, options: ReadOptions, split: str = "train") -> list[Stream]:
    """A file as one table, or a split of a Hub dataset as one table for each shard."""
    if not source.startswith(hub.PREFIX):
        return [open_table(Path(source), options)]
    dataset = hub.open_dataset(source)
    if tables := _hub_tables(dataset, options, split):
        return tables
    raise DataError(
        f"{source}: there is no {dataset.named_split or split} split among {', '.join(dataset.files[:10])}."
    )


def load_dataset(settings: DataSettings) -> Dataset:
    if settings.train is None:
        raise DataError("No data was given. Name a file, as in `rungway run data.csv`, or set data.train.")
    names = [*TEXT_NAMES, *LABEL_NAMES, *filter(None, (settings.text_column, settings.label_column))]
    options = ReadOptions(names, partial(_columns, settings=settings), settings.encoding)
    notes: list[str] = []
    train, (text, label) = _labelled_rows(open_tables(settings.train, options), settings, notes, settings.group_column)
    test: list[Row] = []
    if settings.test is not None:
        test, _ = _labelled_rows(open_tables(settings.test, options, "test"), settings, notes)
    elif settings.train.startswith(hub.PREFIX):
        test = _own_hub_test(settings.train, options, settings, {row.label for row in train}, notes)
    dataset = Dataset(settings.train, train, test, text, label, notes)
    notes += label_notes(dataset.labels)
    return dataset


def _hub_tables(dataset: hub.HubDataset, options: ReadOptions, split: str) -> list[Stream]:
    return [
        open_table(dataset.download(file), options, f"{hub.PREFIX}{dataset.repo}@{dataset.commit[:12]}/{file}")
        for file in dataset.split(split)
    ]


def _own_hub_test(
    address: str, options: ReadOptions, settings: DataSettings, labels: set[str], notes: list[str]
) -> list[Row]:
    """The dataset's own test split, unless the address picks one file or split, or the labels are withheld."""
    dataset = hub.open_dataset(address)
    if dataset.one_file or dataset.named_split or not (tables := _hub_tables(dataset, options, "test")):
        return []
    try:
        rows, _ = _labelled_rows(tables, settings, notes)
    except DataError as error:
        notes.append(f"The dataset's test split is not used: {str(error).splitlines()[0]}")
        return []
    if not labels & {row.label for row in rows}:
        notes.append("The dataset's test split is not used: its labels are withheld.")
        return []
    return rows


def _columns(table: Table, settings: DataSettings) -> tuple[int, int]:
    text = table.find_column("text", settings.text_column, TEXT_NAMES)
    if settings.label_column is None and not table.matching(LABEL_NAMES):
        explain_flag_columns(table)
    label = table.find_column("label", settings.label_column, LABEL_NAMES)
    if text == label:
        raise DataError(f"{table.source}: column {table.columns[text]!r} cannot be both the text and the label.")
    return text, label


def _labelled_rows(
    streams: list[Stream], settings: DataSettings, notes: list[str], group_column: str | None = None
) -> tuple[list[Row], list[str]]:
    """The rows, and the names of the text and label columns."""
    rows: list[Row] = []
    names: list[str] = []
    problems = Problems()
    for stream in streams:
        parts = stream.parts()
        if (first := next(parts, None)) is None:
            continue
        used = [*_columns(first, settings), *([first.find_column("group", group_column)] if group_column else [])]
        names = names or [first.columns[column] for column in used[:2]]
        for part in chain([first], parts):
            rows += _rows_of(part, used, problems)
            check_rows(part.source, len(rows))
        notes += stream.head.notes
    problems.raise_any()
    if not rows:
        raise DataError(f"{streams[0].head.source}: there are no rows.")
    return rows, names


def _rows_of(part: Table, used: list[int], problems: Problems) -> Iterator[Row]:
    cells = [[row[column] for row in part.rows] for column in used]
    texts = list(map(as_text, cells[0]))
    labels, *groups = (_names(column) for column in cells[1:])
    values = [texts, labels, *groups]
    kinds = {kind for column in cells for kind in map(type, column)}
    if kinds & {list, dict, Failed} or not all(all(map(str.strip, column)) for column in values):
        for index in range(len(texts)):
            for role, column, raw, value in zip(("text", "label", "group"), used, cells, values, strict=False):
                if cause := _fault(raw[index], value[index]):
                    problems.add(f"{part.where(index)}: the {role} (column {part.columns[column]!r}) {cause}.")
    return map(Row, texts, labels, groups[0] if groups else [None] * len(texts), map(part.where, range(len(texts))))


def _names(cells: Iterable[object]) -> list[str]:
    """Labels or groups. Equal ones share a string, since there are few of them and many rows."""
    typed = list(map(as_text, cells))
    names = {each: trimmed(each) for each in set(typed)}
    return [names[each] for each in typed]


def _fault(cell: object, value: str) -> str | None:
    if isinstance(cell, list | dict):
        return "is a list or an object; each row needs exactly one"
    if isinstance(cell, Failed):
        return cell.cause
    return None if value.strip() else "is empty"
