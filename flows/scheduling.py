"""Decides whether a scheduled run goes ahead. Prefect's concurrency limit would crash it at a server's restart."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from filelock import Timeout
from prefect import State, get_client
from prefect.states import Completed

from rungway.data.dataset import load_dataset
from rungway.errors import ConfigError
from rungway.files import write_text
from rungway.flows.current_run import this_flow_run
from rungway.jobs.run import Run
from rungway.jobs.series.units import digest
from rungway.ledger.formats import Format, NewerFormatError
from rungway.ledger.locks import Lock
from rungway.server.schedules import differences, is_overtaken, stored_terms, terms_of, without_empties
from rungway.settings.schema import Schedule
from rungway.wording import in_turn

MEMORY_FORMAT = Format()

_held: dict[UUID, tuple[Lock, str | None]] = {}
"""A scheduled run has a process of its own, and keeps its lock from one retry to the next."""


@contextmanager
def taking_turn(run: Run, name: str) -> Iterator[State[Any] | None]:
    """Yields the state to end in, if this run of the schedule `name` is to be skipped."""
    name = name or _lost_name(run)
    reason = _claim(run, name) if name and this_flow_run().id not in _held else None
    yield Completed(name="Skipped", message=reason) if reason else None
    if name and not reason:
        lock, fingerprint = _held.pop(this_flow_run().id)
        _memory(run, name, completed=fingerprint)
        lock.release()


def _lost_name(run: Run) -> str:
    """An edit in the UI can empty a schedule's parameters, its name and its cap among them, but not its slug."""
    creator = this_flow_run().created_by
    slug = creator.display_value if creator and creator.type == "SCHEDULE" else None
    return next((schedule.name for schedule in run.config.schedules if schedule.name == slug), "")


def _claim(run: Run, name: str) -> str | None:
    flow_run = this_flow_run()
    schedule = next((each for each in run.config.schedules if each.name == name and each.active), None)
    if schedule is None:
        return "Its schedule is no longer active in rungway.yaml."
    if changes := _differences(schedule):
        return (
            f"rungway.yaml owns its schedule, and {in_turn(changes)}. "
            "Make any change in the file, and then restart `rungway serve` or deploy again."
        )
    if any(flow_run.parameters.get(key) != value for key, value in without_empties(schedule.flow_parameters()).items()):
        return "Its schedule has changed since this run was queued."
    is_new = not run.exists  # and not one that was paused, or is being retried
    if is_new and flow_run.expected_start_time and is_overtaken(schedule, flow_run.expected_start_time):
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


def _differences(schedule: Schedule) -> list[str]:
    flow_run = this_flow_run()
    with get_client(sync_client=True) as client:
        registered = client.read_deployment_schedules(flow_run.deployment_id) if flow_run.deployment_id else []
    stored = next((stored for stored in registered if stored.slug == schedule.name), None)
    ours, theirs = {"rung": schedule.rung}, {"rung": flow_run.parameters.get("rung")}
    if stored:
        ours |= terms_of(schedule)
        theirs |= stored_terms(stored.schedule.model_dump(), stored.parameters)
    return differences(ours, theirs)


def _memory(run: Run, name: str, **changes: str | None) -> dict[str, Any]:
    """Gives what is remembered of a schedule's last run, after storing any changes."""
    path, facts = run.books.private() / "schedules" / f"{name}.json", {}
    try:
        with suppress(OSError, ValueError):
            facts = MEMORY_FORMAT.upgrade(json.loads(path.read_bytes()), path)
    except NewerFormatError as error:
        raise ConfigError(str(error)) from None
    if changes:
        write_text(path, json.dumps(MEMORY_FORMAT.stamped(facts | changes)))
    return facts
