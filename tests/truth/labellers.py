"""How a world's user comes by labelled rows: all at random, or by answering the sheets of `rungway label`."""

import pandas as pd

from rungway.data.dataset import dataset_of_frames, load_dataset
from rungway.data.sheets.writing import write_sheet
from rungway.ladder.in_memory import train_in_memory
from rungway.models.labelling.batch import next_batch
from rungway.settings.loading import flag_layer, load_config

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ROUNDS = 3
POOL_TIMES = 6
MOST_REAL_TEXTS = 1950
"""The worlds of real texts have 6,000, and the fresh sample takes 4,000."""


class AtRandom:
    def __init__(self, world, size, folder, test_fraction):
        self.world, self.folder, self.test_fraction = world, folder, test_fraction
        self.rows, self.more_rows = world.rows(size), world.rows(size)

    def fit(self, rungs):
        frame = pd.DataFrame(
            {
                "text": [row.text for row in self.rows],
                "label": [list(row.label) if self.world.multi_label else row.label for row in self.rows],
                "group": [row.group or "" for row in self.rows],
            }
        )
        columns = {"text_column": "text", "label_column": "label"}
        if self.world.has_groups:
            columns["group_column"] = "group"
        config = _config(self.world, self.folder, rungs, test_fraction=self.test_fraction, **columns)
        return train_in_memory(dataset_of_frames(frame, config.data), config)

    def double(self, rungs):
        self.rows = self.rows + self.more_rows

    def correct(self, listed):
        self.rows = [row._replace(label=row.right_label) if at in listed else row for at, row in enumerate(self.rows)]


class BySheets:
    """Its labels are right, so there is nothing to correct."""

    def __init__(self, world, size, folder, rungs, is_real):
        self.world, self.folder, self.size = world, folder, size
        self.pool = world.rows(MOST_REAL_TEXTS if is_real else POOL_TIMES * size)
        pd.DataFrame({"text": [row.text for row in self.pool]}).to_csv(folder / "pool.csv", index_label="id")
        (folder / "labels").mkdir()
        self.rows = []
        self.double(rungs)

    def fit(self, rungs):
        config = self._config(rungs)
        return train_in_memory(load_dataset(config.data), config)

    def double(self, rungs):
        config, count = self._config(rungs), self.size // ROUNDS
        for _ in range(ROUNDS):
            dataset = load_dataset(config.data, rows_to_pick=count)
            batch = next_batch(dataset, config, rungs, count, config.data.split_seed, None)
            if not batch.questions:  # the pool has no more unrelated texts
                return
            path = self.folder / "labels" / f"{len(self.rows)}.csv"
            write_sheet(path, batch.questions, dataset, config.data, batch.classes)
            sheet = pd.read_csv(path)
            rows = [self.pool[place] for place in sheet["id"]]
            sheet["label"] = [";".join(row.label) or "none" if self.world.multi_label else row.label for row in rows]
            sheet.to_csv(path, index=False)
            self.rows += rows

    def correct(self, listed):
        pass

    def _config(self, rungs):
        return _config(self.world, self.folder, rungs, data="pool.csv", labels="labels")


def _config(world, folder, rungs, **flags):
    flags |= {"multi_label": world.multi_label, "metric": world.metric, "rungs": rungs, "model": ENCODER}
    return load_config(folder, None, flag_layer(folder, **flags))
