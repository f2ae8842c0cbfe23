"""Strikes `rungway label --teacher` with each fault, and judges it by the bill that the host has kept."""

import json
import random
import shutil
import signal
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from tests.labelling.helpers import CLASSES, tickets
from tests.standins.teacher import BILLED_FAULTS, FREE_FAULTS, MANNERS, TeacherServer
from tests.support import Project, read_csv, wait_for, write_csv

ROWS = 300
PRICE = "20,80"
"""At this price all rows cost about $0.55, or several times that with reasoning."""
HARD_CAP = Decimal("0.5")
PARALLEL = 4
SIGNALS = ("SIGINT", "SIGTERM", "SIGKILL", "SIGKILL+clean", "cancel")
CASES = ("none", *SIGNALS, "bad replies", "two commands", "two questions", "empty account")


class Figures(NamedTuple):
    """Each must be zero."""

    overshoot: Decimal
    not_booked: Decimal
    calls_not_booked: int
    overbooked_without_a_fault: Decimal
    bought_again: int
    answers_not_written: int
    leases_left: int

    def __str__(self):
        return ", ".join(f"{name.replace('_', ' ')} {float(figure):g}" for name, figure in self._asdict().items())


class Trial:
    def __init__(self, project, host, rng):
        self.project, self.host, self.rng = project, host, rng
        self.may_be_lost = 0
        """So many billed answers can have failed to reach the disk."""

    def strike(self, case):
        if case in SIGNALS:
            self._interrupt(case)
        elif case == "bad replies":
            faults = [*BILLED_FAULTS, *FREE_FAULTS, "busy", "busy"]
            self.host.faults.extend([None, *self.rng.sample(faults + [None] * 40, len(faults) + 40)])
            self.may_be_lost = len(BILLED_FAULTS)
        elif case == "empty account":
            self.host.credit = Decimal("0.1")
            self.project.finish(self._start(), expect=2)
            self.host.credit = Decimal("inf")
        elif case.startswith("two"):
            other = self._start("other.csv", "other" if case == "two questions" else "stand-in")
            self._finish(self._start())
            self._finish(other)
        if case not in SIGNALS or self.rng.random() < 0.5:
            self.project.run("reap")
        self._finish(self._start())
        return self._judge(case)

    def _start(self, out="sheet.csv", model="stand-in"):
        teacher = "--teacher", model, "--teacher-url", self.host.url, "--teacher-price", PRICE
        data = "pool.csv", "--classes", "classes.txt", "--rungs", "classical-floor"
        return self.project.start("label", *data, *teacher, "--cap", 5, "--yes", "--out", out)

    def _finish(self, command):
        """With the cap used up, a command that has no answers of its own is refused."""
        _, errors = command.communicate(timeout=600)
        assert command.returncode == 0 or (command.returncode == 3 and "No room" in errors), errors

    def _interrupt(self, case):
        self.host.faults.extend([None] * self.rng.randint(5, 20) + ["timeout"] * PARALLEL)
        command = self._start()
        wait_for(lambda: not self.host.faults or command.poll() is not None, "calls that hang")
        if case == "cancel":
            [run] = self.project.json("runs")["runs"]
            self.project.run("cancel", run["run_id"])
        else:
            command.send_signal(getattr(signal, case.partition("+")[0]))
        command.communicate(timeout=600)
        if case.endswith("clean"):
            for name in ("ledger", "runs", ".rungway"):
                shutil.rmtree(self.project.root / name, ignore_errors=True)
        self.host.faults.clear()
        self.may_be_lost = PARALLEL

    def _judge(self, case):
        host, rows = self.host, self.project.ledger_rows()
        booked = sum(Decimal(row["est_cost_usd"]) for row in rows)
        sheets = [path for name in ("sheet.csv", "other.csv") if (path := self.project.root / name).exists()]
        written = {(row["source"], row["text"]) for path in sheets for row in read_csv(path)}
        asked = {(body["model"], host.text_of(body)) for body in host.paid_for}
        # Each command's first call shows it that a model reasons, and has no answer.
        may_be_lost = self.may_be_lost + len(rows) * bool(host.manner.reasoning_tokens)
        is_exact = case in ("none", "two commands", "two questions", "empty account")
        return Figures(
            overshoot=max(host.bill - HARD_CAP, 0),
            not_booked=max(host.bill - booked, 0),
            calls_not_booked=max(host.billed.total() - sum(int(row["api_calls"]) for row in rows), 0),
            overbooked_without_a_fault=max(booked - host.bill * Decimal("1.01"), 0) if is_exact else 0,
            bought_again=max(len(host.paid_for) - len(asked) - may_be_lost, 0),
            answers_not_written=max(len(asked - written) - may_be_lost, 0),
            leases_left=len(json.loads(self.project.run("status", "--json").stdout)["leases"]),
        )


def run_case(case, manner, api, rng):
    rows = tickets(ROWS)
    price = PRICE.split(",")
    with (
        tempfile.TemporaryDirectory() as folder,
        Project(Path(folder) / "project") as project,
        TeacherServer(dict(rows), manner, price) as host,
    ):
        host.delay_s = 0.02
        project.env |= {"PREFECT_API_URL": api.url, "XDG_STATE_HOME": f"{folder}/state"}
        teacher = {
            "parallel": PARALLEL,
            "timeout_seconds": 5 if case == "bad replies" else 600,
            "max_output_tokens": 400,
        }
        project.configure(budget={"hard_cap_usd": str(HARD_CAP)}, teacher=teacher)
        write_csv(project.root / "pool.csv", [[text] for text, _ in rows], ["text"])
        project.write("classes.txt", "\n".join(CLASSES))
        return Trial(project, host, rng).strike(case), host


def run_matrix(api, seed=0, short=False):
    """Prints the figures, and says whether all are zero. The seed picks the host's manner for each case."""
    rng = random.Random(seed)
    cases = ["SIGKILL+clean", "two questions"] if short else CASES
    manners = rng.sample(list(MANNERS), len(MANNERS)) * 2
    results = []
    for case, manner in zip(cases, manners, strict=False):
        if case in SIGNALS and manner == "openai-reasoning":  # the cap would leave no room for several calls to hang
            manner = "openai"  # noqa: PLW2901
        figures, host = run_case(case, manner, api, rng)
        results.append(figures)
        what = f"{case}, as {manner}"
        print(f"  teacher {what:47} ${host.bill:5.2f} charged: {figures if any(figures) else 'ok'}", flush=True)
    totals = Figures(*map(sum, zip(*results, strict=True)))
    print(f"teacher: {len(results)} cases under a cap of ${HARD_CAP}; {totals}")
    return not any(totals)
