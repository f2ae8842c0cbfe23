"""What picked labels are worth beside random ones, through the real commands. Exits 1 if a figure misses its target.

python -m benchmarks.labelling FOLDER [PART...]    # FOLDER holds banking77/, clinc150/ and goemotions/, as published

A training file is the pool, its own labels are the answers, and the official test set scores the shipped model.
small-text needs the extra `peers`.
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.command import LINEAR, MINILM, Figure, measure, rungway
from benchmarks.small_text_side import scores_of_small_text

SEEDS = (1, 2, 3)
BATCH = 300
BUDGETS = (300, 1500)
TWICE_AS_MANY = 3000
MOST_COMMENTS = 10_000
"""GoEmotions' pool is cut to the size of Banking77's."""


@dataclass
class Pool:
    """Its frames have `text` and `label`. Several labels have a semicolon between them."""

    project: Path
    train: pd.DataFrame
    test: pd.DataFrame
    multi_label: bool = False

    def __post_init__(self) -> None:
        self.project.mkdir()
        self.train[["text"]].to_csv(self.project / "pool.csv", index_label="id")
        self.test.to_csv(self.project / "test.csv", index=False)
        classes = sorted({label for labels in self.train["label"] for label in labels.split(";")})
        (self.project / "classes.txt").write_text("\n".join(classes))

    @property
    def metric(self) -> str:
        return "macro_f1" if self.multi_label else "accuracy"

    def table(self) -> dict[tuple[str, int], float]:
        scores: dict[tuple[str, int], list[float]] = defaultdict(list)
        for seed in SEEDS:
            (self.project / "rungway.yaml").write_text(f"data: {{split_seed: {seed}}}")
            for labels in range(BATCH, max(BUDGETS) + 1, BATCH):
                self.pick(self.project / f"picked-{seed}", f"{labels}.csv")
                if labels in BUDGETS:
                    scores["picked", labels].append(self.score(self.project / f"picked-{seed}"))
            for labels in BUDGETS if self.multi_label else (*BUDGETS, TWICE_AS_MANY):
                scores["random", labels].append(self.score(self.random_sheet(labels, seed)))
        scores |= {("small-text", labels): found for labels, found in self._small_text().items()}
        for (how, labels), found in sorted(scores.items()):
            each = ", ".join(f"{score:.3f}" for score in found)
            print(f"  {how:10} {labels:5,} labels: {self.metric} {mean(found):.4f} ({each})", flush=True)
        return {key: mean(found) for key, found in scores.items()}

    def pick(self, folder: Path, name: str) -> None:
        self._command("label", folder, "--rows", BATCH, "--out", folder / name)
        sheet = pd.read_csv(folder / name, keep_default_na=False)
        sheet.assign(label=self.train["label"][sheet["id"]].tolist()).to_csv(folder / name, index=False)

    def random_sheet(self, labels: int, seed: int) -> Path:
        """As a sheet, they get the same help from the pool."""
        path = self.project / "random.csv"
        rows = self.train.drop_duplicates("text").sample(labels, random_state=seed)
        rows.assign(picked="random").to_csv(path, index=False)
        return path

    def score(self, sheets: Path) -> float:
        result = self._command("run", sheets, "--test", self.project / "test.csv")
        return float(result["ship"]["metrics"][self.metric])

    def _command(self, name: str, sheets: Path, *more: object) -> dict[str, Any]:
        data = self.project / "pool.csv", "--labels", sheets, "--classes", self.project / "classes.txt"
        several = ["--multi-label"] if self.multi_label else []
        return rungway(self.project, name, *data, *several, *LINEAR, "--model", MINILM, *more)

    def _small_text(self) -> dict[int, list[float]]:
        from rungway.ledger.books import Books
        from rungway.models.base_model import resolve_model
        from rungway.models.vector_store import VectorStore
        from rungway.trainer.recipe import Recipe

        store = VectorStore(Books(self.project).private(), resolve_model(MINILM)[0], Recipe.max_length)
        rows = pd.concat([self.train, self.test])
        vectors, has_label = store.embed(list(rows["text"])), rows["label"].str.get_dummies(";").to_numpy()
        targets = has_label if self.multi_label else has_label.argmax(axis=1)
        sides = [np.split(array, [len(self.train)]) for array in (vectors, targets)]
        by_seed = [scores_of_small_text(sides[0], sides[1], BATCH, max(BUDGETS), seed) for seed in SEEDS]
        return {labels: [scores[labels] for scores in by_seed] for labels in BUDGETS}


@dataclass
class Labelling:
    folder: Path
    project: Path

    def rounds(self) -> Iterator[Figure]:
        pool, seconds = self._banking77("rounds"), []
        for number in (1, 2):
            started = time.perf_counter()
            pool.pick(pool.project / "labels", f"{number}.csv")
            seconds.append(time.perf_counter() - started)
        print(f"  {seconds[0]:.1f} s, and then {seconds[1]:.1f} s")
        yield Figure("The second round's time, against the first's", seconds[1] / seconds[0], "at most", 0.333)

    def banking77(self) -> Iterator[Figure]:
        scores = self._banking77("banking77").table()
        yield Figure("Banking77, 300 picked labels", scores["picked", 300], "at least", 0.80)
        yield Figure("Banking77, 1,500 picked labels", scores["picked", 1500], "at least", 0.905)
        yield _against_twice_as_many("Banking77", scores)

    def clinc150(self) -> Iterator[Figure]:
        splits = json.loads((self.folder / "clinc150" / "data_full.json").read_bytes())
        train, test = (pd.DataFrame(splits[side], columns=["text", "label"]) for side in ("train", "test"))
        scores = Pool(self.project / "clinc150", train, test).table()
        yield Figure("CLINC150, 300 picked labels", scores["picked", 300], "at least", 0.80)
        yield Figure("CLINC150, 1,500 picked labels", scores["picked", 1500], "at least", 0.905)
        yield _against_twice_as_many("CLINC150", scores)

    def goemotions(self) -> Iterator[Figure]:
        names = (self.folder / "goemotions" / "labels.txt").read_text().split()

        def comments(side: str) -> pd.DataFrame:
            rows = pd.read_csv(self.folder / "goemotions" / f"{side}.tsv", sep="\t", header=None, quoting=3, dtype=str)
            labels = [";".join(names[int(number)] for number in numbers.split(",")) for numbers in rows[1]]
            return pd.DataFrame({"text": rows[0], "label": labels})

        pool = Pool(self.project / "goemotions", comments("train")[:MOST_COMMENTS], comments("test"), multi_label=True)
        scores = pool.table()
        for labels in BUDGETS:
            lead = scores["picked", labels] - scores["random", labels]
            yield Figure(f"GoEmotions, the lead of {labels:,} picked labels over random ones", lead, "at least", 0)

    def _banking77(self, name: str) -> Pool:
        train, test = (
            pd.read_csv(self.folder / "banking77" / f"{side}.csv").rename(columns={"category": "label"})
            for side in ("train", "test")
        )
        return Pool(self.project / name, train, test)


def _against_twice_as_many(name: str, scores: dict[tuple[str, int], float]) -> Figure:
    lead = scores["picked", 1500] - scores["random", TWICE_AS_MANY]
    return Figure(f"{name}, the lead of 1,500 picked labels over 3,000 random ones", lead, "at least", -0.01)


if __name__ == "__main__":
    sys.exit(measure(Labelling, ["rounds", "banking77", "clinc150", "goemotions"], __doc__))
