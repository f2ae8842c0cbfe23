"""Strikes the real command with each fault, and judges what is left from the provider's side. Exits 1 unless all is 0.

python -m tests.faults.matrix                                   # also shows that each breakage turns it red
python -m tests.faults.matrix --provider runpod --break download    # the matrix itself, with that part broken
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from tests import conftest  # noqa: F401  (its environment keeps the commands away from the real clouds)
from tests.faults import calls
from tests.faults.cases import Case, cases
from tests.faults.sabotage import BREAKAGES
from tests.faults.sides import SIDES
from tests.faults.trial import Figures, trial
from tests.support import shared_prefect_server

TEACHER = "teacher"


def run_matrix(provider, api, seed=0, short=False, broken=""):
    """Prints the figures, and says whether all that must be zero is."""
    results, with_machine, charged = [], 0, 0.0
    for case in cases(f"{provider} {seed}", short):
        with trial(provider, api, broken) as attempt:
            figures = attempt.strike(case)
        results.append(figures)
        with_machine += attempt.had_machine
        charged += attempt.charged
        print(
            f"  {provider:7}{case!s:48} ${attempt.charged:5.2f} charged: {figures if any(figures) else 'ok'}",
            flush=True,
        )
    totals = Figures(*map(sum, zip(*results, strict=True)))
    print(f"{provider}: {len(results)} cases, {with_machine} with a machine up, ${charged:.2f} charged; {totals}")
    return not any(totals)


def run_exceptions(provider, api, broken=""):
    """The cap is passed, and nothing else may go wrong."""
    passed = True
    for name, refused in (("no watchdog and no controller", False), ("termination refused", True)):
        with trial(provider, api, broken) as attempt:
            if not refused or attempt.side.refusing_termination:
                figures = attempt.pass_the_cap(refused=refused)
                print(f"{provider}, apart ({name}): {figures}", flush=True)
                passed &= not any(figures._replace(overshoot=0))
    return passed


def turns_red(broken, api):
    with trial("runpod", api, broken) as attempt:
        figures = attempt.strike(Case("train", "during", "SIGTERM", "finishing"))
    print(f"runpod, with the {broken} broken: {figures}", flush=True)
    return getattr(figures, BREAKAGES[broken][1]) > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--provider", choices=[*SIDES, TEACHER], action="append")
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--break", choices=BREAKAGES, default="", dest="broken")
    parser.add_argument("--jobs", type=int, default=2, help="providers at a time")
    asked = parser.parse_args()

    def judge(provider):
        if provider == TEACHER:
            return calls.run_matrix(api, asked.seed, asked.short)
        passed = run_matrix(provider, api, asked.seed, asked.short, asked.broken)
        return passed if asked.short else run_exceptions(provider, api, asked.broken) and passed

    api = shared_prefect_server()
    with ThreadPoolExecutor(asked.jobs) as pool:
        passed = list(pool.map(judge, asked.provider or [*reversed(SIDES), TEACHER]))
        passed += [] if asked.provider else [turns_red(broken, api) for broken in BREAKAGES]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
