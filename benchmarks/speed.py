"""Our trainer against transformers' Trainer, with both sides run in turn. Exits 1 if a ratio misses its target.

python -m benchmarks.speed [--long CSV] [--short CSV] [--only NAME]

The files have the columns `text` and `label`. Without them, both are made from the bundled example.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import torch

REPOSITORY = Path(__file__).parent.parent
USUAL = "random:16"
TUNED = ("batch_rebalance:4", "batch_rebalance:2", "group_by_length:2")
TUNED_FOR_SHORT = ("group_by_length:32", "group_by_length:16", "batch_rebalance:16")
PROBE_CELLS_RUN = 1

Row = tuple[str, str]


@dataclass(frozen=True)
class Figure:
    seconds: float
    peak_mb: float


class Bench:
    def __init__(self, asked: argparse.Namespace, scratch: Path) -> None:
        self.asked, self.scratch, self.missed = asked, scratch, False
        example = read_rows(REPOSITORY / "rungway" / "example" / "messages.csv")
        self.long = read_rows(asked.long) if asked.long else long_tailed(example, 10 * asked.rows)
        short = read_rows(asked.short) if asked.short else example
        self.short = [short[index] for index in np.random.default_rng(0).permutation(len(short))]

    def training(self, rung: str) -> None:
        rows = self.long[: self.asked.rows]
        best = self.fastest(TUNED, rung, rows)
        found = self.measure(["rungway", "rungway-mkl", best], rung, rows) | self.measure([USUAL], rung, rows, 1)
        ours = found["rungway"]
        self.judge("against Trainer as usually set up", found[USUAL].seconds / ours.seconds, least=6)
        self.judge("against Trainer at its best", found[best].seconds / ours.seconds, least=1.3)
        self.judge(
            "the same, with MKL's products on both sides", found[best].seconds / found["rungway-mkl"].seconds, 1.3
        )
        self.judge("memory, against Trainer at its best", ours.peak_mb / found[best].peak_mb, most=1.2)

    def short_texts(self, rung: str) -> None:
        rows = self.short[: 5 * self.asked.rows]
        best = self.fastest(TUNED_FOR_SHORT, rung, rows)
        found = self.measure(["rungway", "rungway-mkl", best], rung, rows)
        self.judge("against Trainer at its best", found[best].seconds / found["rungway"].seconds, least=1)
        self.judge("the same, with MKL's products on both sides", found[best].seconds / found["rungway-mkl"].seconds, 1)

    def probe(self, rung: str) -> None:
        rows = self.long[: self.asked.rows]
        found = self.measure(["rungway", "sentence-transformers"], rung, rows) | self.measure([USUAL], rung, rows, 1)
        ours = found["rungway"].seconds
        self.judge("against Trainer with a frozen backbone", found[USUAL].seconds / ours, least=50)
        self.judge("against sentence-transformers", found["sentence-transformers"].seconds / ours, least=1)

    def scaling(self, rung: str) -> None:
        rows = self.long[: self.asked.rows]
        small, large = (self.measure(["rungway"], rung, rows * times, repeats=1)["rungway"] for times in (1, 10))
        self.judge("time, with 10x the rows", large.seconds / small.seconds, most=12)
        self.judge("memory, with 10x the rows", large.peak_mb / small.peak_mb, most=1.5)

    def fastest(self, sides: tuple[str, ...], rung: str, rows: list[Row]) -> str:
        if torch.cuda.is_available():
            larger = [f"{sampler}:{size}" for sampler in ("batch_rebalance", "group_by_length") for size in (8, 16, 32)]
            sides = (*larger, *(f"{side}:flash_attention_2" for side in larger))
        found = self.measure(list(sides), rung, rows, repeats=1)
        return min(found, key=lambda side: found[side].seconds)

    def measure(self, sides: list[str], rung: str, rows: list[Row], repeats: int | None = None) -> dict[str, Figure]:
        with (data := self.scratch / "data.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        options = [
            "--model",
            self.asked.model,
            "--max-length",
            str(self.asked.max_length),
            "--cells",
            str(PROBE_CELLS_RUN),
        ]
        runs = defaultdict(list)
        for side in sides * (repeats or self.asked.repeats):
            command = [sys.executable, "-m", "benchmarks.speed_sides", side, rung, str(data), *options]
            done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
            if done.returncode and (repeats is None or len(sides) == 1):
                sys.exit(f"{side} failed:\n{done.stderr}")
            if done.returncode:  # a candidate for Trainer's best that does not fit, or lacks its kernel
                print(f"  {side:24}failed: {done.stderr.strip().splitlines()[-1][:80]}")
            else:
                runs[side].append(json.loads(done.stdout.splitlines()[-1]))
        found = {}
        for side, each in runs.items():
            found[side] = figure = Figure(*(median(run[key] for run in each) for key in ("seconds", "peak_mb")))
            pace = "" if rung == "frozen-probe" else f"{len(rows) / figure.seconds:8.2f} rows/s"
            print(
                f"  {side:24}{figure.seconds:8.2f} s{pace}{figure.peak_mb:8.0f} MB   median of {len(each)}", flush=True
            )
        return found

    def judge(self, what: str, ratio: float, least: float = 0, most: float = float("inf")) -> None:
        met = least <= ratio <= most
        self.missed |= not met
        target = f"{least:g} or more" if least else f"{most:g} or less"
        print(f"  => {ratio:.2f}x {what} (target {target}){'' if met else ' MISSED'}")


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return [(row[0], row[1]) for row in list(csv.reader(file))[1:]]


def long_tailed(rows: list[Row], count: int) -> list[Row]:
    """Windows on the example's words, whose median is 28 words and whose 95th percentile is about 400."""
    rng, words = np.random.default_rng(0), " ".join(text for text, _ in rows).split()
    sizes = np.exp(rng.normal(np.log(28), 1.6, count)).clip(4, 2400).astype(int)
    starts = rng.integers(len(words) - sizes)
    return [(" ".join(words[at : at + size]), "ab"[int(at) % 2]) for at, size in zip(starts, sizes, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--long", type=Path, help="texts whose lengths have a long tail")
    parser.add_argument("--short", type=Path, help="short texts, such as Banking77's train.csv")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--max-length", type=int, default=512)
    parser.add_argument("--rows", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", action="append", choices=["training", "short_texts", "probe", "scaling"])
    asked = parser.parse_args()
    cases = [(name, rung) for name in ("training", "short_texts") for rung in ("lora", "full-ft")]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(asked, Path(scratch))
        for name, rung in [*cases, ("probe", "frozen-probe"), ("scaling", "lora")]:
            if name in (asked.only or [name]):
                print(f"{name.replace('_', ' ')}, {rung}:", flush=True)
                getattr(bench, name)(rung)
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
