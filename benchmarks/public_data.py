"""Reads the public datasets of a folder that has banking77/, clinc150/ and goemotions/, and writes rows for a run."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

Labelled = tuple[str, str]


def banking(folder: Path, split: str) -> list[Labelled]:
    with (folder / "banking77" / f"{split}.csv").open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def clinc(folder: Path) -> list[Labelled]:
    splits = json.loads((folder / "clinc150" / "data_full.json").read_bytes())
    return [(text, intent) for split in ("train", "val", "test") for text, intent in splits[split]]


def comments(folder: Path) -> list[Labelled]:
    """Each has the numbers of its emotions, with commas between them."""
    lines = (folder / "goemotions" / "train.tsv").read_text(encoding="utf-8").splitlines()
    return [(text, emotions) for text, emotions, _ in (line.split("\t") for line in lines)]


def written(path: Path, rows: Iterable[Sequence[str]], header: Sequence[str] = ("text", "label")) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
    return path
