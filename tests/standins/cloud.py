"""A cloud in memory, on a clock that the test moves, with its own bill and the faults that real clouds have."""

import hashlib
import json
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from leasing.controller import Controller
from leasing.failover import rent
from leasing.pull import collect
from leasing.reserve import Request
from leasing.teardown import tear_down
from leasing.watch import watch
from ledger.balance import read_balance
from ledger.books import Books
from ledger.settings import BudgetSettings
from providers.errors import NoCapacityError, ProviderError
from providers.job import Job
from providers.protocol import Machine, Offer, Provider
from providers.settings import ComputeSettings


class FakeClock:
    def __init__(self):
        self.time = datetime(2026, 3, 2, 9, tzinfo=UTC)
        self.on_sleep = lambda: None

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += timedelta(seconds=seconds)
        self.on_sleep()


@dataclass
class Pod:
    hourly_usd: Decimal
    created_at: datetime
    dies_at: datetime | None
    finishes_at: datetime | None
    boots: bool = True
    outcome: str = "completed"
    files: dict = field(default_factory=lambda: {"outputs/model": b"weights"})
    stored: bool = True


class Cloud(Provider):
    name, poll_s, settings = "cloud", 0.5, ComputeSettings(provider="cloud")

    def __init__(self, clock):
        self.clock, self.pods = clock, {}
        self.catalog = [Offer(Decimal("3.6"), "A100", "US-1", shortest_s=60, boot_limit_s=120, margin_s=30)]
        self.job_s = 600
        """None hangs."""
        self.next_launches = deque()
        """One of sold-out, reply-lost, request-lost, never-boots and no-watchdog, for each coming launch."""
        self.down_until = self.refuses_until = clock.now()
        self.tells_gone_at = True
        self.corrupt_reads = 0
        self.bill_factor = Decimal(1)

    def offers(self):
        return self.catalog

    def launch(self, launch):
        name, offer, deadline = launch.name, launch.offer, launch.deadline
        fault, now = self.next_launches.popleft() if self.next_launches else None, self.clock.now()
        if fault == "sold-out":
            raise NoCapacityError("sold out")
        if fault != "request-lost":
            assert name not in self.pods, "created twice"
            boots = fault != "never-boots"
            finishes_at = now + timedelta(seconds=self.job_s) if self.job_s and boots else None
            self.pods[name] = Pod(
                offer.hourly_usd, now, None if fault == "no-watchdog" else deadline, finishes_at, boots
            )
        if fault in ("reply-lost", "request-lost"):
            raise ProviderError("timed out")

    def machine(self, name):
        self._answer()
        if (pod := self.pods.get(name)) is None:
            return Machine("absent")
        if not self._alive(pod):
            return Machine("gone", pod.dies_at if self.tells_gone_at else None)
        return Machine("stopped" if self._finished(pod) else "running")

    def read(self, name, path, offset=0):
        self._answer()
        pod, files = self.pods.get(name), {}
        if pod and pod.boots and pod.stored:
            listed = {k: {"size": len(v), "sha256": hashlib.sha256(v).hexdigest()} for k, v in pod.files.items()}
            listing = {"format_version": 1, "areas": ["outputs", "checkpoints"], "files": listed}
            files = {**pod.files, "events.jsonl": b'{"event": "job_started"}\n', "heartbeat.json": b"{}"}
            if self._finished(pod):
                files["manifest.json"] = json.dumps({**listing, "outcome": pod.outcome}).encode()
            elif "checkpoints/step" in pod.files:
                files["snapshot.json"] = json.dumps(listing).encode()
        if path not in files:
            raise FileNotFoundError(path)
        corrupt = path in pod.files and self.corrupt_reads > 0
        self.corrupt_reads -= corrupt
        yield bytes(len(files[path])) if corrupt else files[path][offset:]

    def stop(self, name):
        self._answer()
        if (pod := self.pods.get(name)) and pod.finishes_at and not self._finished(pod):
            pod.finishes_at, pod.outcome = self.clock.now(), "cancelled"

    def terminate(self, name):
        self._answer()
        if self.clock.now() < self.refuses_until:
            raise ProviderError("HTTP 500")
        if (pod := self.pods.get(name)) and self._alive(pod):
            pod.dies_at = self.clock.now()

    def discard(self, name):
        self._answer()
        if name in self.pods:
            self.pods[name].stored = False

    def bill(self, name, start, end):
        self._answer()
        return (self._cost(self.pods[name]) * self.bill_factor).quantize(Decimal("0.000001"))

    def alive(self):
        return [name for name, pod in self.pods.items() if self._alive(pod)]

    def charged(self, names=None):
        return sum((self._cost(pod) for name, pod in self.pods.items() if names is None or name in names), Decimal(0))

    def _cost(self, pod):
        end = self.clock.now() if self._alive(pod) else pod.dies_at
        return pod.hourly_usd * Decimal(str((end - pod.created_at).total_seconds())) / 3600

    def _alive(self, pod):
        return pod.dies_at is None or self.clock.now() < pod.dies_at

    def _finished(self, pod):
        return bool(pod.finishes_at) and pod.finishes_at <= min(self.clock.now(), pod.dies_at or self.clock.now())

    def _answer(self):
        if self.clock.now() < self.down_until:
            raise ProviderError("connection refused")


class World:
    """A project, a clock and a cloud at a tenth of a cent a second."""

    def __init__(self, root, **budget):
        self.clock, self.books, self.events = FakeClock(), Books(root), []
        self.cloud, self.budget = Cloud(self.clock), budget
        self.controller = Controller(self.books, self.clock, lambda *_: self.cloud, self.events.append)

    def rent(self, run_id="run", target="lora", needs_s=None, max_runtime_s=86400, **budget):
        request = Request(run_id, target, BudgetSettings(**self.budget | budget), max_runtime_s, lambda _: needs_s)
        return rent(self.controller, request, [self.cloud], lambda _: Job(["unit"], ["train"]))

    def finish(self, rental):
        watch(rental)
        try:
            collect(rental)
        finally:
            tear_down(rental)
        return rental.lease

    def balance(self):
        return read_balance(self.books, BudgetSettings(**self.budget), self.clock.now())

    def after(self, seconds):
        return self.clock.now() + timedelta(seconds=seconds)
