"""Decides whether a scheduled run goes ahead. Prefect's concurrency limit would crash it at a server's restart."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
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
from rungway.settings.schedules import differences, is_overtaken, stored_terms, terms_of, without_empties
from rungway.settings.schema import Schedule
from rungway.wording import in_turn

MEMORY_FORMAT = Format()


@dataclass(frozen=True)
class Memory:
    """What is remembered of a schedule's earlier runs."""

    run_id: str = ""
    """The run that began last."""
    completed: str | None = None
    """The fingerprint of the data and the recipe of the run that completed last."""


@dataclass(frozen=True)
class Turn:
    lock: Lock
    fingerprint: str | None


_turns: dict[UUID, Turn] = {}
"""A scheduled run has a process of its own, and keeps its turn from one retry to the next."""


@contextmanager
def taking_turn(run: Run, name: str) -> Iterator[State[Any] | None]:
    """Yields the state to end in, if this run of the schedule `name` is to be skipped."""
    name = name or _lost_name(run)
    if not name:
        yield None
        return
    flow_run_id = this_flow_run().id
    if flow_run_id not in _turns and (reason_to_skip := _claim_turn(run, name)):
        yield Completed(name="Skipped", message=reason_to_skip)
        return
    yield None
    turn = _turns.pop(flow_run_id)
    _remember(run, name, replace(_recall(run, name), completed=turn.fingerprint))
    turn.lock.release()


def _lost_name(run: Run) -> str:
    """An edit in the UI can empty a schedule's parameters, its name and its cap among them, but not its slug."""
    creator = this_flow_run().created_by
    slug = creator.display_value if creator and creator.type == "SCHEDULE" else None
    return next((schedule.name for schedule in run.config.schedules if schedule.name == slug), "")


def _claim_turn(run: Run, name: str) -> str | None:
    """Gives the reason to skip this run. If there is none, it takes the schedule's turn."""
    schedule = next((schedule for schedule in run.config.schedules if schedule.name == name), None)
    if schedule is None or not schedule.active:
        return "Its schedule is no longer active in rungway.yaml."
    if reason := _why_it_is_outdated(run, schedule):
        return reason
    lock = run.books.lock(f"schedule-{name}")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return "The previous run of this schedule is still live."

    memory = _recall(run, name)
    if any(lease.has_machine for lease in run.books.select(run_id=memory.run_id)):
        lock.release()
        return f"The previous run of this schedule, {memory.run_id}, still has a machine."
    fingerprint = _fingerprint(run) if schedule.skip_unchanged else None
    if fingerprint and fingerprint == memory.completed:
        lock.release()
        return "Its data and recipe are as they were when it last completed."
    _turns[this_flow_run().id] = Turn(lock, fingerprint)
    _remember(run, name, replace(memory, run_id=run.run_id))
    return None


def _why_it_is_outdated(run: Run, schedule: Schedule) -> str | None:
    flow_run = this_flow_run()
    if changes := _differences(schedule):
        return (
            f"rungway.yaml owns its schedule, and {in_turn(changes)}. "
            "Make any change in the file, and then restart `rungway serve` or deploy again."
        )
    parameters = without_empties(schedule.flow_parameters())
    if any(flow_run.parameters.get(name) != value for name, value in parameters.items()):
        return "Its schedule has changed since this run was queued."
    # A run that exists was paused or is being retried, and goes on however late it is.
    due = flow_run.expected_start_time
    if not run.exists and due and is_overtaken(schedule, due):
        return "It is later than its interval, so a newer run is already due."
    return None


def _differences(schedule: Schedule) -> list[str]:
    flow_run = this_flow_run()
    with get_client(sync_client=True) as client:
        registered = client.read_deployment_schedules(flow_run.deployment_id) if flow_run.deployment_id else []
    stored = next((stored for stored in registered if stored.slug == schedule.name), None)
    in_the_file = {"rung": schedule.rung}
    in_prefect = {"rung": flow_run.parameters.get("rung")}
    if stored:
        in_the_file |= terms_of(schedule)
        in_prefect |= stored_terms(stored.schedule.model_dump(), stored.parameters)
    return differences(in_the_file, in_prefect)


def _fingerprint(run: Run) -> str:
    config = run.config
    experiment = config.experiment().model_dump(mode="json")
    if config.teacher.model:  # the data may have no labels yet, and any new text is a change
        dataset = load_dataset(config.data, rows_to_pick=sys.maxsize)
        return digest(experiment, dataset.sha256(), config.teacher.model, dataset.classes)
    return digest(experiment, load_dataset(config.data).sha256())


def _memory_file(run: Run, name: str) -> Path:
    return run.books.private() / "schedules" / f"{name}.json"


def _recall(run: Run, name: str) -> Memory:
    path = _memory_file(run, name)
    try:
        stored = MEMORY_FORMAT.upgrade(json.loads(path.read_bytes()), path)
    except NewerFormatError as error:
        raise ConfigError(str(error)) from None
    except (OSError, ValueError):
        return Memory()
    return Memory(stored.get("run_id", ""), stored.get("completed"))


def _remember(run: Run, name: str, memory: Memory) -> None:
    write_text(_memory_file(run, name), json.dumps(MEMORY_FORMAT.stamped(asdict(memory))))
