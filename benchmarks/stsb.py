"""Scores on the STS Benchmark, against the plain cosine of the same encoder.

python -m benchmarks.stsb FOLDER [PART...]    # holds train.csv, dev.csv and test.csv, labelled for SemEval
"""

import csv
import random
import sys
from collections.abc import Iterator
from pathlib import Path

from scipy.stats import spearmanr

from benchmarks.command import LINEAR, MINILM, Figure, measure, rungway
from rungway.models.base_model import BaseEncoder
from rungway.trainer.recipe import Recipe
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.neighbours import unit_rows

MPNET = "sentence-transformers/all-mpnet-base-v2"
COLUMNS = "--no-header", "--text-column", "1", "--pair-column", "2", "--label-column", "3"


class Stsb:
    def __init__(self, folder: Path, project: Path) -> None:
        self.folder = folder
        self.project = project

    def linear(self) -> Iterator[Figure]:
        yield from self._figures(MINILM, *LINEAR)

    def ladder(self) -> Iterator[Figure]:
        yield from self._figures(MINILM)

    def dealt_anew(self) -> Iterator[Figure]:
        """The published test rows are partly from other sources. Here they are like the others, as intervals assume."""
        rows = [row for name in ("train", "dev", "test") for row in _rows_of(self.folder / f"{name}.csv")]
        random.Random(31).shuffle(rows)
        for name, part in (("train", rows[:5749]), ("dev", rows[5749:7249]), ("test", rows[7249:])):
            with (self.project / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows(part)
        yield from Stsb(self.project, self.project).linear()

    def all_rungs(self) -> Iterator[Figure]:
        yield from self._figures(MINILM, "--rungs", ",".join(RUNGS))

    def larger_encoder(self) -> Iterator[Figure]:
        yield from self._figures(MPNET)

    def _figures(self, model: str, *flags: str) -> Iterator[Figure]:
        files = self.folder / "train.csv", "--validation", self.folder / "dev.csv", "--test", self.folder / "test.csv"
        result = rungway(self.project, "run", *files, *COLUMNS, "--scores", "--model", model, *flags)
        for rung in result["rungs"]:
            print(f"{rung['rung']}: Spearman {rung['metrics']['spearman']:.4f}, MAE {rung['metrics']['mae']:.4f}")
        ship = result["ship"]
        print(f"Shipped {ship['name']}: MAE {ship['metrics']['mae']:.4f}")
        yield Figure("Spearman, against the cosine's", ship["metrics"]["spearman"], "at least", self._of_cosines(model))

        out = self.project / "predictions.csv"
        rungway(self.project, "predict", ship["model_dir"], self.folder / "test.csv", *COLUMNS[:-2], "--out", out)
        with out.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        coverage = sum(float(row["low"]) <= float(row["3"]) <= float(row["high"]) for row in rows) / len(rows)
        yield Figure("Coverage", coverage, "at least", 0.88)
        yield Figure("Coverage", coverage, "at most", 0.92)

    def _of_cosines(self, model: str) -> float:
        first, second, scores = zip(*_rows_of(self.folder / "test.csv"), strict=True)
        embed = BaseEncoder(model, ()).load(Recipe.max_length)
        cosines = (unit_rows(embed(first)) * unit_rows(embed(second))).sum(axis=1)
        return round(float(spearmanr(cosines, list(map(float, scores))).statistic), 4)


def _rows_of(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


if __name__ == "__main__":
    sys.exit(measure(Stsb, ["linear", "ladder", "dealt_anew"], __doc__, only_if_named=["all_rungs", "larger_encoder"]))
