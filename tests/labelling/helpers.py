"""A folder with unlabelled texts, in which sheets are picked, filled in and read back."""

import csv
import random

from rungway.data.dataset import load_dataset
from rungway.data.sheets.writing import write_sheet
from rungway.models.labelling.batch import next_batch
from rungway.settings.loading import flag_layer, load_config
from tests.support import read_csv, write_csv

CLASSES = ("billing", "card_arrival", "refund")


def tickets(count, seed=0, shares=(1, 1, 1), cues=3):
    """Unrelated texts of made-up words, of which some show the class."""
    rng = random.Random(seed)

    def words(number, of):
        return ["".join(of.choices("abcdefghiklmnoprstuvw", k=6)) for _ in range(number)]

    common = words(500, random.Random(0))
    own = {label: words(8, random.Random(label)) for label in CLASSES}
    labels = rng.choices(CLASSES, shares, k=count)
    return [(" ".join(rng.sample(own[label], cues) + rng.sample(common, 6)), label) for label in labels]


def write_rows(path, rows, **options):
    with path.open("w", newline="", encoding=options.pop("encoding", "utf-8")) as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)


class Desk:
    def __init__(self, root, rows, **flags):
        """The last cell of each row is its true label, which the data lacks."""
        self.root, self.labels = root, [row[-1] for row in rows]
        header = ("id", "text", "other")[: len(rows[0])]
        write_csv(root / "pool.csv", [(place, *row[:-1]) for place, row in enumerate(rows)], header)
        (root / "labels").mkdir(exist_ok=True)
        self.flags = {"data": "pool.csv", "labels": "labels", "rungs": "classical-floor"} | flags

    def config(self, **flags):
        return load_config(self.root, None, flag_layer(self.root, **self.flags | flags))

    def dataset(self, **flags):
        return load_dataset(self.config(**flags).data)

    def pick(self, name, count, **flags):
        config = self.config(**flags)
        dataset = load_dataset(config.data, rows_to_pick=count)
        batch = next_batch(dataset, config, config.rungs, count, config.data.split_seed, self.root / "private")
        write_sheet(self.root / "labels" / name, batch.questions, dataset, config.data, batch.classes)
        return batch

    def read(self, name):
        return read_csv(self.root / "labels" / name)

    def save(self, name, rows, **options):
        write_rows(self.root / "labels" / name, rows, **options)

    def answered(self, name):
        return [row | {"label": self.labels[int(row["id"])]} for row in self.read(name)]

    def round(self, name, count, **flags):
        """Picks a sheet and answers it, and gives its rows."""
        self.pick(name, count, **flags)
        rows = self.answered(name)
        self.save(name, rows)
        return rows
