"""Labelled text: find the columns, check every row, and join the training and test files."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from intake import hub
from intake.errors import DataError, list_problems
from intake.reading import read_table
from intake.settings import DataSettings
from intake.table import Table, as_text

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
        """Of the rows and not the bytes, so that the same data hashes alike in every format."""
        digest = hashlib.sha256()
        for index, row in enumerate(self.rows):
            digest.update(json.dumps([row.text, row.label, row.group, index >= len(self.train)]).encode())
        return digest.hexdigest()


def open_tables(source: str, settings: DataSettings, split: str = "train") -> list[Table]:
    """A file as one table, or a split of a Hub dataset as one table for each shard."""
    if not source.startswith(hub.PREFIX):
        return [read_table(Path(source), _usual_names(settings), settings.encoding)]
    dataset = hub.open_dataset(source)
    if tables := _hub_tables(dataset, settings, split):
        return tables
    raise DataError(
        f"{source}: there is no {dataset.named_split or split} split among {', '.join(dataset.files[:10])}."
    )


def load_dataset(settings: DataSettings) -> Dataset:
    if settings.train is None:
        raise DataError("No data was given. Name a file, as in `rungway run data.csv`, or set data.train.")
    tables = open_tables(settings.train, settings)
    notes: list[str] = []
    train = _labelled_rows(tables, settings, notes, settings.group_column)
    text, label = (tables[0].columns[index] for index in _columns(tables[0], settings))
    test: list[Row] = []
    if settings.test is not None:
        test = _labelled_rows(open_tables(settings.test, settings, "test"), settings, notes)
    elif settings.train.startswith(hub.PREFIX):
        test = _own_hub_test(settings.train, settings, {row.label for row in train}, notes)
    dataset = Dataset(settings.train, train, test, text, label, notes)
    notes += _lookalike_labels(dataset.labels)
    return dataset


def _usual_names(settings: DataSettings) -> list[str]:
    return [*TEXT_NAMES, *LABEL_NAMES, *filter(None, (settings.text_column, settings.label_column))]


def _hub_tables(dataset: hub.HubDataset, settings: DataSettings, split: str) -> list[Table]:
    return [
        read_table(
            dataset.download(file),
            _usual_names(settings),
            settings.encoding,
            source=f"{hub.PREFIX}{dataset.repo}@{dataset.commit[:12]}/{file}",
        )
        for file in dataset.split(split)
    ]


def _own_hub_test(address: str, settings: DataSettings, labels: set[str], notes: list[str]) -> list[Row]:
    """The dataset's own test split, unless the address picks one file or split, or the labels are withheld."""
    dataset = hub.open_dataset(address)
    if dataset.one_file or dataset.named_split or not (tables := _hub_tables(dataset, settings, "test")):
        return []
    try:
        rows = _labelled_rows(tables, settings, notes)
    except DataError as error:
        notes.append(f"The dataset's test split is not used: {str(error).splitlines()[0]}")
        return []
    if not labels & {row.label for row in rows}:
        notes.append("The dataset's test split is not used: its labels are withheld.")
        return []
    return rows


def _columns(table: Table, settings: DataSettings) -> tuple[int, int]:
    text = table.find_column("text", settings.text_column, TEXT_NAMES)
    label = table.find_column("label", settings.label_column, LABEL_NAMES)
    if text == label:
        raise DataError(f"{table.source}: column {table.columns[text]!r} cannot be both the text and the label.")
    return text, label


def _labelled_rows(
    tables: list[Table], settings: DataSettings, notes: list[str], group_column: str | None = None
) -> list[Row]:
    rows, problems = [], []
    for table in tables:
        if not table.rows:
            continue
        notes += table.notes
        used = [*_columns(table, settings), *([table.find_column("group", group_column)] if group_column else [])]
        for index, cells in enumerate(table.rows):
            values = [as_text(cells[column]) for column in used]
            for role, column, value in zip(("text", "label", "group"), used, values, strict=False):
                if isinstance(cells[column], list | dict):
                    cause = "is a list or an object; each row needs exactly one"
                elif not value.strip():
                    cause = "is empty"
                else:
                    continue
                problems.append(f"{table.where(index)}: the {role} (column {table.columns[column]!r}) {cause}.")
            group = values[2].strip() if group_column else None
            rows.append(Row(values[0], values[1].strip(), group, table.where(index)))
    if problems:
        raise DataError(list_problems(problems))
    if not rows:
        raise DataError(f"{tables[0].source}: there are no rows.")
    return rows


def _lookalike_labels(labels: list[str]) -> list[str]:
    spellings = defaultdict(list)
    for label in labels:
        spellings[label.casefold()].append(label)
    return [
        f"Labels {' and '.join(map(repr, same))} differ only in case, and count as different classes."
        for same in spellings.values()
        if len(same) > 1
    ]
