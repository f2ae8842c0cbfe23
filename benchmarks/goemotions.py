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
        flags = "--no-header", "--multi-label", "--model", MINILM, "--rungs", ",".join(TARGETS)
        result = rungway(Path(project), "run", *data, *flags)
    scores = {rung["rung"]: rung["metrics"] for rung in result["rungs"]}
    macro_f1 = {name: metrics["macro_f1"] for name, metrics in scores.items()}
    # Fine-tuning must also match the cheaper rungs, and the shipped model must match every rung.
    targets = dict(TARGETS)
    targets["full-ft"] = max(TARGETS["full-ft"], macro_f1["classical-floor"], macro_f1["frozen-probe"])
    targets["ship"] = max(macro_f1.values())
    scores["ship"] = result["ship"]["metrics"]
    for name, metrics in scores.items():
        macro = f"macro F1 {metrics['macro_f1']:.4f} (target {targets[name]:.4f})"
        print(f"{name:16} {macro}, micro F1 {metrics['micro_f1']:.4f}")
    return int(any(metrics["macro_f1"] < targets[name] for name, metrics in scores.items()))


if __name__ == "__main__":
    sys.exit(main())
