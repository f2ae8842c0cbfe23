"""Runs steps one after another so that the UI draws them joined, and a failure does not skip the clean-up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast
from uuid import UUID

from prefect import Flow, Task, get_client
from prefect.client.schemas.objects import FlowRunPolicy, State
from prefect.exceptions import PrefectHTTPStatusError
from prefect.states import get_state_exception
from prefect.utilities.engine import link_state_to_flow_run_result, link_state_to_task_run_result

from rungway.events import announce, warn
from rungway.failures import describe, is_final, worst
from rungway.flows.current_run import this_flow_run
from rungway.jobs.events import StepEnded
from rungway.tasks.states import signal_behind

RETRIES = 3
RETRY_DELAY_S = 10

_final_failures: dict[UUID, Exception] = {}


class Link:
    """Stands for a step's result. Waiting for its state would draw no edge from a subflow, and stop at a failure."""


class Chain:
    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self._after: list[Link] = []

    def run(self, step: Task[..., Any] | Flow[..., Any], *arguments: Any, **named: Any) -> bool:
        """Says whether the step succeeded. Its error is kept for `finish`, but a signal is raised at once."""
        state = _once_admitted(lambda: cast(Any, step)(*arguments, **named, wait_for=self._after, return_state=True))
        link = Link()
        if isinstance(step, Flow):
            link_state_to_flow_run_result(state, link)
        else:
            link_state_to_task_run_result(state, link)
        self._after = [link]
        announce(StepEnded(task_run_id=state.state_details.task_run_id))
        if state.is_completed():
            return True
        error = cast(BaseException, get_state_exception(state))
        if stop := signal_behind(error):
            raise stop
        self.errors.append(error)
        return False

    def finish(self) -> None:
        if self.errors:
            raise worst(self.errors)


def _once_admitted(start: Callable[[], State[Any]]) -> State[Any]:
    """A server on SQLite answers 503 while it is busy, at times for longer than the client's few retries last."""
    for _ in range(RETRIES):
        try:
            return start()
        except PrefectHTTPStatusError as error:
            was_being_created = error.request.url.path.endswith("_runs/")  # so none of the step has run
            if error.response.status_code != 503 or not was_being_created:
                raise
    return start()


def will_be_retried(error: BaseException | None) -> bool:
    run = this_flow_run()
    return isinstance(error, Exception) and not is_final(error) and run.run_count <= (run.empirical_policy.retries or 0)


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
        elif will_be_retried(error):
            warn(f"{describe(error)}\nRetrying in {run.empirical_policy.retry_delay} s.")
        raise
