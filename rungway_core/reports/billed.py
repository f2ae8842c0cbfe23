"""Where a lease's billed time went, from its record and its job's events."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from leasing.folders import RunFolder
from ledger.leases import Lease
from providers.machine import runner
from trainer.recipe import RUNGS

PARTS = BOOT, SET_UP, TRAINING, TRANSFER = "boot", "set-up", "training", "transfer"
UNRECORDED = "unrecorded"
"""In place of the four parts, for a job that ran and whose events are not in this copy of the project."""
OUTCOMES_OF_A_JOB = ("completed", "failed", "out-of-memory", "stalled")
OUTCOMES_WITHOUT_A_JOB = ("never-started", "no-capacity")


@dataclass(frozen=True)
class Billed:
    lease: Lease
    usd: Decimal
    parts: dict[str, float]
    """Seconds, which add up to the lease's."""
    cut_short: bool = False
    """The machine went before its job reported an end, so the last part holds time that nobody saw."""

    @property
    def sold_out(self) -> bool:
        """No machine ever was. One search for a GPU can leave a hundred such records."""
        return self.lease.outcome == "no-capacity" and not self.usd


@dataclass(frozen=True)
class Total:
    leases: int
    usd: Decimal
    parts: dict[str, float]


def billed_time(project: Path, lease: Lease, now: datetime) -> Billed:
    folder, total, cost = RunFolder(project, lease.run_id), lease.seconds(now), lease.cost(now)
    times = _milestones(folder.logs(lease.name) / runner.EVENTS)
    if "job_started" not in times:
        # A lease may be cancelled or expire while it boots. Its lack of events shows that, if its run is here.
        in_boot = lease.outcome in OUTCOMES_WITHOUT_A_JOB or (
            lease.outcome not in OUTCOMES_OF_A_JOB and folder.path.exists()
        )
        return Billed(lease, cost, {BOOT if in_boot else UNRECORDED: total})

    end = (lease.gone_at or now).timestamp()
    origin = end - total  # counted back, so that the lease alone says when its billing began
    started, last = times["job_started"], max(times.values())
    # The machine's clock is not ours. Its durations are still good, so the job is moved into the lease as a whole.
    shift = max(origin - started, min(end - last, 0))

    def into_lease(name: str, default: float) -> float:
        return min(max(times[name] + shift - origin, 0), total) if name in times else default

    booted = into_lease("job_started", 0)
    ended = max(into_lease("job_ended", total), booted)
    # A rung always says when its work begins. A user's command may not, and then all of it counts as work.
    working = min(max(into_lease("working", ended if lease.target in RUNGS else booted), booted), ended)
    parts = {BOOT: booted, SET_UP: working - booted, TRAINING: ended - working, TRANSFER: total - ended}
    return Billed(lease, cost, parts, cut_short="job_ended" not in times and not lease.is_open)


def add_up(billed: Iterable[Billed]) -> Total:
    each = list(billed)
    parts = {part: sum(one.parts.get(part, 0.0) for one in each) for part in (*PARTS, UNRECORDED)}
    return Total(len(each), sum((one.usd for one in each), Decimal(0)), parts)


def by_target(billed: list[Billed]) -> dict[str, Total]:
    targets = dict.fromkeys(one.lease.target for one in billed)
    return {target: add_up(one for one in billed if one.lease.target == target) for target in targets}


def _milestones(path: Path) -> dict[str, float]:
    """When the job started, began its work and ended, by the machine's clock."""
    times: dict[str, float] = {}
    with suppress(OSError), path.open("rb") as file:
        for line in file:
            if "working" in times and b"job_ended" not in line:  # a day's job has 300,000 lines of progress
                continue
            with suppress(ValueError, KeyError, TypeError):  # a line that a full disk cut short
                event = json.loads(line)
                kind, time = event["event"], float(event["time"])
                if kind == "job_ended":
                    times[kind] = time
                elif kind == "job_started":
                    times.setdefault(kind, time)
                elif kind in ("unit_started", "progress"):
                    times.setdefault("working", time)
    return times
