"""Makes Pause and Delete in Prefect stop a run as Cancel does. Prefect itself lets the step in hand go on billing."""

import atexit
import contextvars
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import State, get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import Abort
from prefect.states import Suspended

from rungway.ledger.books import Books

LOOK_EVERY_S = 2
SUSPENDED = "Suspended"
CANCELLING = "Cancelling"
DELETED = "Deleted"
# A replica of the database may lag by a moment. A cancellation is left to the runner first, if the flow run has one.
LOOKS_TO_BE_SURE = {SUSPENDED: 1, DELETED: 2, CANCELLING: 5}
CAUSES = {SUSPENDED: "paused", DELETED: "deleted", CANCELLING: "cancelled"}


class Concluded(Abort):
    """Takes a flow run past the engine, which cannot give it a state once it has been paused or deleted."""

    def __init__(self, state: State[Any]) -> None:
        super().__init__(state.message)
        self.state = state


class Lookout:
    """Watches the outermost flow's run and those of its subflows, and sends this process one SIGTERM to stop them."""

    def __init__(self, outermost: FlowRunContext) -> None:
        self._outermost = outermost
        self._live: dict[UUID, FlowRun] = {}
        self._sightings: Counter[tuple[UUID, str]] = Counter()
        self._signalling = threading.Lock()
        self._cause = ""

    @contextmanager
    def watching(self, flow_run: FlowRun) -> Iterator[None]:
        """A pause would keep every later step from starting, teardown too. So the steps do not get to hear of it."""
        context = FlowRunContext.get()
        assert context is not None
        unheard = type(context.flow_run_suspension_request)()
        self._live[flow_run.id] = flow_run
        try:
            if flow_run is self._outermost.flow_run:
                threading.Thread(target=contextvars.copy_context().run, args=[self._watch], daemon=True).start()
            with context.model_copy(update={"flow_run_suspension_request": unheard}):
                yield
        finally:
            with self._signalling:
                del self._live[flow_run.id]

    def conclude(self, flow_run: FlowRun, ending: State[Any]) -> State[Any]:
        """Gives the state for the engine to set, or sets it here and raises Concluded."""
        if self._cause and ending.is_cancelled():
            ending.message = f"{self._cause} {ending.message}"
        was_paused = self._was_paused(flow_run)
        if not (was_paused or self._cause):
            return ending
        try:
            state_name = _read_states([flow_run.id])[flow_run.id]
        except Exception:  # the engine is as well placed to wait for the API
            return ending
        if not (was_paused or state_name in (SUSPENDED, DELETED)):
            return ending
        if ending.is_cancelled() and flow_run.deployment_id and state_name != DELETED:
            # It has no timeout, unlike the UI's, which would fail the run after five minutes.
            ending = Suspended(message=f"{ending.message}\nResume continues from the last checkpoint.")
        if state_name in (SUSPENDED, "Failed"):  # nobody has resumed, cancelled or deleted it since
            with suppress(Exception), get_client(sync_client=True) as client:
                client.set_flow_run_state(flow_run.id, ending, force=True)
        raise Concluded(ending)

    def _was_paused(self, flow_run: FlowRun) -> bool:
        """Prefect's own observer also catches a pause that was resumed between two of our looks."""
        return flow_run is self._outermost.flow_run and self._outermost.flow_run_suspension_request.is_requested()

    def _watch(self) -> None:
        while self._live and not self._cause:
            time.sleep(LOOK_EVERY_S)
            cause = self._look()
            with self._signalling:
                if cause and self._live:  # once the flow is over, a signal would be for whatever comes next
                    self._cause = cause
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _look(self) -> str | None:
        """Says why the run must stop, if it must."""
        live = dict(self._live)
        if not live:
            return None
        states = {flow_run.id: SUSPENDED for flow_run in live.values() if self._was_paused(flow_run)}
        if not states:
            with suppress(Exception):  # an outage says nothing about any run
                states = _read_states(list(live))
        # Only looks in a row count, so a state that is not seen again is forgotten.
        self._sightings = Counter({seen: self._sightings[seen] + 1 for seen in states.items()})
        for (flow_run_id, state), looks in self._sightings.items():
            if state in LOOKS_TO_BE_SURE and looks >= LOOKS_TO_BE_SURE[state]:
                return f"The flow run {live[flow_run_id].name} was {CAUSES[state]} in Prefect."
        return None


def _read_states(ids: list[UUID]) -> dict[UUID, str]:
    """Only a list that lacks a run shows it to be deleted. A 404 could come from a proxy whose server is down."""
    with get_client(sync_client=True) as client:
        found = client.read_flow_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=ids)))
    return dict.fromkeys(ids, DELETED) | {flow_run.id: flow_run.state_name or "" for flow_run in found}


@cache
def take_over(project: Path, flow_run_id: UUID) -> None:
    """Resume starts a new process at once, which waits here until the paused one has torn its machine down."""
    lock = Books(project).lock(f"flow-run-{flow_run_id}").acquire()
    atexit.register(lock.release)
    atexit.register(lock.remove)
