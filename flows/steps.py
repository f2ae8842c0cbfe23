"""The nine steps, in order. Every kind of job goes through this one function."""

from contextlib import suppress

from flows.chain import Chain
from leasing.errors import Cancelled
from leasing.signals import holding_signals
from rungway_core.config.project import require_project
from rungway_core.events import AttemptEnded, announce
from rungway_core.planning.demand import costs_money
from rungway_core.work.base import Target
from tasks.attempt import Attempt
from tasks.copy import copy_results
from tasks.gate import gate
from tasks.persist import persist
from tasks.preflight import preflight
from tasks.provision import provision
from tasks.publishing import writer
from tasks.rollup import rollup
from tasks.score import score
from tasks.teardown import teardown
from tasks.train import train
from tasks.validate import validate_ledger


def run_steps(target: Target, steps: Chain | None = None) -> None:
    if costs_money(target.compute):
        require_project(target.run.project)
    attempt, steps = Attempt(target), steps or Chain()
    with attempt.held:
        attempt.held.callback(writer.flush)
        steps.run(preflight, attempt)
        with holding_signals() as attempt.controller.cancelled:
            try:
                # A lost machine or an expired lease goes round again, with the unfinished units.
                while not steps.errors and not attempt.controller.cancelled() and attempt.has_work():
                    if steps.run(provision, attempt):
                        steps.run(train, attempt)
                    steps.run(persist, attempt)
                    steps.run(teardown, attempt)
            finally:
                _leave_no_machine(attempt)
            steps.run(rollup, attempt)
            steps.run(score, attempt)
            steps.run(validate_ledger, attempt)
            steps.run(gate, attempt)
        if attempt.config.copy_to and target.copied:
            steps.run(copy_results, attempt.run, [target.name], attempt.config.copy_to)
    if attempt.controller.cancelled():  # a series' batch runs in a thread, where no signal is raised
        steps.errors.append(Cancelled())
    announce(AttemptEnded(errors=steps.errors))
    steps.finish()


def _leave_no_machine(attempt: Attempt) -> None:
    """If Prefect itself failed with a lease in hand, the steps that save it run as plain functions."""
    if attempt.rental:
        with suppress(Exception):
            persist.fn(attempt)
        teardown.fn(attempt)
        try:
            rollup.fn(attempt)
        finally:
            score.fn(attempt)
