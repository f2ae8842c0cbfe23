"""The eight steps, in order. Every kind of job goes through this one function."""

from contextlib import suppress

from flows.chain import Chain
from flows.setup import Setup
from leasing.signals import holding_signals
from rungway_core.events import announce
from rungway_core.work.base import Work
from tasks.artifacts import board
from tasks.attempt import Attempt
from tasks.copy import copy_results
from tasks.gate import gate
from tasks.persist import persist
from tasks.preflight import preflight
from tasks.provision import provision
from tasks.publishing import publish
from tasks.rollup import rollup
from tasks.teardown import teardown
from tasks.train import train
from tasks.validate import validate_ledger


def run_steps(setup: Setup, work: Work) -> None:
    attempt, steps = _attempt(setup, work), Chain()
    try:
        steps.run(preflight, attempt)
        with holding_signals() as attempt.desk.cancelled:
            try:
                # A lost machine or an expired lease goes round again, with the unfinished units.
                while not steps.errors and not attempt.desk.cancelled() and attempt.has_work():
                    if steps.run(provision, attempt):
                        steps.run(train, attempt)
                    steps.run(persist, attempt)
                    steps.run(teardown, attempt)
            finally:
                _leave_no_machine(attempt)
            steps.run(rollup, attempt)
            steps.run(validate_ledger, attempt)
            steps.run(gate, attempt)
        if setup.config.copy_to and not (setup.record and setup.record.series):
            steps.run(copy_results, setup.folder, [work.target], setup.config.copy_to)
    finally:
        attempt.lock.release(force=True)
        board.flush()
    announce({"event": "attempt_ended", "errors": steps.errors})
    steps.finish()


def _attempt(setup: Setup, work: Work) -> Attempt:
    config = setup.config
    if config.costs_money([work.runs_as]):
        setup.project.require_real()
    return Attempt(setup.folder, work, setup.compute_for(work), config.budget, config, publish)


def _leave_no_machine(attempt: Attempt) -> None:
    """If Prefect itself failed with a lease in hand, the same three steps run as plain functions."""
    if attempt.rental:
        with suppress(Exception):
            persist.fn(attempt)
        teardown.fn(attempt)
        rollup.fn(attempt)
