"""What every flow that may rent machines shares: its name in the UI, its hooks, and how it records its ending."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Flow, State, get_client, get_run_logger
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.states import Completed

from rungway.errors import ConfigError
from rungway.flows.chain import RETRY_DELAY_S, retrying_only_what_may_pass, will_be_retried
from rungway.flows.current_run import opened_by, reap_after, run_id_of, this_flow_run
from rungway.flows.inheritance import inherit
from rungway.flows.lookout import Concluded, Lookout, take_over
from rungway.jobs.ending import COMPLETED, Ending, cancelled_ending, ending_with, failure_of, save_ending
from rungway.jobs.run import ENDING_FILE, RESULT_FILE, Run
from rungway.ladder.kinds import work_of
from rungway.leasing.errors import Cancelled
from rungway.leasing.reap import reap_and_book
from rungway.reports.refresh import refresh_project_page
from rungway.settings.form_words import FormSpelling
from rungway.settings.project import find_project
from rungway.spelling import spelt_for
from rungway.tasks.attempt import flow_controller
from rungway.tasks.flow_run_names import is_made_up
from rungway.tasks.states import SIGNALLED, is_cancellation, signal_behind, state_for

P = ParamSpec("P")
R = TypeVar("R")

_enclosing: ContextVar[int] = ContextVar("enclosing", default=0)
"""How many of our flows the present code runs in."""
_lookout: ContextVar[Lookout] = ContextVar("lookout")


class JobFlow(Flow[P, R]):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """The engine passes a signal on to the flow's caller only if the flow has crashed."""
        try:
            return self._call(*arguments, **named)
        except Cancelled as error:
            stop = signal_behind(error)
            if isinstance(stop, TerminationSignal):
                signal.raise_signal(stop.signal)
            raise stop or error from None

    def _call(self, *arguments: Any, **named: Any) -> Any:
        try:
            return super().__call__(*arguments, **named)
        except Concluded as concluded:
            return concluded.state if named.get("return_state") else concluded.state.result()


def job_flow(name: str, *, retries: int = 0, label: str = "") -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Makes a flow that may rent machines. Its runs are named after their `label`, which may hold a {parameter}."""

    def run_name() -> str:
        """A new run has no id before it has started, so Prefect's call to this may leave the name as it is."""
        run = this_flow_run()
        is_typed = run.deployment_id and not run.auto_scheduled and not is_made_up(run.name)
        if is_typed or not (run.start_time or run.parameters.get("run_id")):
            return run.name
        return f"{(label or name).format_map(run.parameters)} {run_id_of(run)}"

    def decorate(body: Callable[P, R]) -> Flow[P, R]:
        @wraps(body)
        def run_body(*arguments: P.args, **named: P.kwargs) -> R:
            given = dict(signature(body).bind(*arguments, **named).arguments)
            with _entered(list(signature(body).parameters)) as lookout:
                try:
                    with lookout.watching(this_flow_run()):
                        given = _prepared(given)
                        _rename(this_flow_run(), run_name())
                        ending = cast(Callable[..., State[Any] | None], body)(**given) or Completed()
                except (Exception, *SIGNALLED) as error:
                    ending = _ended_by(error)
                else:
                    note_outcome(None)
                _refresh_page_if_ended()
                return cast(R, lookout.conclude(this_flow_run(), ending))

        return JobFlow(
            run_body,
            name=name,
            flow_run_name=run_name,
            retries=retries,
            retry_delay_seconds=RETRY_DELAY_S if retries else None,
            persist_result=False,
            on_crashed=[reap_after, _cancel_if_signalled],
            on_cancellation=[reap_after],
        )

    return decorate


def is_outermost() -> bool:
    """A user's own flow may call ours, so Prefect's record of a parent does not tell."""
    return _enclosing.get() == 1


def note_outcome(error: BaseException | None) -> str | None:
    """Records how the run ended, if this flow's ending is the run's, and gives the message of that."""
    run = opened_by(this_flow_run())
    if not is_outermost() or run is None or will_be_retried(error):
        return None
    return _record_ending(run, error)


def _record_ending(run: Run, error: BaseException | None) -> str | None:
    """Gives the ending's message, with the whereabouts of any results."""
    work = None
    with suppress(ConfigError):  # the run may have failed before it was drafted
        work = work_of(run)
    if error is None:
        ending = Ending(status=COMPLETED)
    elif failure := failure_of(run, error, cancelled=is_cancellation(error)):
        ending = ending_with(failure)
    else:
        ending = cancelled_ending(run, resumable=bool(work and work.resumable))
    if len(run.attendants()) <= 1:  # a run that another process is still working on has not ended
        save_ending(run, ending)
    if work and ending.message and (run.path / RESULT_FILE).exists():
        with suppress(ConfigError, KeyError):
            return "\n".join([ending.message, *work.whereabouts(work.results())])
    return ending.message


def _refresh_page_if_ended() -> None:
    """A run has no ending while a retry is to come. An open lease goes first, and whoever reaps it writes the page."""
    run = opened_by(this_flow_run())
    if not is_outermost() or run is None:
        return
    with suppress(Exception):  # the run has ended, and no error may change how
        if not (run.path / ENDING_FILE).exists() or any(lease.is_open for lease in run.leases()):
            return
        # A command that holds the run writes the page itself, after its closing words.
        if not run.books.is_locked(f"controller-{run.run_id}"):
            refresh_project_page(run.project, get_run_logger().warning)


def _rename(flow_run: FlowRun, name: str) -> None:
    if name != flow_run.name:
        with suppress(Exception), get_client(sync_client=True) as client:
            client.set_flow_run_name(flow_run.id, name)
            flow_run.name = name


def ignore_further_signals() -> None:
    """Both Prefect and `rungway serve` send SIGTERM, and the second would turn a cancellation into a crash.

    The engine puts the earlier handler back when the outermost flow ends.
    """
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: None)


@contextmanager
def _entered(fields: list[str]) -> Iterator[Lookout]:
    """What is set here holds for the flow's steps and subflows. Its hooks run outside, and speak as the terminal."""
    with ExitStack() as stack:
        depth_token = _enclosing.set(_enclosing.get() + 1)
        stack.callback(_enclosing.reset, depth_token)
        if is_outermost():
            lookout_token = _lookout.set(Lookout(cast(FlowRunContext, FlowRunContext.get())))
            stack.callback(_lookout.reset, lookout_token)
        if this_flow_run().deployment_id:
            stack.enter_context(spelt_for(FormSpelling(fields)))
        yield _lookout.get()


def _prepared(given: dict[str, Any]) -> dict[str, Any]:
    flow_run = this_flow_run()
    if flow_run.deployment_id is None:
        return given
    with retrying_only_what_may_pass():
        given = inherit(flow_run, given)
        take_over(find_project(given["project"]), flow_run.id)
    return given


def _ended_by(error: BaseException) -> State[Any]:
    if isinstance(error, SIGNALLED):
        ignore_further_signals()
        if is_outermost() and (run := opened_by(this_flow_run())):
            with suppress(Exception):  # Prefect calls no hook for a flow that cancels itself
                reap_and_book(flow_controller(run.project, run.run_id))
    state = state_for(error, note_outcome(error))
    if state.is_failed():
        get_run_logger().error(state.message)
    return state


def _cancel_if_signalled(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A signal that lands in the engine itself, as between two retries, is a cancellation too."""
    if isinstance(state.data, SIGNALLED):
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(flow_run.id, state_for(state.data), force=True)
        if not _enclosing.get() and (run := opened_by(flow_run)):
            _record_ending(run, state.data)
