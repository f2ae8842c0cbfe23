"""How far `plan` is from the time that a rung then takes, after one earlier run on other data. Exits 1 past 25%.

python -m benchmarks.estimates EARLIER.csv LATER.csv [LATER.csv ...]
"""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.command import MINILM, rungway, scratch_folder

FLAGS = ["--model", MINILM, "--rungs", "frozen-probe,lora,full-ft"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("later", type=Path, nargs="+")
    arguments = parser.parse_args()
    worst = 0.0
    with scratch_folder() as scratch:
        first = Path(scratch, "first")
        rungway(first, "run", arguments.earlier, *FLAGS)
        for number, data in enumerate(arguments.later):
            project = shutil.copytree(first, Path(scratch, str(number)))
            plan = rungway(project, "plan", data, *FLAGS)
            result = rungway(project, "run", data, *FLAGS)
            for planned, done in zip(plan["rungs"], result["rungs"], strict=True):
                expected = planned["offers"][0]["expected_s"]
                error = expected / done["seconds"] - 1
                worst = max(worst, abs(error))
                times = f"planned {expected:5.1f} s, took {done['seconds']:5.1f} s"
                print(f"{data.name:20}{done['rung']:14}{times}: {error:+.0%}", flush=True)
    return int(worst > 0.25)


if __name__ == "__main__":
    sys.exit(main())
