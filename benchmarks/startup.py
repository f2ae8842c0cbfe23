"""How long the light commands take to answer: the median of 7 runs. Exits 1 if one misses its target."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.command import scratch_folder

RUNGWAY = str(Path(sys.executable).with_name("rungway"))
TARGETS_S = {"--help": 0.5, "ledger check": 3.0}


def seconds(arguments: str, folder: str) -> float:
    started = time.perf_counter()
    subprocess.run([RUNGWAY, *arguments.split()], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main() -> int:
    missed = False
    with scratch_folder() as folder:
        seconds("init", folder)
        seconds("ledger add judge 1.50", folder)
        for arguments, target in TARGETS_S.items():
            median = statistics.median(seconds(arguments, folder) for _ in range(7))
            print(f"rungway {arguments:13} {median:.2f} s (target {target} s)")
            if median > target:
                missed = True
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
