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
BOTH_WITH_MKL = "the same, with MKL's products on both sides"

Row = tuple[str, str]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.missed = False
        example = read_rows(REPOSITORY / "rungway" / "example" / "messages.csv")
        self.long = read_rows(options.long) if options.long else long_tailed(example, 10 * options.rows)
        short = read_rows(options.short) if options.short else example
        self.short = [short[index] for index in np.random.default_rng(0).permutation(len(short))]

    def training(self, rung: str) -> None:
        rows = self.long[: self.options.rows]
        best_side = self.fastest(TUNED, rung, rows)
        timings = self.measure(["rungway", "rungway-mkl", best_side], rung, rows)
        usual = self.measure([USUAL], rung, rows, repeats=1)[USUAL]
        ours = timings["rungway"]
        best = timings[best_side]
        self.judge("against Trainer as usually set up", usual.seconds / ours.seconds, least=6)
        self.judge("against Trainer at its best", best.seconds / ours.seconds, least=1.3)
        self.judge(BOTH_WITH_MKL, best.seconds / timings["rungway-mkl"].seconds, least=1.3)
        self.judge("memory, against Trainer at its best", ours.peak_mb / best.peak_mb, most=1.2)

    def short_texts(self, rung: str) -> None:
        rows = self.short[: 5 * self.options.rows]
        best_side = self.fastest(TUNED_FOR_SHORT, rung, rows)
        timings = self.measure(["rungway", "rungway-mkl", best_side], rung, rows)
        best = timings[best_side]
        self.judge("against Trainer at its best", best.seconds / timings["rungway"].seconds, least=1)
        self.judge(BOTH_WITH_MKL, best.seconds / timings["rungway-mkl"].seconds, least=1)

    def probe(self, rung: str) -> None:
        rows = self.long[: self.options.rows]
        timings = self.measure(["rungway", "sentence-transformers"], rung, rows)
        usual = self.measure([USUAL], rung, rows, repeats=1)[USUAL]
        ours = timings["rungway"]
        self.judge("against Trainer with a frozen backbone", usual.seconds / ours.seconds, least=50)
        self.judge("against sentence-transformers", timings["sentence-transformers"].seconds / ours.seconds, least=1)

    def scaling(self, rung: str) -> None:
        rows = self.long[: self.options.rows]
        small = self.measure(["rungway"], rung, rows, repeats=1)["rungway"]
        large = self.measure(["rungway"], rung, rows * 10, repeats=1)["rungway"]
        self.judge("time, with 10x the rows", large.seconds / small.seconds, most=12)
        self.judge("memory, with 10x the rows", large.peak_mb / small.peak_mb, most=1.5)

    def fastest(self, sides: tuple[str, ...], rung: str, rows: list[Row]) -> str:
        if torch.cuda.is_available():
            larger = [f"{sampler}:{size}" for sampler in ("batch_rebalance", "group_by_length") for size in (8, 16, 32)]
            sides = (*larger, *(f"{side}:flash_attention_2" for side in larger))
        timings = self.measure(list(sides), rung, rows, repeats=1)
        return min(timings, key=lambda side: timings[side].seconds)

    def measure(self, sides: list[str], rung: str, rows: list[Row], repeats: int | None = None) -> dict[str, Timing]:
        """Runs the sides in turn, and gives each one's median."""
        data = self.scratch / "data.csv"
        with data.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        # A candidate for Trainer's best may not fit, or may lack its kernel. Any other side has to work.
        are_candidates = repeats is not None and len(sides) > 1
        runs = defaultdict(list)
        for _ in range(repeats or self.options.repeats):
            for side in sides:
                done = self.run_side(side, rung, data)
                if done.returncode == 0:
                    runs[side].append(Timing(**json.loads(done.stdout.splitlines()[-1])))
                elif are_candidates:
                    print(f"  {side:24}failed: {done.stderr.strip().splitlines()[-1][:80]}")
                else:
                    sys.exit(f"{side} failed:\n{done.stderr}")

        medians = {}
        for side, timings in runs.items():
            seconds = median(timing.seconds for timing in timings)
            peak_mb = median(timing.peak_mb for timing in timings)
            medians[side] = Timing(seconds, peak_mb)
            pace = "" if rung == "frozen-probe" else f"{len(rows) / seconds:8.2f} rows/s"
            print(f"  {side:24}{seconds:8.2f} s{pace}{peak_mb:8.0f} MB   median of {len(timings)}", flush=True)
        return medians

    def run_side(self, side: str, rung: str, data: Path) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "benchmarks.speed_sides", side, rung, str(data)]
        command += ["--model", self.options.model, "--max-length", str(self.options.max_length)]
        command += ["--cells", str(PROBE_CELLS_RUN)]
        return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)

    def judge(self, what: str, ratio: float, least: float = 0, most: float = float("inf")) -> None:
        met = least <= ratio <= most
        if not met:
            self.missed = True
        target = f"{least:g} or more" if least else f"{most:g} or less"
        print(f"  => {ratio:.2f}x {what} (target {target}){'' if met else ' MISSED'}")


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return [(row[0], row[1]) for row in list(csv.reader(file))[1:]]


def long_tailed(rows: list[Row], count: int) -> list[Row]:
    """Cuts texts out of the example's words. Their median length is 28 words, and their 95th percentile about 400."""
    rng = np.random.default_rng(0)
    words = " ".join(text for text, _ in rows).split()
    sizes = np.exp(rng.normal(np.log(28), 1.6, count)).clip(4, 2400).astype(int)
    starts = rng.integers(len(words) - sizes)
    return [
        (" ".join(words[start : start + size]), "b" if start % 2 else "a")
        for start, size in zip(starts, sizes, strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--long", type=Path, help="texts whose lengths have a long tail")
    parser.add_argument("--short", type=Path, help="short texts, such as Banking77's train.csv")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--max-length", type=int, default=512)
    parser.add_argument("--rows", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", action="append", choices=["training", "short_texts", "probe", "scaling"])
    options = parser.parse_args()
    cases = [(name, rung) for name in ("training", "short_texts") for rung in ("lora", "full-ft")]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for name, rung in [*cases, ("probe", "frozen-probe"), ("scaling", "lora")]:
            if not options.only or name in options.only:
                print(f"{name.replace('_', ' ')}, {rung}:", flush=True)
                getattr(bench, name)(rung)
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
