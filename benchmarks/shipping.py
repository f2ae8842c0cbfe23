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

SEEDS, FLIPS = (0, 1, 2), 500


@dataclass
class Banking:
    folder: Path
    project: Path

    def rows(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / "train.csv")

    def written(self, rows: pd.DataFrame) -> Path:
        rows.to_csv(path := self.project / "rows.csv", index=False)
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
        yield "MiniLM: accuracy", ship["metrics"]["accuracy"], "at least", 0.942
        yield "MiniLM: calibration error", ship["calibration_error"], "at most", 0.02
        yield (
            f"MiniLM: {seconds:.0f} s, over those without shipping",
            seconds / (seconds - ship["seconds"]),
            "at most",
            2,
        )
        expected, found = half["advice"]["more_labels"]["expected_score"], ship["metrics"]["macro_f1"]
        yield f"MiniLM: macro F1 of {expected:.4f} foreseen from half, off by", abs(expected - found), "at most", 0.01

    def audit(self) -> Iterator[Figure]:
        rows, rng = self.rows(), np.random.default_rng(0)
        flipped, labels = rng.choice(len(rows), FLIPS, replace=False), sorted(set(rows["category"]))
        others = [rng.choice([each for each in labels if each != own]) for own in rows["category"][flipped]]
        rows["category"] = pd.Series(others, index=flipped).combine_first(rows["category"])
        rungway(self.project, "audit", self.written(rows), "--out", out := self.project / "suspects.parquet")
        planted = set(zip(rows["text"][flipped], others, strict=True))
        first = pd.read_parquet(out)[:FLIPS]
        found = sum(pair in planted for pair in zip(first["text"], first["label"], strict=True))
        yield f"audit: flipped labels among the first {FLIPS}", found / FLIPS, "at least", 0.8

    def auto(self) -> Iterator[Figure]:
        ship = self.run(self.rows())["ship"]
        yield "auto: accuracy", ship["metrics"]["accuracy"], "at least", 0.946
        yield "auto: calibration error", ship["calibration_error"], "at most", 0.02

    def ten(self) -> Iterator[Figure]:
        ships = self._few(10)
        yield "10 rows a class: accuracy", mean(ship["metrics"]["accuracy"] for ship in ships), "at least", 0.875
        yield "10 rows a class: calibration error", mean(ship["calibration_error"] for ship in ships), "at most", 0.05

    def five(self) -> Iterator[Figure]:
        yield "5 rows a class: accuracy", mean(ship["metrics"]["accuracy"] for ship in self._few(5)), "at least", 0.83

    def _few(self, count: int) -> list[dict[str, Any]]:
        return [self.run(self.rows().groupby("category").sample(count, random_state=seed))["ship"] for seed in SEEDS]


if __name__ == "__main__":
    sys.exit(measure(Banking, ["minilm", "audit", "auto", "ten", "five"], __doc__))
