"""How a world's user comes by labelled rows: all at random, from the sheets of `rungway label`, or from a teacher."""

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
TAUGHT_TIMES = 2
"""A teacher labels so many rows for each that the world's size counts."""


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
        self._begin(rungs)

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

    def _begin(self, rungs):
        self.double(rungs)

    def _config(self, rungs):
        return _config(self.world, self.folder, rungs, data="pool.csv", labels="labels")


class AfterATeacher(BySheets):
    """A teacher labels a part of the pool, and a person then answers the sheets, rightly, for a third as many rows."""

    def _begin(self, rungs):
        taught = self.pool[: TAUGHT_TIMES * self.size]
        labels = [self.world.teachers_label(row) for row in taught]
        self.teachers_sheet = pd.DataFrame(
            {"text": [row.text for row in taught], "label": labels, "suggested": labels, "source": "a-teacher"}
        )
        self._save_the_teachers_sheet()
        self.size = TAUGHT_TIMES * self.size // 3
        self.double(rungs)

    def fit(self, rungs):
        config = self._config(rungs)
        self.dataset = load_dataset(config.data)
        return train_in_memory(self.dataset, config)

    def correct(self, listed):
        right_labels = {row.text: row.label for row in self.pool}
        texts = self.teachers_sheet["text"]
        is_listed = texts.isin([self.dataset.rows[place].text for place in listed])
        self.teachers_sheet.loc[is_listed, "label"] = texts[is_listed].map(right_labels)
        self._save_the_teachers_sheet()

    def _save_the_teachers_sheet(self):
        self.teachers_sheet.assign(picked="random").to_csv(self.folder / "labels" / "teacher.csv", index=False)


def _config(world, folder, rungs, **flags):
    flags |= {"multi_label": world.multi_label, "scores": world.has_scores, "metric": world.metric}
    flags |= {"rungs": rungs, "model": ENCODER}
    return load_config(folder, None, flag_layer(folder, **flags))
