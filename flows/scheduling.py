"""Decides whether a scheduled run goes ahead. Prefect's concurrency limit would crash it at a server's restart."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import BaseFileLock, Timeout

from flows.chain import this_flow_run
from flows.setup import Setup
from intake.dataset import load_dataset
from intake.writing import write_text
from ledger.books import Books
from rungway_core.config.loading import load_config
from rungway_core.runs.run import FORMAT_VERSION
from rungway_core.work.series.units import digest

_held: dict[UUID, tuple[BaseFileLock, str | None]] = {}
"""A scheduled run has a process of its own, and keeps its lock from one retry to the next."""


@contextmanager
def taking_turn(setup: Setup, name: str) -> Iterator[str | None]:
    """Yields the reason to skip this run, if there is one."""
    run, books = this_flow_run(), Books(setup.project.root)
    if not name:
        yield None
        return
    if run.id not in _held and (reason := _claim(setup, name, books)):
        yield reason
        return
    yield None
    lock, fingerprint = _held.pop(run.id)
    _remember(_path(books, name), completed=fingerprint)
    lock.release()


def _claim(setup: Setup, name: str, books: Books) -> str | None:
    run = this_flow_run()
    schedules = load_config(setup.project).config.schedules
    schedule = next((each for each in schedules if each.name == name and each.active), None)
    if schedule is None:
        return "Its schedule is no longer active in rungway.yaml."
    asked = {**schedule.flow_parameters(), "rung": schedule.rung}
    if any(run.parameters.get(key) != value for key, value in asked.items()):
        return "Its schedule has changed in rungway.yaml. Restart `rungway serve`, or deploy again."
    if run.expected_start_time and schedule.following(run.expected_start_time) <= datetime.now(UTC):
        return "It is later than its interval, so a newer run is already due."
    lock = books.lock(f"schedule-{name}")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return "The previous run of this schedule is still live."
    last, fingerprint, reason = _recall(_path(books, name)), None, None
    if any(lease.is_open and lease.run_id == last.get("run_id") for lease in books.readable_leases()[0]):
        reason = f"The previous run of this schedule, {last['run_id']}, still has a machine."
    elif schedule.skip_unchanged:
        experiment = setup.config.experiment
        fingerprint = digest(experiment.model_dump(mode="json"), load_dataset(experiment.data).sha256())
        reason = (
            "Its data and recipe are as they were when it last completed."
            if fingerprint == last.get("completed")
            else None
        )
    if reason:
        lock.release()
        return reason
    _held[run.id] = lock, fingerprint
    _remember(_path(books, name), run_id=setup.folder.run_id)
    return None


def _path(books: Books, name: str) -> Path:
    return books.private() / "schedules" / f"{name}.json"


def _recall(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _remember(path: Path, **facts: str | None) -> None:
    write_text(path, json.dumps({**_recall(path), **facts, "format_version": FORMAT_VERSION}))
