"""Lives through seeded histories of accidents on the in-memory cloud, and judges each from the cloud's side.

python -m tests.simulation.run --histories 10000
python -m tests.simulation.run --replay SEED     # prints that history, step by step
"""

import argparse
import itertools
import logging
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from tests.simulation.history import History
from tests.simulation.verdict import is_excused, only_its_bill_tells

IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


def live(seed):
    """Gives the faults found, the history's log, and counts of what happened in it."""
    names = (f"{number:06x}" for number in itertools.count())
    with (
        tempfile.TemporaryDirectory(dir=IN_MEMORY) as folder,
        mock.patch(
            "rungway.ledger.leases.secrets", token_hex=lambda _: next(names)
        ),  # leases are sorted by their names
    ):
        history = History(seed, Path(folder))
        try:
            faults = history.live()
        except Exception:
            faults = [f"crash: {traceback.format_exc()}"]
    cloud = history.cloud
    overran = [name for name, pod in cloud.pods.items() if (pod.dies_at or cloud.now()) > pod.launch.deadline]
    counts = Counter(
        {
            "accidents": history.accidents,
            "machines": len(cloud.pods),
            "paid calls": len(history.host.charges),
            "results delivered": len(history.delivered),
            "refusals at a cap": sum("No room" in line for line in history.log),
            "machines past their deadline by an exception": sum(is_excused(cloud, name) for name in overran),
            "of them booked only from a bill": sum(only_its_bill_tells(cloud, name) for name in overran),
        }
    )
    return faults, history.log, counts


def simulate(seeds, map_over=map):
    """Prints the figures, and gives the faults by the seed that replays them."""
    failed, totals, began = {}, Counter(), time.monotonic()
    for seed, (faults, _, counts) in zip(seeds, map_over(live, seeds), strict=True):
        totals += counts
        if faults:
            failed[seed] = faults
            print(f"{faults[0]}\n  replay: python -m tests.simulation.run --replay {seed}", flush=True)
    counted = ", ".join(f"{count:,} {what}" for what, count in totals.items())
    print(f"{len(seeds):,} histories in {time.monotonic() - began:.0f} s, {len(failed)} failed: {counted}")
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first history")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--replay", type=int, metavar="SEED")
    arguments = parser.parse_args()
    logging.disable()
    if arguments.replay is not None:
        faults, log, _ = live(arguments.replay)
        print(*log, *faults, sep="\n")
        return int(bool(faults))
    with ProcessPoolExecutor(arguments.jobs) as pool:
        return int(bool(simulate(range(arguments.seed, arguments.seed + arguments.histories), pool.map)))


if __name__ == "__main__":
    sys.exit(main())
