"""One project's life, drawn from a seed: several commands, several accidents, and then the user tidies up."""

import os
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import count
from unittest import mock

from rungway.errors import JobError
from rungway.leasing.controller import Controller
from rungway.leasing.errors import Cancelled, DownloadError, SoldOutError, StillBillingError
from rungway.leasing.reconcile import reconcile
from rungway.leasing.reserve import Request
from rungway.ledger.decisions import approve
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.ledger.settings import BudgetSettings
from rungway.providers.errors import ProviderError
from tests.simulation import accidents, commands, teacher, verdict
from tests.simulation.cloud import RemoteCloud
from tests.simulation.processes import MortalBooks, Process, Scheduler
from tests.support import git

START = datetime(2026, 3, 31, 23, 50, tzinfo=UTC)  # so that a month ends in the middle
# The command reports these to its user. Any other exception fails the history.
REPORTED = (
    BudgetError,
    LedgerError,
    DownloadError,
    StillBillingError,
    SoldOutError,
    Cancelled,
    ProviderError,
    JobError,
)


class History:
    def __init__(self, seed, folder):
        self.rng, self.scheduler, self.log = random.Random(seed), Scheduler(START), []
        self._places = (folder / f"project-{number}" for number in count())
        self.root, self.state = self.new_place(), folder / "state"
        self.cloud = RemoteCloud(self.scheduler, self.rng, self.look_for_results)
        self.host = teacher.Host(self.scheduler, random.Random(f"teacher {seed}"))
        self.accidents = self.commits = 0
        self.delivered = set()
        """The machines whose results have been on the user's disk, whole. What the user deletes is not our loss."""
        self.budget = BudgetSettings(
            hard_cap_usd=self.rng.choice(["0.5", "0.9", "1.5"]),
            run_cap_usd=self.rng.choice(["0.3", "0.6"]),
            rung_caps_usd={"lora": "0.25"},
            period=self.rng.choice(["project", "project", "month"]),
            wait_minutes=0.1,
        )

    def live(self):
        """Gives what went wrong."""
        self.root.mkdir()
        self.state.mkdir()
        with mock.patch.dict(os.environ, XDG_STATE_HOME=str(self.state)):
            try:
                self._plan()
                self.scheduler.run()
                self.scheduler.after(self.rng.choice([0, 600, 20_000]), self._calm_down)
                self.scheduler.run()
                self._tidy_up()
                return verdict.judge(self)
            finally:
                self.scheduler.close()

    def note(self, text):
        self.log.append(f"{(self.scheduler.time - START).total_seconds():8.1f}  {text}")

    def new_place(self):
        return next(self._places)

    def after(self, seconds):
        return self.scheduler.time + timedelta(seconds=seconds)

    def some_process(self):
        running = self.scheduler.running()
        return self.rng.sample(running, min(len(running), 1))

    def look_for_results(self):
        for name, pod in self.cloud.pods.items():
            if name not in self.delivered and (model := pod.files.get(f"outputs/{name}")):
                path = "runs/{}/{}/{name}".format(*pod.launch.label.split(), name=name)
                places = [self.root, *self.state.glob("rungway/projects/*/shelter")]
                if any((place / path).exists() and (place / path).read_bytes() == model for place in places):
                    self.delivered.add(name)

    def _plan(self):
        rng, times = self.rng, [0, *(self.rng.uniform(0, 900) for _ in range(self.rng.randint(1, 3)))]
        for at in times:
            run_id, target = rng.choice("abc"), rng.choice(["lora", "command"])
            request = self._request(run_id, target, rng.choice([None, 100]))
            self.scheduler.after(at, partial(self._start, f"run {run_id}", commands.run, request))
        for _ in range(rng.randint(0, 2)):
            command = rng.choice(
                [
                    ("reap", commands.reap_command, False),
                    ("reap --now", commands.reap_command, True),
                    ("resume", commands.resume, self._request(rng.choice("abc"))),
                ]
            )
            self.scheduler.after(rng.uniform(0, 1200), partial(self._start, *command))
        for at, run_id, rows in self.host.commands(times):
            order = teacher.Order(self.host, self._request(run_id), rows)
            self.scheduler.after(at, partial(self._start, f"label {run_id}", teacher.label, order))
        drawn = rng.choices(rng.choice(accidents.FAMILIES), k=rng.randint(3, 7))
        if {*drawn} & {*accidents.TO_THE_TREE}:
            git(self.root, "init", "--template=")
            git(self.root, "commit", "--allow-empty", "-m", "before any spending")
        for accident in drawn:
            at = rng.choice(times) + rng.choice([rng.uniform(0, 4), rng.uniform(0, 100), rng.uniform(0, 300)])
            self.scheduler.after(at, partial(self._strike, accident))

    def _request(self, run_id, target="command", needs_s=None):
        return Request(run_id, target, self.budget, 86400, lambda _: needs_s)

    def _strike(self, accident):
        self.note(accident.__name__)
        self.accidents += 1
        self.look_for_results()
        accident(self)

    def _start(self, name, command, argument):
        def work(process):
            self.note(f"{name} starts")
            controller = Controller(
                MortalBooks(self.root), process, lambda *_: self.cloud, notify, lambda: process.signalled
            )
            try:
                command(controller, self.cloud, argument)
                self.note(f"{name} ends")
            except REPORTED as error:
                self.note(f"{name} fails: {error}")

        def notify(event):
            if message := getattr(event, "message", None):
                self.note(f"{name} says: {message}")

        Process(self.scheduler, name, work)

    def _calm_down(self):
        self.note("the accidents are over")
        self.cloud.down_until = self.cloud.refuses_until = self.scheduler.time
        self.cloud.next_launches.clear()
        self.cloud.corrupt_reads, self.cloud.bytes_per_s = 0, None

    def _do(self, *command):
        self._start(*command)
        self.scheduler.run()

    def _tidy_up(self):
        """One `reap --now`. Results that need a machine to be read are resumed, under caps raised to allow it."""
        self._do("reap --now", commands.reap_command, True)
        self.leaked, self.capped, self.capped_until = self.cloud.alive(), self.budget, self.scheduler.time
        stored = [pod for pod in self.cloud.pods.values() if self.cloud.has_storage(pod)]
        if self.cloud.storage == "offline" and stored:
            self.budget = BudgetSettings(hard_cap_usd=999, soft_cap_usd=999, run_cap_usd=999)
            self._do("approve", lambda controller, _, usd: approve(controller.books, usd, "", START), Decimal(999))
            for run_id in sorted({pod.launch.label.split()[0] for pod in stored}):
                self._do(f"resume {run_id}", commands.resume, self._request(run_id))
        if any(verdict.only_its_bill_tells(self.cloud, name) for name in self.cloud.pods):
            self._do("reconcile", lambda controller, *_: reconcile(controller), None)
