"""Accuracy on Banking77's official test set, through the real command. Exits 1 if a rung misses its target.

python benchmarks/banking77.py FOLDER    # holds train.csv and test.csv, from PolyAI (CC BY 4.0)
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TARGETS = {"classical-floor": 0.90, "frozen-probe": 0.925}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as project:
        data = [str(folder / "train.csv"), "--test", str(folder / "test.csv")]
        options = ["--model", MODEL, "--rungs", ",".join(TARGETS), "--project", project, "--json"]
        done = subprocess.run(
            [sys.executable, "-m", "rungway", "run", *data, *options], stdout=subprocess.PIPE, check=True
        )
    rungs = json.loads(done.stdout)["rungs"]
    for rung in rungs:
        accuracy, target = rung["metrics"]["accuracy"], TARGETS[rung["rung"]]
        print(f"{rung['rung']:16} accuracy {accuracy:.4f} (target {target}), {rung['seconds']:.0f} s")
    return int(any(rung["metrics"]["accuracy"] < TARGETS[rung["rung"]] for rung in rungs))


if __name__ == "__main__":
    sys.exit(main())
