"""Whether two Banking77 queries have the same intent. Exits 1 unless each rung clearly beats TF-IDF on the joined text.

python -m benchmarks.pairs FOLDER    # holds train.csv and test.csv, from PolyAI (CC BY 4.0)
"""

import argparse
import csv
import random
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.command import MINILM, rungway, scratch_folder
from rungway.trainer.rungs.table import RUNGS

PAIRS = {"train.csv": 5000, "test.csv": 2000}


def write_pairs(queries: Path, out: Path, count: int) -> Path:
    """Every other pair is drawn from one intent, and the others from all."""
    with queries.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    by_intent = defaultdict(list)
    for row in rows:
        by_intent[row["category"]].append(row)
    rng = random.Random(0)
    pairs: list[tuple[str, str, str]] = []
    while len(pairs) < count:
        first = rng.choice(rows)
        second = rng.choice(by_intent[first["category"]] if len(pairs) % 2 else rows)
        if second is not first:
            label = "same" if first["category"] == second["category"] else "other"
            pairs.append((first["text"], second["text"], label))
    with out.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("first", "second", "label"), *pairs])
    return out


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with scratch_folder() as scratch:
        train, test = (write_pairs(folder / name, Path(scratch, name), count) for name, count in PAIRS.items())
        run = "run", train, "--test", test, "--model", MINILM, "--text-column", "first", "--rungs"
        [joined] = rungway(Path(scratch), *run, next(iter(RUNGS)), "--text-column", "second")["rungs"]
        paired = rungway(Path(scratch), *run, ",".join(RUNGS), "--pair-column", "second")["rungs"]
    for rung in (joined | {"rung": "joined text"}, *paired):
        low, high = rung["intervals"]["accuracy"]
        print(f"{rung['rung']:16} accuracy {rung['metrics']['accuracy']:.4f} ({low:.4f} to {high:.4f})")
    _, joined_high = joined["intervals"]["accuracy"]
    lowest = min(rung["intervals"]["accuracy"][0] for rung in paired)
    return int(lowest <= joined_high)


if __name__ == "__main__":
    sys.exit(main())
