"""Runs steps one after another so that the UI draws them joined, and a failure does not skip the clean-up."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast
from uuid import UUID

from prefect import Flow, Task, allow_failure, get_client
from prefect.client.schemas.objects import FlowRunPolicy, State
from prefect.context import FlowRunContext
from prefect.states import get_state_exception

from flows.hooks import run_id_of
from tasks.errors import describe, is_final, worst
from tasks.progress import announce

_final_failures: dict[UUID, Exception] = {}


class Chain:
    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self._last: State[Any] | None = None

    def run(self, step: Task[..., Any] | Flow[..., Any], *arguments: Any, **named: Any) -> bool:
        """Says whether the step succeeded. Its error is kept for `finish`."""
        after = [allow_failure(self._last)] if self._last else []
        state: State[Any] = cast(Any, step)(*arguments, **named, wait_for=after, return_state=True)
        self._last = state
        announce({"event": "step_ended", "step": step.name, "task_run_id": state.state_details.task_run_id})
        if not state.is_completed():
            self.errors.append(cast(BaseException, get_state_exception(state)))
        return state.is_completed()

    def finish(self) -> None:
        if self.errors:
            raise worst(self.errors)


def this_run_id() -> str:
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    return run_id_of(context.flow_run)


@contextmanager
def retrying_only_what_may_pass() -> Iterator[None]:
    """A flow has no retry condition, so a final failure takes away its own run's retries before it is raised."""
    context = FlowRunContext.get()
    assert context is not None
    run = context.flow_run
    assert run is not None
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
            announce(
                {
                    "event": "retrying",
                    "message": f"{describe(error)}\nRetrying in {run.empirical_policy.retry_delay} s.",
                }
            )
        raise
