"""Which fault strikes when, and what the job is doing."""

import random
from typing import NamedTuple

SIGNALS = ("SIGINT", "SIGTERM", "SIGKILL")
FAULTS = ("exception", *SIGNALS, "api-down")
WITHOUT_A_MACHINE = ("preflight", "rollup", "score", "validate_ledger", "gate")

# Each leaves a result, and then says so outside the job's folder.
BEGINS = '(setsid sh -c "{witness}" &); echo done > $RUNGWAY_OUTPUT_DIR/result; touch {folder}/made; echo started'
COMMANDS = {
    "hung": f"trap '' TERM; {BEGINS}; sleep 600",
    "finishing": f"{BEGINS}; until [ -e {{folder}}/go ]; do sleep 0.1; done; sleep 1",
    "short": f"{BEGINS}; sleep 1",
}


class Case(NamedTuple):
    step: str
    moment: str
    fault: str
    job: str
    """One of COMMANDS, or `training`."""

    def __str__(self):
        return f"{self.fault} {self.moment} {self.step}, {self.job} job"


def cases(seed, short):
    """The seed picks among the steps and moments that leave the machine in the same state."""
    rng = random.Random(seed)
    moments = [("provision", "after"), ("train", "before")]
    starting = [Case(*rng.choice(moments), fault, "hung") for fault in FAULTS]
    running = [Case("train", "during", fault, rng.choice(["hung", "finishing"])) for fault in (*SIGNALS, "api-down")]
    cleaned = Case("train", "during", "SIGKILL+clean", "hung")
    training = [Case("train", "during", fault, "training") for fault in (rng.choice(SIGNALS[:2]), "SIGKILL")]
    moments = [("persist", "before"), ("teardown", "before"), ("teardown", "after")]
    ending = [Case(*rng.choice(moments), fault, "short") for fault in FAULTS]
    if short:
        return [rng.choice([*starting, *running, cleaned]), rng.choice(training), rng.choice(ending)]
    idle = [Case(step, "before", rng.choice(FAULTS), "short") for step in rng.sample(WITHOUT_A_MACHINE, 2)]
    return [*starting, *running, cleaned, *training, *ending, *idle]
