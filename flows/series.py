"""The `sweep` and `map` flows, which deal their units out to `run-batch` subflows."""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from prefect import State
from prefect.states import Completed
from pydantic import Field

from rungway.errors import ConfigError, JobError
from rungway.failures import exit_code
from rungway.files import write_text
from rungway.flows.chain import RETRIES, Chain, retrying_only_what_may_pass
from rungway.flows.current_run import note_of, this_flow_run, this_run
from rungway.flows.inheritance import keep_earlier_cap
from rungway.flows.job_flow import job_flow
from rungway.flows.ladder import clear_full_fine_tune
from rungway.flows.parameters import FilledForm, with_form
from rungway.flows.steps import run_steps
from rungway.jobs.events import RoundStarted
from rungway.jobs.run import Run
from rungway.jobs.series.dealer import Dealer
from rungway.jobs.series.series import SERIES_FILES, SeriesWork
from rungway.jobs.series.store import Batch
from rungway.jobs.series.units import parse_values, settings_in
from rungway.ladder.kinds import work_as
from rungway.ladder.recipe_sweep import RecipeSweep
from rungway.leasing.signals import holding_signals
from rungway.settings.about import Form
from rungway.settings.loading import Layer
from rungway.tasks.attempt import flow_controller
from rungway.tasks.copy import copy_results
from rungway.tasks.report import report

SWEEP_ORDER = (
    "values", "rung", "samples", "max_parallel", "data", "cap_usd", "provider", "model", "config", "project", "run_id",
    "gpus", "name", "fresh", "test", "validation", "split_column", "extends", "text_column", "pair_column",
    "label_column", "multi_label", "no_header", "unknown_label",
)  # fmt: skip
# Another round cannot get past a bad setting, and must not rent beside a machine that may still be billing.
EXIT_CODES_THAT_END_A_SERIES = (2, 5)


@job_flow("sweep")
@with_form(Form.SWEEP, SWEEP_ORDER)
def sweep(
    form: FilledForm,
    fresh: Annotated[bool, Field(description="Train every trial, and take nothing from earlier sweeps.")] = False,
) -> State[Any]:
    """Try recipe settings under one cap, and rank them on validation. What is left empty comes from rungway.yaml."""
    values = parse_values(settings_in(form.flags.get("values", "")))
    if fresh and form.run_id:
        raise ConfigError("`fresh` starts a new run, and `run_id` continues an earlier one. Leave one of them out.")

    def admit(run: Run, given: Layer) -> None:
        if run.exists:
            work_as(SeriesWork, run).admit(given)
        else:
            RecipeSweep.draft(run, fresh=fresh)
            if run.exists:
                keep_earlier_cap(this_flow_run(), run)

    run = form.open_run(admit, values=values)
    # The draft may have gone on with an earlier run, which the hooks could not tell from the parameters.
    write_text(note_of(run.books, this_flow_run()), run.run_id)
    run.save()
    work = work_as(SeriesWork, run)
    clear_full_fine_tune(*work.demands())
    return _run_series(work)


@job_flow("map")
def map_items(project: str, run_id: str) -> State[Any]:
    """Run the command that `rungway map` stored, over its items."""
    return _run_series(work_as(SeriesWork, this_run(project)))


@job_flow("run-batch", retries=RETRIES, label="{batch}")
def run_batch(project: str, run_id: str, batch: str) -> None:
    """Take one machine's share of a sweep or a map through the steps."""
    with retrying_only_what_may_pass():
        work = work_as(SeriesWork, this_run(project))
        run_steps(work.target(work.store.batch(batch)))


def _run_series(work: SeriesWork) -> State[Any]:
    run = work.run
    steps = Chain()
    with run.locked("dealer"), holding_signals() as cancelled:
        steps.errors = _run_rounds(work, cancelled)
        report.fn(work)
    if message := work.shortfall():
        steps.errors.append(JobError(message))
    if run.config.copy_to:
        steps.run(copy_results, run, SERIES_FILES, run.config.copy_to)
    steps.finish()
    return Completed(message="\n".join(work.whereabouts(work.results())))


def _run_rounds(work: SeriesWork, cancelled: Callable[[], bool]) -> list[BaseException]:
    """Gives the errors of the last round that dealt out new units, and of any rounds after it."""
    run = work.run
    store = work.store
    controller = flow_controller(run.project, run.run_id)
    dealer = Dealer(work, controller)
    errors: list[BaseException] = []
    deals_new_units = True
    while not cancelled() and (batches := dealer.deal(deals_new_units)):
        done_before = len(store.finished())
        controller.notify(RoundStarted(done=done_before, total=len(store.units()), run_usd=run.spent()))
        round_errors = _side_by_side(run, batches)
        errors = round_errors if deals_new_units else errors + round_errors
        if any(exit_code(error) in EXIT_CODES_THAT_END_A_SERIES for error in round_errors):
            break
        # Another machine may take the units of one that failed, but only while something is getting done.
        made_progress = len(store.finished()) > done_before
        deals_new_units = made_progress or (deals_new_units and not round_errors)
    return errors


def _side_by_side(run: Run, batches: list[Batch]) -> list[BaseException]:
    def errors_of(batch: Batch) -> list[BaseException]:
        steps = Chain()
        steps.run(run_batch, str(run.project), run.run_id, batch.name)
        return steps.errors

    with ThreadPoolExecutor(len(batches)) as pool:
        futures = [pool.submit(contextvars.copy_context().run, errors_of, batch) for batch in batches]
    return [error for future in futures for error in future.result()]
