"""The job of `benchmarks.small_files`. It writes as many files as its argument says, and prints their folder."""

import os
import sys
from pathlib import Path


def main(count: int) -> None:
    for number in range(count):
        folder = Path("all", str(number // 200))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_bytes(os.urandom(1000))
    os.sync()
    # The files appear at once as the job ends, so that none is listed or downloaded beforehand.
    outputs = os.environ["RUNGWAY_OUTPUT_DIR"]
    Path("all").rename(Path(outputs, "all"))
    print(outputs, end="")


if __name__ == "__main__":
    main(int(sys.argv[1]))
