"""Decides whether a scheduled run goes ahead. Prefect's concurrency limit would crash it at a server's restart."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from filelock import Timeout
from prefect import State, get_client
from prefect.states import Completed

from flows.current_run import this_flow_run
from intake.dataset import load_dataset
from intake.writing import write_text
from ledger.locks import Lock
from rungway_core.config.schedules import CLOCK, Terms, clock_of, is_overtaken, terms_of, variable_of
from rungway_core.config.settings import Schedule
from rungway_core.runs.record import FORMAT_VERSION
from rungway_core.runs.run import Run
from rungway_core.work.series.units import digest

_held: dict[UUID, tuple[Lock, str | None]] = {}
"""A scheduled run has a process of its own, and keeps its lock from one retry to the next."""


@contextmanager
def taking_turn(run: Run, name: str) -> Iterator[State[Any] | None]:
    """Yields the state to end in, if this run of the schedule `name` is to be skipped."""
    reason = _claim(run, name) if name and this_flow_run().id not in _held else None
    yield Completed(name="Skipped", message=reason) if reason else None
    if name and not reason:
        lock, fingerprint = _held.pop(this_flow_run().id)
        _memory(run, name, completed=fingerprint)
        lock.release()


def _claim(run: Run, name: str) -> str | None:
    flow_run = this_flow_run()
    schedule = next((each for each in run.config.schedules if each.name == name and each.active), None)
    if schedule is None:
        return "Its schedule is no longer active in rungway.yaml."
    if (terms := _terms_in_force(schedule)) is None:
        return "Its schedule has changed in rungway.yaml. Restart `rungway serve`, or deploy again."
    clock = terms.pop(CLOCK)
    if any(flow_run.parameters.get(key) != value for key, value in terms.items()):
        return "Its schedule has changed since this run was queued."
    if flow_run.expected_start_time and is_overtaken(clock, flow_run.expected_start_time):
        return "It is later than its interval, so a newer run is already due."
    lock = run.books.lock(f"schedule-{name}")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return "The previous run of this schedule is still live."
    last, fingerprint, reason = _memory(run, name), None, None
    if any(lease.is_open for lease in run.books.select(run_id=last.get("run_id", ""))):
        reason = f"The previous run of this schedule, {last['run_id']}, still has a machine."
    elif schedule.skip_unchanged:
        fingerprint = digest(run.config.experiment().model_dump(mode="json"), load_dataset(run.config.data).sha256())
        if fingerprint == last.get("completed"):
            reason = "Its data and recipe are as they were when it last completed."
    if reason:
        lock.release()
        return reason
    _held[flow_run.id] = lock, fingerprint
    _memory(run, name, run_id=run.run_id)
    return None


def _terms_in_force(schedule: Schedule) -> Terms | None:
    """Gives the server's terms, with any edits from the UI, or None if rungway.yaml has changed since registration."""
    flow_run, own = this_flow_run(), terms_of(schedule)
    with get_client(sync_client=True) as client:
        registered = client.read_variable_by_name(variable_of(schedule.name))
        stored = client.read_deployment_schedules(flow_run.deployment_id) if flow_run.deployment_id else []
    found = next((each for each in stored if each.parameters.get("schedule") == schedule.name), None)
    if not (found and registered and isinstance(registered.value, dict)):
        return own | {"rung": schedule.rung}
    if (registered.value.get("terms"), registered.value.get("rung")) != (own, schedule.rung):
        return None
    return {**found.parameters, CLOCK: clock_of(found.schedule.model_dump())}


def _memory(run: Run, name: str, **changes: str | None) -> dict[str, Any]:
    """Gives what is remembered of a schedule's last run, after storing any changes."""
    path, facts = run.books.private() / "schedules" / f"{name}.json", {}
    with suppress(OSError, ValueError):
        facts = dict(json.loads(path.read_bytes()))
    if changes:
        write_text(path, json.dumps({**facts, **changes, "format_version": FORMAT_VERSION}))
    return facts
