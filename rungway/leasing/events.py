"""What happens to a lease, and what its job reports. `rungway.jobs.events` adds what happens to a run."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import ClassVar

from pydantic import BaseModel, Field


class Event(BaseModel, arbitrary_types_allowed=True):
    sentence: ClassVar[str] = ""
    """Its line in the run's log, with its fields in braces. An event without one is not logged."""
    alert: ClassVar[str | None] = None
    """Its name in Prefect's feed, after `rungway.`, if users may act on it."""
    time: float = Field(default=0, exclude=True)
    """When an event of a job happened, by the machine's clock."""

    def __str__(self) -> str:
        return self.sentence.format(**vars(self))


class Message(Event):
    sentence = "{message}"
    message: str


class Notice(Message):
    """A warning, which the terminal shows too."""


class Failover(Notice):
    alert = "failover"
    place: str
    reason: str


class TeardownUnconfirmed(Message):
    alert = "teardown_unconfirmed"
    lease: str


class Tick(Event):
    lease_usd: Decimal


class Output(Event):
    sentence = "{text}"
    text: str


class Phase(Event):
    sentence = "{phase}"
    phase: str


class Progress(Phase):
    sentence = "{phase}: {done:,} of {total:,}"
    done: int
    total: int
    loss: float | None = None
    cell: str = ""
    running: list[str] = []
    """The units that a batch is working on."""

    def __str__(self) -> str:
        return (
            f"{self.cell} " * bool(self.cell)
            + super().__str__()
            + ("" if self.loss is None else f", loss {self.loss:.4f}")
        )


class JobStarted(Event):
    sentence = "The job has started."


class JobEnded(Event):
    sentence = "The job has ended: {outcome}."
    outcome: str


class GpuSeen(Event):
    sentence = "The machine's GPU is {gpu}."
    gpu: str


class AttentionFallback(Event):
    sentence = "{gpu} uses {attention} attention ({reason})."
    alert = "flash_attn_fallback"
    gpu: str
    attention: str
    reason: str


class UnitStarted(Event):
    sentence = "Starting {unit}."
    unit: str


class UnitDone(Event):
    sentence = "Finished {unit}."
    unit: str


class CheckpointSaved(Event):
    sentence = "Saved {cell} at step {step}."
    cell: str
    step: int


class Resumed(Event):
    sentence = "Resumed {cell} from step {step}."
    cell: str
    step: int


# By their names in events.jsonl. The runner and the trainer are uploaded alone, so they cannot import these types.
JOB_EVENTS: dict[str, type[Event]] = {
    "job_started": JobStarted, "job_ended": JobEnded, "gpu_seen": GpuSeen, "flash_attn_fallback": AttentionFallback,
    "unit_started": UnitStarted, "unit_done": UnitDone, "checkpoint": CheckpointSaved, "resumed": Resumed,
    "phase": Phase, "progress": Progress, "warning": Notice, "error": Message,
}  # fmt: skip


def parse_job_event(line: bytes) -> Event:
    """What is not one of ours, such as an event of the user's command or a line that was cut short, is only logged."""
    with suppress(ValueError, KeyError, TypeError):
        raw = json.loads(line)
        return JOB_EVENTS[raw["event"]].model_validate(raw)
    return Message(message=line.decode(errors="replace"))
