"""`make truth`: judges each claim in seeded worlds whose truth is known. Exits 1 if one fails too often."""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from pprint import pprint

from tests.truth.claims import claims_about
from tests.truth.sabotage import SABOTAGES
from tests.truth.trial import play
from tests.truth.worlds import KINDS

SEEDS_OF_A_SABOTAGE = 30


def played(kind, data, sabotage, seed):
    with SABOTAGES[sabotage].patch() if sabotage else nullcontext():
        return play(kind, seed, data)


def is_seen(sabotage, claims):
    return any(not claim.holds and part in claim.name for claim in claims for part in SABOTAGES[sabotage].claims)


def report(title, claims, replay):
    print(f"\n{title}")
    for claim in claims:
        mark = "  " if claim.holds else "✗ "
        print(f"{mark}{claim.name:<45}{len(claim.failed_seeds):>3} of {claim.tried:<5}{claim.remark}".rstrip())
        if not claim.holds:
            print(f"    To replay one: {replay} --replay {claim.failed_seeds[0]}")
    sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"Any of {', '.join(KINDS)}. Default: all.")
    parser.add_argument("--seed", type=int, default=0, help="The first seed.")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--data", type=Path, help="A folder with clinc150/ and goemotions/, for the real texts.")
    parser.add_argument("--sabotage", choices=SABOTAGES)
    parser.add_argument("--replay", type=int, metavar="SEED", help="Print all that one seed of one kind gives.")
    options = parser.parse_args()
    if options.replay is not None:
        pprint(played(options.kinds[0], options.data, options.sabotage, options.replay), width=120)
        return 0

    kinds = options.kinds or [name for name, kind in KINDS.items() if options.data or not kind.is_real]
    trials = [(kind, options.sabotage, min(options.seeds, KINDS[kind].most_seeds or options.seeds)) for kind in kinds]
    if not options.kinds and not options.sabotage:
        trials += [(sabotage.kind, name, SEEDS_OF_A_SABOTAGE) for name, sabotage in SABOTAGES.items()]
        if not options.data:
            print("The worlds of real texts are left out, since --data names no folder.")
    # Each worker gets one core.
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"], "1"))
    is_red = False
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as workers:
        for kind, sabotage, seeds in trials:
            started = time.monotonic()
            play_seed = partial(played, kind, options.data, sabotage)
            claims = list(claims_about(list(workers.map(play_seed, range(options.seed, options.seed + seeds)))))
            title, replay = kind, f"python -m tests.truth.run {kind}"
            if KINDS[kind].is_real:
                replay += f" --data {options.data}"
            if sabotage:
                title += f", with the {sabotage} of 2073569"
                replay += f" --sabotage {sabotage}"
            report(f"{title} ({time.monotonic() - started:.0f} s)", claims, replay)
            must_fail = sabotage and not options.sabotage
            is_red |= not is_seen(sabotage, claims) if must_fail else not all(claim.holds for claim in claims)
    print("\nA claim failed, or a sabotage went unseen." if is_red else "\nEvery claim held.")
    return int(is_red)


if __name__ == "__main__":
    sys.exit(main())
