"""A cloud in memory, on a clock that the test moves, with its own bill and the faults that real clouds have."""

import hashlib
import json
import math
from collections import deque
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from rungway.leasing.controller import Controller
from rungway.leasing.download import collect
from rungway.leasing.failover import rent
from rungway.leasing.reserve import Request
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.ledger.balance import read_balance
from rungway.ledger.books import Books
from rungway.ledger.settings import BudgetSettings
from rungway.providers.errors import NoCapacityError, ProviderError, StorageOfflineError
from rungway.providers.job import Job
from rungway.providers.protocol import Found, Launch, Machine, Offer, Provider
from rungway.providers.settings import ComputeSettings

CHUNK_BYTES = 32 << 10


class FakeClock:
    def __init__(self):
        self.time = datetime(2026, 3, 2, 9, tzinfo=UTC)
        self.on_sleep = lambda: None

    def now(self):
        return self.time

    wall = now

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
    cleared_at: datetime | None = None
    launch: Launch | None = None

    @property
    def storage_hourly_usd(self):
        return self.launch.offer.storage_hourly_usd if self.launch else Decimal(0)


@lru_cache(16)
def listing_of(content):
    return {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}


class Cloud(Provider):
    name, poll_s, settings = "cloud", 0.5, ComputeSettings(provider="cloud")

    def __init__(self, clock):
        self.clock, self.pods = clock, {}
        self.catalog = [Offer(Decimal("3.6"), "A100", "US-1", shortest_s=60, boot_limit_s=120, margin_s=30)]
        self.job_s = 600
        """None hangs."""
        self.next_launches = deque()
        """One of sold-out, reply-lost, request-lost, never-boots and no-watchdog, for each coming launch."""
        self.storage = "online"
        """As Modal's Volume. `offline` is read only through a machine, as on RunPod. `none` goes with the machine."""
        self.down_until = self.refuses_until = clock.now()
        self.tells_gone_at = True
        self.corrupt_reads = 0
        self.bytes_per_s = None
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
            dies_at = None if fault == "no-watchdog" else max(deadline, now)
            self.pods[name] = Pod(offer.hourly_usd, now, dies_at, finishes_at, boots, launch=launch)
        if fault in ("reply-lost", "request-lost"):
            raise ProviderError("timed out")

    def machine(self, name):
        self._answer()
        if (pod := self.pods.get(name)) is None:
            return Machine("absent")
        if not self.is_alive(pod):
            return Machine("gone", pod.dies_at if self.tells_gone_at else None)
        return Machine("stopped" if self.has_finished(pod) else "running")

    def read(self, name, path, offset=0):
        while True:
            chunk = self._file(name, path)[offset : offset + CHUNK_BYTES]
            corrupt = path in self.pods[name].files and self.corrupt_reads > 0
            self.corrupt_reads -= corrupt
            if self.bytes_per_s:
                self.clock.sleep(len(chunk) / self.bytes_per_s)
            yield bytes(len(chunk)) if corrupt else chunk
            if len(chunk) < CHUNK_BYTES:
                return
            offset += CHUNK_BYTES

    def stop(self, name):
        self._answer()
        if (pod := self.pods.get(name)) and pod.finishes_at and not self.has_finished(pod):
            pod.finishes_at, pod.outcome = self.clock.now(), "cancelled"

    def terminate(self, name):
        self._answer()
        if self.clock.now() < self.refuses_until:
            raise ProviderError("HTTP 500")
        if (pod := self.pods.get(name)) and self.is_alive(pod):
            pod.dies_at = self.clock.now()

    def discard(self, name):
        self._answer()
        if pod := self.pods.get(name):
            pod.stored, pod.cleared_at = False, pod.cleared_at or self.clock.now()

    def bill(self, name, start, end):
        self._answer()
        if name not in self.pods:
            return None
        last_hour = end.replace(minute=0, second=0, microsecond=0)  # a bill comes by the hour
        pod = replace(pod := self.pods[name], dies_at=min(pod.dies_at or end, last_hour + timedelta(hours=1)))
        return (self.cost(pod) * self.bill_factor).quantize(Decimal("0.000001"))

    def now(self):
        return self.clock.now()

    def inventory(self, prefixes):
        self._answer()
        return [
            Found(name, self.is_alive(pod), pod.launch.label, None, None, pod.hourly_usd, pod.storage_hourly_usd)
            for name, pod in self.pods.items()
            if name.startswith(prefixes) and (self.is_alive(pod) or self.has_storage(pod))
        ]

    def look_afresh(self, name):
        """Nothing is noted on this side."""

    def has_login(self):
        return True

    def holds_only_copy(self, name):
        self._answer()
        return self.storage == "none" and name in self.alive()

    def acknowledge(self, name):
        """The storage goes with `discard`."""

    def keep_up(self, name, level):
        """The storage is never behind."""

    def recovery_offers(self, name):
        return [replace(self.catalog[0], hourly_usd=Decimal("0.36"), storage_hourly_usd=Decimal(0), recovers=name)]

    def alive(self):
        return [name for name, pod in self.pods.items() if self.is_alive(pod)]

    def charged(self, names=None):
        return sum((self.cost(pod) for name, pod in self.pods.items() if names is None or name in names), Decimal(0))

    def cost(self, pod, until=None):
        """Its storage bills for each hour begun."""
        until = min(until or self.clock.now(), self.clock.now())
        up, kept = (min(end or until, until) - pod.created_at for end in (pod.dies_at, pod.cleared_at))
        by_the_second = pod.hourly_usd * Decimal(str(max(up.total_seconds(), 0))) / 3600
        return by_the_second + pod.storage_hourly_usd * max(math.ceil(kept.total_seconds() / 3600), 0)

    def is_alive(self, pod):
        return pod.dies_at is None or self.clock.now() < pod.dies_at

    def has_storage(self, pod):
        return pod.stored and self.storage != "none" and not (pod.launch and pod.launch.offer.recovers)

    def has_finished(self, pod):
        return bool(pod.finishes_at) and pod.finishes_at <= min(self.clock.now(), pod.dies_at or self.clock.now())

    def _file(self, name, path):
        self._answer()
        pod, files = self.pods.get(name), {}
        if pod and pod.boots and pod.stored and (self.is_alive(pod) or self.has_storage(pod)):
            readers = (each.launch.offer.recovers for each in self.pods.values() if each.launch and self.is_alive(each))
            if self.storage == "offline" and not self.is_alive(pod) and name not in readers:
                raise StorageOfflineError("the pod is gone, and its results are on a volume")
            listed = {path: listing_of(content) for path, content in pod.files.items()}
            listing = {"format_version": 1, "areas": ["outputs", "checkpoints"], "files": listed}
            files = {**pod.files, "events.jsonl": b'{"event": "job_started"}\n', "heartbeat.json": b"{}"}
            if self.has_finished(pod):
                files["manifest.json"] = json.dumps({**listing, "outcome": pod.outcome}).encode()
            elif "checkpoints/step" in pod.files:
                files["snapshot.json"] = json.dumps(listing).encode()
        if path not in files:
            raise FileNotFoundError(path)
        return files[path]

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
