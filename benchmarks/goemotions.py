"""Macro F1 on GoEmotions' own test set, through the real command. Exits 1 if a model misses its target.

python -m benchmarks.goemotions FOLDER    # holds train.tsv, dev.tsv and test.tsv (Demszky et al. 2020, Apache-2.0)
"""

import argparse
import sys
from pathlib import Path

from benchmarks.command import MINILM, rungway, scratch_folder

TARGETS = {"classical-floor": 0.454, "frozen-probe": 0.356, "full-ft": 0.464}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with scratch_folder() as project:
        data = folder / "train.tsv", "--validation", folder / "dev.tsv", "--test", folder / "test.tsv"
        how = "--no-header", "--multi-label", "--model", MINILM, "--rungs", ",".join(TARGETS)
        result = rungway(Path(project), "run", *data, *how)
    scores = {rung["rung"]: rung["metrics"] for rung in result["rungs"]}
    targets = TARGETS | {"full-ft": max(TARGETS["full-ft"], *(own["macro_f1"] for own in list(scores.values())[:-1]))}
    targets["ship"], scores["ship"] = max(own["macro_f1"] for own in scores.values()), result["ship"]["metrics"]
    for name, own in scores.items():
        print(f"{name:16} macro F1 {own['macro_f1']:.4f} (target {targets[name]:.4f}), micro F1 {own['micro_f1']:.4f}")
    return int(any(own["macro_f1"] < targets[name] for name, own in scores.items()))


if __name__ == "__main__":
    sys.exit(main())
