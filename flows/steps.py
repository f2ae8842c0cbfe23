"""The nine steps, in order. Every kind of job goes through this one function."""

from contextlib import suppress

from rungway.events import announce
from rungway.flows.chain import Chain
from rungway.jobs.demand import costs_money
from rungway.jobs.events import AttemptEnded
from rungway.jobs.work import Target
from rungway.leasing.errors import Cancelled
from rungway.leasing.signals import holding_signals
from rungway.settings.project import require_project
from rungway.tasks.attempt import Attempt
from rungway.tasks.copy import copy_results
from rungway.tasks.gate import gate
from rungway.tasks.persist import persist
from rungway.tasks.preflight import preflight
from rungway.tasks.provision import provision
from rungway.tasks.publishing import writer
from rungway.tasks.rollup import rollup
from rungway.tasks.score import score
from rungway.tasks.teardown import teardown
from rungway.tasks.train import train
from rungway.tasks.validate import validate_ledger


def run_steps(target: Target, steps: Chain | None = None) -> None:
    if costs_money(target.compute):
        require_project(target.run.project)
    attempt = Attempt(target)
    steps = steps or Chain()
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
