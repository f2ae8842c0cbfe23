"""The shipped model on Banking77's official test set, through the real command. Exits 1 if a figure misses its target.

python -m benchmarks.shipping FOLDER [PART...]    # FOLDER holds train.csv and test.csv, from PolyAI (CC BY 4.0)
"""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.command import LINEAR, MINILM, Figure, measure, rungway

SEEDS = (0, 1, 2)
FLIPS = 500


@dataclass
class Banking:
    folder: Path
    project: Path

    def rows(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / "train.csv")

    def written(self, rows: pd.DataFrame) -> Path:
        path = self.project / "rows.csv"
        rows.to_csv(path, index=False)
        return path

    def run(self, rows: pd.DataFrame, *flags: str) -> dict[str, Any]:
        result = rungway(self.project, "run", self.written(rows), "--test", self.folder / "test.csv", *LINEAR, *flags)
        ship = result["ship"]
        scores = f"accuracy {ship['metrics']['accuracy']:.4f}, calibration error {ship['calibration_error']:.4f}"
        print(f"  {len(rows):,} rows, {result['model']}: {ship['name']}; {scores}", flush=True)
        return result

    def minilm(self) -> Iterator[Figure]:
        half = self.run(self.rows().groupby("category").sample(frac=0.5, random_state=0), "--model", MINILM)
        started = time.monotonic()
        ship = self.run(self.rows(), "--model", MINILM)["ship"]
        seconds = time.monotonic() - started
        yield Figure("MiniLM: accuracy", ship["metrics"]["accuracy"], "at least", 0.942)
        yield Figure("MiniLM: calibration error", ship["calibration_error"], "at most", 0.02)
        apart = ship["without_near_copies"]
        print(f"  On the {apart['rows']:,} rows that are no near copy: accuracy {apart['metrics']['accuracy']:.4f}")
        slowdown = seconds / (seconds - ship["seconds"])
        yield Figure(f"MiniLM: {seconds:.0f} s, over those without shipping", slowdown, "at most", 2)
        expected = half["advice"]["more_labels"]["expected_score"]
        error = abs(expected - ship["metrics"]["macro_f1"])
        yield Figure(f"MiniLM: macro F1 of {expected:.4f} foreseen from half, off by", error, "at most", 0.01)

    def audit(self) -> Iterator[Figure]:
        rows = self.rows()
        rng = np.random.default_rng(0)
        flipped = rng.choice(len(rows), FLIPS, replace=False)
        labels = sorted(set(rows["category"]))
        wrong_labels = []
        for true_label in rows["category"][flipped]:
            wrong_labels.append(rng.choice([label for label in labels if label != true_label]))
        rows["category"] = pd.Series(wrong_labels, index=flipped).combine_first(rows["category"])
        out = self.project / "suspects.parquet"
        rungway(self.project, "audit", self.written(rows), "--out", out)
        planted = set(zip(rows["text"][flipped], wrong_labels, strict=True))
        suspects = pd.read_parquet(out)[:FLIPS]
        found = sum(pair in planted for pair in zip(suspects["text"], suspects["label"], strict=True))
        yield Figure(f"audit: flipped labels among the first {FLIPS}", found / FLIPS, "at least", 0.8)

    def auto(self) -> Iterator[Figure]:
        ship = self.run(self.rows())["ship"]
        yield Figure("auto: accuracy", ship["metrics"]["accuracy"], "at least", 0.946)
        yield Figure("auto: calibration error", ship["calibration_error"], "at most", 0.02)

    def ten(self) -> Iterator[Figure]:
        ships = self._few(10)
        accuracy = mean(ship["metrics"]["accuracy"] for ship in ships)
        calibration_error = mean(ship["calibration_error"] for ship in ships)
        yield Figure("10 rows a class: accuracy", accuracy, "at least", 0.875)
        yield Figure("10 rows a class: calibration error", calibration_error, "at most", 0.05)

    def five(self) -> Iterator[Figure]:
        accuracy = mean(ship["metrics"]["accuracy"] for ship in self._few(5))
        yield Figure("5 rows a class: accuracy", accuracy, "at least", 0.83)

    def _few(self, count: int) -> list[dict[str, Any]]:
        """Trains on so many rows of each class, once for each seed, and gives the shipped models."""
        return [self.run(self.rows().groupby("category").sample(count, random_state=seed))["ship"] for seed in SEEDS]


if __name__ == "__main__":
    sys.exit(measure(Banking, ["minilm", "audit", "auto", "ten", "five"], __doc__))
