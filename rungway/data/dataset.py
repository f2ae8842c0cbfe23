"""Labelled text: the training rows, with the validation and test rows that the user has set aside."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial

from rungway.data.columns import find_inputs, find_labels, header_names
from rungway.data.errors import DataError, some
from rungway.data.inputs import Inputs
from rungway.data.labels import label_notes
from rungway.data.reading import open_source
from rungway.data.rows import Row, RowReader
from rungway.data.settings import DataSettings
from rungway.data.source import Source
from rungway.data.table import ReadOptions, Table
from rungway.data.unknown import take_unknown

HELD_OUT = ("test", "validation")


@dataclass
class Dataset:
    source: str
    train: list[Row]
    test: list[Row]
    """The user's own test rows; empty when the test set is to be split off."""
    inputs: Inputs
    label_columns: list[str]
    notes: list[str] = field(default_factory=list)
    validation: list[Row] = field(default_factory=list)
    """Likewise."""
    unknown: dict[str, list[Row]] = field(default_factory=dict)
    """The `validation` and `test` rows that belong to no class. They are no part of `rows`."""

    @cached_property
    def rows(self) -> list[Row]:
        return self.train + self.validation + self.test

    def positions(self, side: str) -> list[int]:
        """Where in `rows` those of `train`, `validation` or `test` are."""
        start = {"train": 0, "validation": len(self.train), "test": len(self.train) + len(self.validation)}[side]
        return list(range(start, start + len(getattr(self, side))))

    @property
    def multi_label(self) -> bool:
        return not isinstance(self.train[0].label, str)

    @cached_property
    def label_counts(self) -> Counter[str]:
        return count_labels(self.train)

    @cached_property
    def labels(self) -> list[str]:
        return sorted(self.label_counts)

    @cached_property
    def text_ids(self) -> list[int]:
        """One number for each row, equal where they have the same `text_key`."""
        seen: dict[str, int] = {}
        return [seen.setdefault(text_key(row.text, row.pair), len(seen)) for row in self.rows]

    def sha256(self) -> str:
        """Hashes the rows and not the bytes, so that the same data hashes alike in every format."""
        digest = hashlib.sha256()
        sides = (False, self.train), ("validation", self.validation), (True, self.test), *self.unknown.items()
        for side, rows in sides:
            for row in rows:
                digest.update(json.dumps([row.input, row.label, row.group, side]).encode())
        return digest.hexdigest()


def text_key(text: str, pair: str | None = None) -> str:
    """Equal for texts that are the same apart from case and spacing, and for pairs of such texts in either order."""
    key = " ".join(text.casefold().split())
    return key if pair is None else "\n".join(sorted([key, text_key(pair)]))


def load_dataset(settings: DataSettings) -> Dataset:
    if settings.train is None:
        raise DataError("No data was given. Name a file, as in `rungway run data.csv`, or set data.train.")
    fits = partial(_find_columns, settings=settings)
    options = ReadOptions(header_names(settings), fits, settings.encoding, no_header=settings.no_header)
    source, reader = open_source(settings.train, options), RowReader(settings)
    reader.notes += source.notes
    marked = reader.read(source.tables("train"), training=True)
    if not (train := marked.get(None) or marked.get("train")):
        raise DataError(f"{settings.train}: no row has 'train' in its split column, {settings.split_column!r}.")

    held: dict[str, list[Row]] = {}
    offered = []
    for side in HELD_OUT:
        if (address := getattr(settings, side)) is not None:
            other = open_source(address, options)
            held[side] = reader.read(other.tables(side))[None]
            reader.notes += other.notes
            if side in marked or side in source.sides:
                reader.notes.append(f"{address} takes the place of the {side} rows of {source.name}.")
        elif side in marked:
            held[side] = marked[side]
        else:
            held[side] = _own_split(source, side, reader)
            offered.append(side)
    reader.settle_labels(train, *held.values())
    if not train:
        raise DataError(f"{settings.train}: no training row is left once those that are to be skipped are gone.")
    for side in offered:
        if held[side] and (cause := _unfit(side, held, train, settings)):
            held[side] = []
            reader.notes.append(f"The dataset's {side} split is not used: {cause}.")
    unknown = take_unknown(settings, train, held)

    notes = list(dict.fromkeys(reader.notes))
    dataset = Dataset(
        settings.train, train, held["test"], reader.inputs, reader.label_columns, notes, held["validation"], unknown
    )
    notes += label_notes(dataset.labels, settings.multi_label)
    return dataset


def _find_columns(table: Table, settings: DataSettings) -> None:
    find_labels(table, None, settings, find_inputs(table, settings.text_columns, settings.pair_column)[1])


def _own_split(source: Source, side: str, reader: RowReader) -> list[Row]:
    """Nobody asked for it by name, and it may well have no labels, so a fault in it stops no run."""
    try:
        return reader.read(source.tables(side))[None] if side in source.sides else []
    except DataError as error:
        cause = str(error).splitlines()[0].partition(" Its columns are")[0]
        reader.notes.append(f"The dataset's {side} split is not used: {cause}")
        return []


def _unfit(side: str, held: dict[str, list[Row]], train: list[Row], settings: DataSettings) -> str | None:
    """Why a split that came with the dataset cannot serve."""
    own, known = set(count_labels(held[side])), set(count_labels(train))
    if not own & known:
        return "its labels are withheld"
    if side == "test":
        return None
    if own - known - {settings.unknown_label}:
        return f"the training rows lack its labels {some(sorted(own - known))}"
    if settings.folds or settings.group_column or settings.validation_fraction:
        return "the settings ask for other validation rows"
    tested = {row.input for row in held["test"]}
    return "it is the test set" if 2 * sum(row.input in tested for row in held[side]) > len(held[side]) else None


def count_labels(rows: Iterable[Row]) -> Counter[str]:
    counts = Counter[str]()
    for own, count in Counter(row.label for row in rows).items():
        counts.update(dict.fromkeys([own] if isinstance(own, str) else own, count))
    return counts
