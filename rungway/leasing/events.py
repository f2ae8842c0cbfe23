"""What happens to a lease, and what its job reports. `rungway.jobs.events` adds what happens to a run."""

import json
from contextlib import suppress
from decimal import Decimal

from rungway.events import Event, Message, Notice, Phase, Progress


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


# The keys are the names in events.jsonl. The runner and the trainer are uploaded alone, and cannot import these types.
JOB_EVENTS: dict[str, type[Event]] = {
    "job_started": JobStarted,
    "job_ended": JobEnded,
    "gpu_seen": GpuSeen,
    "flash_attn_fallback": AttentionFallback,
    "unit_started": UnitStarted,
    "unit_done": UnitDone,
    "checkpoint": CheckpointSaved,
    "resumed": Resumed,
    "phase": Phase,
    "progress": Progress,
    "warning": Notice,
    "error": Message,
}


def parse_job_event(line: bytes) -> Event:
    """What is not one of ours, such as an event of the user's command or a line that was cut short, is only logged."""
    with suppress(ValueError, KeyError, TypeError):
        raw = json.loads(line)
        return JOB_EVENTS[raw["event"]].model_validate(raw)
    return Message(message=line.decode(errors="replace"))
