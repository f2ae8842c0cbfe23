"""How an error or a signal shows in Prefect: as a state with our own message, and without the engine's traceback."""

import logging
from typing import Any

from prefect import State
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, Failed

from rungway.failures import describe, is_explained
from rungway.leasing import errors

SIGNALLED = (KeyboardInterrupt, TerminationSignal)


def is_cancellation(error: object) -> bool:
    return isinstance(error, (*SIGNALLED, errors.Cancelled))


def state_for(error: BaseException, message: str | None = None) -> State[Any]:
    """The state carries the error, so that its caller can raise it. A fault of ours is raised, for its traceback."""
    if is_cancellation(error):
        # Prefect raises a state's error in its event loop, which a KeyboardInterrupt would end.
        carrier = errors.Cancelled()
        carrier.__cause__ = error
        return Cancelled(message=message or "It was asked to stop.", data=carrier)
    if not is_explained(error):
        raise error
    return Failed(message=message or describe(error), data=error)


def signal_behind(error: BaseException) -> BaseException | None:
    """Takes the error of a state that `state_for` made."""
    return error.__cause__ if isinstance(error, errors.Cancelled) and isinstance(error.__cause__, SIGNALLED) else None


def _is_news(record: logging.LogRecord) -> bool:
    """The engine reports each error again as an unexpected exception, even one that a state has just explained."""
    if str(record.msg).startswith("Task run failed with state"):
        return False
    error = record.exc_info[1] if record.exc_info else None
    return not (error and (is_explained(error) or is_cancellation(error)))


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_is_news)
