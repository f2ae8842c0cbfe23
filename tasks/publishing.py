"""How a step becomes a Prefect task, and how a run's events reach Prefect."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.events import emit_event

from leasing.controller import Event
from rungway_core.events import announce
from tasks.artifacts import board

R = TypeVar("R")

PREFECT_EVENTS = ("flash_attn_fallback", "failover", "budget_level", "teardown_unconfirmed", "approval_needed")
WARNINGS = (*PREFECT_EVENTS, "warning", "retrying")
NOT_LOGGED = ("tick", "step_ended", "renting", "round", "plan", "budget", "results")
LOG_PROGRESS_EVERY_S = 10
SENTENCES = {
    "lease_started": "Lease {lease} is running on {place}, until {deadline:%Y-%m-%d %H:%M} UTC at the latest.",
    "lease_ended": "Lease {lease} is gone: {outcome}, for ${lease_usd:.4f}.",
    "job_started": "The job has started.",
    "job_ended": "The job has ended: {outcome}.",
    "gpu_seen": "The machine's GPU is {gpu}.",
    "unit_started": "Starting {unit}.",
    "unit_done": "Finished {unit}.",
    "checkpoint": "Saved {cell} at step {step}.",
    "resumed": "Resumed {cell} from step {step}.",
    "flash_attn_fallback": "{gpu} uses {attention} attention ({reason}).",
    "phase": "{phase}",
}

_logged_at: dict[tuple[str, str], float] = {}


def step(name: str) -> Callable[[Callable[..., R]], Task[..., R]]:
    """Never cached or persisted: a retry would be handed a machine that is already gone.

    Never tagged either: a task with any tag cannot start while the API is down, and teardown must.
    """
    return task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)


def publish(event: Event) -> None:
    """Logs, events and artifacts are queued and sent in the background, so an outage of the API delays nothing."""
    announce(event)
    kind = event["event"]
    details: dict[str, Any] = {k: v for k, v in event.items() if k not in ("event", "seq", "time", "from_job")}
    with suppress(Exception):
        if kind in PREFECT_EVENTS:
            resource = {"prefect.resource.id": f"rungway.run.{event['run_id']}"}
            emit_event(f"rungway.{kind}", resource, payload=details)
        if kind not in NOT_LOGGED and (kind != "progress" or _is_due(event)):
            get_run_logger().log(logging.WARNING if kind in WARNINGS else logging.INFO, "%s", _line(kind, details))
        board.show(event)


def _is_due(event: Event) -> bool:
    key, now = (event["run_id"], event["target"]), time.monotonic()
    if due := event["done"] == event["total"] or now - _logged_at.get(key, -math.inf) >= LOG_PROGRESS_EVERY_S:
        _logged_at[key] = now
    return bool(due)


def _line(kind: str, details: dict[str, Any]) -> str:
    if kind == "progress":
        loss = f", loss {details['loss']:.4f}" if "loss" in details else ""
        return f"{details['phase']}: {details['done']:,} of {details['total']:,}{loss}"
    with suppress(KeyError):  # the user's own command may report events of any name
        return SENTENCES[kind].format(**details)
    facts = ", ".join(f"{key} {value}" for key, value in details.items() if key not in ("run_id", "target"))
    return str(details.get("message") or details.get("text") or f"{kind}: {facts}").rstrip()[-20_000:]
