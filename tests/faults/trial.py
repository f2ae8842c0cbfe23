"""One case through the real command: the fault, what the user does next, and then the provider's side."""

import json
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from tests.faults.cases import COMMANDS
from tests.faults.sides import SIDES, OwnMachine
from tests.support import MINILM, REPOSITORY, Project, wait_for

TRAINING_CAP = 300
SLACK_USD = 6
"""A lease is booked from before its machine exists until that is confirmed gone, which takes a few seconds."""


class Figures(NamedTuple):
    """Each must be zero."""

    machines_left: int
    storage_left: int
    results_lost: int
    overshoot: float
    not_booked: float
    booked_twice: float

    def __str__(self):
        amounts = (f"${figure:.2f}" if isinstance(figure, float) else figure for figure in self)
        return ", ".join(
            f"{name.replace('_', ' ')} {amount}" for name, amount in zip(self._fields, amounts, strict=True)
        )


class Trial:
    def __init__(self, project, side):
        self.project = project
        self.side = side
        self.folder = project.root.parent
        self.cap = side.cap
        self.had_machine = True
        self.charged = 0.0

    def strike(self, case):
        program = sys.executable, "-m", "tests.faults.controller", *case[:3]
        with (self.folder / "output").open("w") as output:
            controller = self.project.start(*self._command(case.job), program=program, stdout=output, stderr=output)
        self._wait(controller, (self.folder / "armed").exists)
        if case.job == "training":
            if isinstance(self.side, OwnMachine):
                self._wait(controller, lambda: len(self.project.job_processes()) > 1)
                self.side.watch_the_trainer()
            self._wait(controller, self.side.has_checkpoint)
            (self.folder / "made").touch()
        elif case.moment == "during":
            self._wait(controller, (self.folder / "made").exists)
        self.had_machine = bool(self.side.machines())
        (self.folder / "go").touch()
        controller.wait(300)
        if case.fault.endswith("+clean"):
            for name in ("ledger", "runs", ".rungway"):
                shutil.rmtree(self.project.root / name)
        # Nobody comes to the rescue of a command while its machine could still run up its bill.
        give_up_at = time.monotonic() + (0 if case.job == "training" else self.cap + 3)
        while self.side.machines() and time.monotonic() < give_up_at:
            time.sleep(0.2)
        return self._measure()

    def pass_the_cap(self, *, refused):
        """In one of the two ways in which that can happen."""
        controller = self.project.start(*self._command("hung"))
        self._wait(controller, lambda: list(self.project.root.glob("runs/*/leases/*/job.log")))
        controller.kill()
        controller.communicate()
        with self.side.refusing_termination() if refused else nullcontext(self.side.lose_watchdog()):
            wait_for(lambda: self.side.charged() > self.cap + 1, "the cap to be passed")
        return self._measure()

    def _command(self, job):
        if job == "training":
            self.cap = TRAINING_CAP
            return "run", "data.csv", "--rungs", "full-ft", "--yes"
        script = COMMANDS[job].format(witness=self.side.witness, folder=self.folder)
        return "exec", "--yes", "--cap", self.cap, "--", "sh", "-c", script

    def _wait(self, controller, condition):
        wait_for(lambda: condition() or controller.poll() is not None, "the moment of the fault", 300)
        assert condition(), "".join(path.read_text() for path in self.folder.glob("output"))

    def _rungway(self, *arguments):
        process = self.project.start(*arguments, "--json", program=[sys.executable, "-m", "tests.faults.sabotage"])
        return json.loads(process.communicate(timeout=300)[0])

    def _measure(self):
        """`reap --now`, and `resume` where that says that results wait for it."""
        side, root = self.side, self.project.root
        leases = self._rungway("reap", "--now")["leases"]
        left, overshoot = side.machines(), max(side.charged() - self.cap, 0.0)
        for run_id in {lease["run_id"] for lease in leases if "rungway resume" in lease["reason"]}:
            self._rungway("resume", run_id, "--yes", "--cap", 100)
        results = [*root.glob("runs/*/command/result"), *root.glob("runs/*/checkpoints/*/*.safetensors")]
        rows = self.project.ledger_rows() if (root / "ledger/cost_ledger.csv").exists() else []
        machines = (row for row in rows if row["outcome"] != "no-capacity" and row["target"] != "model-cache")
        amounts = sorted((float(row["est_cost_usd"]) for row in machines), reverse=True)
        self.charged, rented = side.charged(), max(side.rented(), 1)
        return Figures(
            machines_left=max(left, side.machines()),
            storage_left=side.storage(),
            results_lost=int((self.folder / "made").exists() and not any(path.stat().st_size for path in results)),
            overshoot=overshoot,
            not_booked=max(self.charged - sum(amounts), 0.0),
            booked_twice=sum(amounts[rented:]) + max(sum(amounts[:rented]) - self.charged - SLACK_USD * rented, 0.0),
        )


@contextmanager
def trial(provider, api, broken=""):
    with (
        tempfile.TemporaryDirectory() as folder,
        Project(Path(folder, "project")) as project,
        SIDES[provider](project) as side,
    ):
        caps = {"run_cap_usd": TRAINING_CAP, "rung_caps_usd": {"full-ft": TRAINING_CAP}, "review_usd": 999}
        budget = {**caps, "soft_cap_usd": 999, "hard_cap_usd": 999}
        recipe = {"epochs": 1000, "checkpoint_seconds": 1}
        project.configure(compute=list(side.compute), budget=budget, model=MINILM, recipe=recipe)
        project.env.update(PREFECT_API_URL=api.url, PREFECT_HOME=folder, XDG_STATE_HOME=f"{folder}/state")
        project.env.update(PYTHONPATH=str(REPOSITORY), FAULT_FOLDER=folder, FAULT_BROKEN=broken)
        yield Trial(project, side)
