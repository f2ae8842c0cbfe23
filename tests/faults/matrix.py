"""Strikes each step of the flow with each fault, runs `reap --now`, and asks the provider's side what is left."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from tests.faults.sides import FINISHING, HUNG, SIDES
from tests.support import REPOSITORY, Project, prefect_server, wait_for

STEPS = ("preflight", "provision", "train", "persist", "teardown", "rollup", "validate_ledger", "gate", "score")
FAULTS = ("exception", "SIGINT", "SIGTERM", "SIGKILL", "api-down")


@dataclass
class Result:
    case: str
    charged: float
    machines_left: int
    overshoot: float
    not_booked: float


def cases(seed, short):
    """The seed picks whether a fault strikes before or after its step, and whether the job hangs or finishes."""
    rng = random.Random(seed)
    pairs = [(step, fault) for step in STEPS for fault in FAULTS]
    if short:  # each fault once, while there is a machine
        pairs = list(zip(rng.choices(STEPS[2:5], k=len(FAULTS)), FAULTS, strict=True))
    return [
        (step, rng.choice(["before", "after"]), fault, rng.choice([HUNG, HUNG, FINISHING])) for step, fault in pairs
    ]


@contextmanager
def fresh(provider, api):
    with (
        tempfile.TemporaryDirectory() as folder,
        Project(Path(folder, "project")) as project,
        SIDES[provider](project) as side,
    ):
        project.configure(compute=list(side.compute))
        project.env.update(
            PREFECT_API_URL=api.url,
            PREFECT_HOME=folder,
            PYTHONPATH=str(REPOSITORY),
            FAULT_STRUCK=f"{folder}/struck",
        )
        yield project, side


def command(side, job):
    return "exec", "--yes", "--cap", side.cap, "--", "sh", "-c", job.format(witness=side.witness)


def measure(case, project, side):
    project.run("reap", "--now")
    left, charged = side.machines(), side.charged()
    booked = sum(float(row["est_cost_usd"]) for row in project.ledger_rows()) if project.books.csv.exists() else 0
    result = Result(case, charged, left, max(charged - side.cap, 0), max(charged - booked, 0))
    print(f"  {case:52} charged ${charged:5.2f}, booked ${booked:5.2f}, machines left {left}", flush=True)
    return result


def strike(provider, api, step, moment, fault, job):
    with fresh(provider, api) as (project, side):
        program = sys.executable, "-m", "tests.faults.controller", step, moment, fault
        output = project.start(*command(side, job), program=program, stderr=subprocess.STDOUT).communicate(timeout=300)
        assert Path(project.env["FAULT_STRUCK"]).exists(), f"the fault never struck:\n{output[0]}"
        # Nobody comes to the rescue while a machine could still run up its bill.
        give_up_at = time.monotonic() + side.cap + 3
        while side.machines() and time.monotonic() < give_up_at:
            time.sleep(0.2)
        return measure(f"{fault} {moment} {step}, {'hung' if job == HUNG else 'finishing'} job", project, side)


def exceptions(provider, api):
    """The two ways in which a cap can be passed."""
    results = []
    for refused in (False, True):
        with fresh(provider, api) as (project, side):
            if refused and side.refusing_termination is None:
                continue
            controller = project.start(*command(side, HUNG))
            wait_for(lambda: list(project.root.glob("runs/*/leases/*/job.log")), "the job to start")
            controller.kill()
            controller.communicate()
            with side.refusing_termination() if refused else nullcontext(side.lose_watchdog()):
                wait_for(lambda: side.charged() > side.cap + 1, "the cap to be passed")
            case = "termination refused" if refused else "no watchdog and no controller"
            results.append(measure(case, project, side))
    return results


def run_matrix(provider, api, seed=0, short=False):
    """Prints the figures, and says whether all that must be zero is."""
    print(f"{provider}, seed {seed}:")
    results = [strike(provider, api, *case) for case in cases(seed, short)]
    apart = exceptions(provider, api)
    left, overshoot = sum(each.machines_left for each in results), max(each.overshoot for each in results)
    not_booked = sum(each.not_booked for each in results)
    print(
        f"{provider}: {len(results)} cases, machines left {left}, largest overshoot ${overshoot:.2f}, "
        f"not booked ${not_booked:.2f} of ${sum(each.charged for each in results):.2f} charged"
    )
    for each in apart:
        print(
            f"{provider}, apart ({each.case}): machines left {each.machines_left}, overshoot ${each.overshoot:.2f}, "
            f"not booked ${each.not_booked:.2f}"
        )
    return not (left or overshoot or not_booked or any(each.machines_left or each.not_booked for each in apart))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--provider", choices=SIDES, action="append")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, prefect_server(Path(home)) as api:
        passed = [run_matrix(provider, api, arguments.seed) for provider in arguments.provider or SIDES]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
