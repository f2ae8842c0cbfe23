"""Accuracy on Banking77's official test set, through the real command. Exits 1 if a rung misses its target.

python -m benchmarks.banking77 FOLDER    # holds train.csv and test.csv, from PolyAI (CC BY 4.0)
"""

import argparse
import sys
from pathlib import Path

from benchmarks.command import MINILM, rungway, scratch_folder

TARGETS = {"classical-floor": 0.90, "frozen-probe": 0.925, "lora": 0.925, "full-ft": 0.93}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with scratch_folder() as project:
        data = folder / "train.csv", "--test", folder / "test.csv"
        result = rungway(Path(project), "run", *data, "--model", MINILM, "--rungs", ",".join(TARGETS))
    accuracy = {rung["rung"]: rung["metrics"]["accuracy"] for rung in result["rungs"]}
    targets = TARGETS | {"lora": accuracy["frozen-probe"]}
    for name, target in targets.items():
        print(f"{name:16} accuracy {accuracy[name]:.4f} (target {target:.4f})")
    print(f"Shipped: {result['ship']['name']}, accuracy {result['ship']['metrics']['accuracy']:.4f}")
    return int(any(accuracy[name] < target for name, target in targets.items()))


if __name__ == "__main__":
    sys.exit(main())
