"""From a flow's parameters to its run, which is opened and configured once for all the flows of a process."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext

from rungway.errors import ConfigError
from rungway.jobs.presence import attend, require_no_other_controller
from rungway.jobs.run import SERVED_RUNS, Run, id_of, new_run_id
from rungway.ladder.kinds import work_of
from rungway.leasing.reap import reap, reap_and_book
from rungway.ledger.books import Books
from rungway.settings.loading import Layer, flag_layer
from rungway.settings.paths import is_path, run_seen_from
from rungway.settings.project import find_project
from rungway.tasks.attempt import flow_controller

_runs: dict[tuple[Path, str], Run] = {}
"""The runs of this process, by their project and id."""
_opened: dict[UUID, Run] = {}
"""The run that each flow run has opened."""


def this_flow_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    return context.flow_run


def run_id_of(flow_run: FlowRun) -> str:
    """Gives the `run_id` parameter, or an id made from the flow run. So every retry and hook finds the same folder."""
    given = flow_run.parameters.get("run_id")
    if given:
        with suppress(ConfigError):
            project = find_project(flow_run.parameters.get("project"))
            return id_of(project, run_seen_from(project, given))
        if not is_path(given):
            return str(given)
        # A path that leads to none of the project's runs is refused, and its hooks must then touch no run.
    return new_run_id(flow_run.start_time or flow_run.created, flow_run.id.hex[-6:])


def this_run(
    project: str, config: str = "", name: str = "", admit: Callable[[Run, Layer], object] | None = None, **flags: Any
) -> Run:
    """Gives the run that `run_id` names, else a new one that is still to be drafted.

    `admit` gets the run and the flags, and may add to the run or refuse the request. Until it and the other checks
    have passed, nothing is written, and the flow's ending is not the run's.
    """
    flow_run = this_flow_run()
    flags = {key: value for key, value in flags.items() if value not in ("", None, {})}
    run_id = run_id_of(flow_run)
    is_new_request = flow_run.id not in _opened and bool(flags or config or name)
    run = None if is_new_request else _shared(project, run_id)
    if run is None:
        root = find_project(project)
        asked_id = flow_run.parameters.get("run_id")
        run = Run(root, run_id)
        if asked_id or run.exists:  # a mistyped id must not start a new run
            run = Run.open(root, run_seen_from(root, asked_id or run_id))
        given = flag_layer(root, **flags)
        run.configure(root / Path(config).expanduser() if config else None, given)
        # A flow run that is retried from the UI made the run itself, so its parameters ask for nothing new.
        is_retried = run.exists and not asked_id
        admit = admit or _admit_as_stored
        admit(run, {} if is_retried else given)
        require_no_other_controller(run)
        run.name_as(name)
        if run.exists:
            run.save()
        share(run)
    _opened[flow_run.id] = run
    return run


def _shared(project: str, run_id: str) -> Run | None:
    """Finds a run that this process has open, even if its project's folder has been renamed since."""
    for (root, its_id), run in _runs.items():
        if its_id == run_id and project in (str(root), str(run.project)):
            return run
    return _runs.get((find_project(project), run_id))


def _admit_as_stored(run: Run, flags: Layer) -> None:
    if run.exists:
        work_of(run).admit(flags)


def opened_by(flow_run: FlowRun) -> Run | None:
    return _opened.get(flow_run.id)


def share(run: Run) -> None:
    """Hands a configured run to the flows that follow in this process, and tells `rungway serve` of it."""
    _runs[run.project, run.run_id] = run
    attend(run)
    if served := os.environ.get(SERVED_RUNS):
        with Path(served).open("a") as file:
            file.write(json.dumps([str(run.project), run.run_id, os.getpid()]) + "\n")


def note_of(books: Books, flow_run: FlowRun) -> Path:
    """Gives the file that names the earlier run which a flow run has resumed, where its parameters do not say so."""
    return books.private() / "flow-runs" / str(flow_run.id)


def reap_after(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A crash leaves a healthy job for `resume`, and a cancellation ends it. This may run in another process."""
    run_id = run_id_of(flow_run)
    controller = flow_controller(find_project(flow_run.parameters.get("project")), run_id)
    if not state.is_crashed():
        note = note_of(controller.books, flow_run)
        if note.exists():
            run_id = note.read_text()
        reap(controller, now=True, only=lambda lease: lease.run_id == run_id)
    reap_and_book(controller)
