"""Runs steps one after another so that the UI draws them joined, and a failure does not skip the clean-up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

from prefect import Flow, Task, allow_failure, flow, get_client
from prefect.client.schemas.objects import FlowRunPolicy, State
from prefect.exceptions import PrefectHTTPStatusError
from prefect.states import get_state_exception

from flows.current_run import reap_after, run_id_of, this_flow_run
from rungway_core.errors import describe, is_final, worst
from rungway_core.events import StepEnded, announce, warn

P = ParamSpec("P")
R = TypeVar("R")

RETRIES, RETRY_DELAY_S = 3, 10

_final_failures: dict[UUID, Exception] = {}


class Chain:
    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self._last: State[Any] | None = None

    def run(self, step: Task[..., Any] | Flow[..., Any], *arguments: Any, **named: Any) -> bool:
        """Says whether the step succeeded. Its error is kept for `finish`."""
        after = [allow_failure(self._last)] if self._last else []
        state = _once_admitted(lambda: cast(Any, step)(*arguments, **named, wait_for=after, return_state=True))
        self._last = state
        announce(StepEnded(task_run_id=state.state_details.task_run_id))
        if not state.is_completed():
            self.errors.append(cast(BaseException, get_state_exception(state)))
        return state.is_completed()

    def finish(self) -> None:
        if self.errors:
            raise worst(self.errors)


def _once_admitted(start: Callable[[], State[Any]]) -> State[Any]:
    """A server on SQLite answers 503 while it is busy, at times for longer than the client's few retries last."""
    for _ in range(RETRIES):
        try:
            return start()
        except PrefectHTTPStatusError as error:
            if error.response.status_code != 503 or not error.request.url.path.endswith("_runs/"):  # not its creation
                raise
    return start()


def job_flow(name: str, *, retries: int = 0, label: str = "") -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Makes a flow that may rent machines. Its runs are named after their `label`, which may hold a {parameter}."""

    def run_name() -> str:
        return f"{(label or name).format_map(this_flow_run().parameters)} {run_id_of(this_flow_run())}"

    return flow(
        name=name,
        flow_run_name=run_name,
        retries=retries,
        retry_delay_seconds=RETRY_DELAY_S if retries else None,
        persist_result=False,
        on_crashed=[reap_after],
        on_cancellation=[reap_after],
    )


@contextmanager
def retrying_only_what_may_pass() -> Iterator[None]:
    """A flow has no retry condition, so a final failure takes away its own run's retries before it is raised."""
    run = this_flow_run()
    if run.id in _final_failures:  # the API was away when its retries should have been taken
        raise _final_failures[run.id]
    try:
        yield
    except Exception as error:
        if is_final(error):
            _final_failures[run.id] = error
            with suppress(Exception), get_client(sync_client=True) as client:
                client.update_flow_run(run.id, empirical_policy=FlowRunPolicy(retries=0, retry_delay=0))
        elif run.run_count <= (run.empirical_policy.retries or 0):
            warn(f"{describe(error)}\nRetrying in {run.empirical_policy.retry_delay} s.")
        raise
