"""The `sweep` and `map` flows, which deal their units out to `run-batch` subflows."""

import contextvars
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from prefect import State
from prefect.states import Completed
from pydantic import Field

from rungway.errors import ConfigError, JobError
from rungway.files import write_text
from rungway.flows import parameters
from rungway.flows.chain import RETRIES, Chain, retrying_only_what_may_pass
from rungway.flows.current_run import note_of, this_flow_run, this_run
from rungway.flows.inheritance import keep_earlier_cap
from rungway.flows.job_flow import job_flow
from rungway.flows.ladder import clear_full_fine_tune
from rungway.flows.steps import run_steps
from rungway.jobs.events import RoundStarted
from rungway.jobs.failures import exit_code
from rungway.jobs.run import Run
from rungway.jobs.series.batch import BatchTarget, Rounds
from rungway.jobs.series.series import SERIES_FILES, SeriesWork
from rungway.jobs.series.store import Batch
from rungway.jobs.series.units import parse_values, settings_in
from rungway.ladder.kinds import work_as
from rungway.leasing.signals import holding_signals
from rungway.settings.experiment import RungName
from rungway.settings.form_words import for_the_form
from rungway.settings.loading import Layer
from rungway.settings.schema import MOST_MACHINES
from rungway.tasks.attempt import flow_controller
from rungway.tasks.copy import copy_results
from rungway.tasks.report import report


@job_flow("sweep")
def sweep(
    values: Annotated[str, Field(description="As in learning_rate=1e-4,3e-4 lora_r=4,8.")] = "",
    rung: Annotated[RungName | None, Field(description="The rung whose recipe is varied.")] = None,
    samples: Annotated[int | None, Field(ge=1, description="Draw this many trials, in place of the grid.")] = None,
    max_parallel: Annotated[int | None, Field(ge=1, le=MOST_MACHINES, description="Machines at once.")] = None,
    data: parameters.Data = "",
    cap_usd: parameters.Cap = None,
    provider: parameters.Provider = "",
    model: parameters.Model = "",
    config: parameters.Config = "",
    project: parameters.Project = "",
    run_id: parameters.RunId = "",
    gpus: parameters.Gpus = None,
    name: parameters.Name = "",
    fresh: Annotated[bool, Field(description="Train every trial, and take nothing from earlier sweeps.")] = False,
) -> State[Any]:
    """Try recipe settings under one cap, and rank them on validation. What is left empty comes from rungway.yaml."""
    space = {"values": parse_values(settings_in(values)), "rung": rung, "samples": samples}
    space = {key: value for key, value in (space | {"max_parallel": max_parallel}).items() if value is not None}
    flags = {"data": data, "model": model, "provider": provider, "gpus": gpus, "cap": cap_usd, "sweep": space}
    if fresh and run_id:
        raise ConfigError("`fresh` starts a new run, and `run_id` goes on with an earlier one. Leave one of them out.")

    def admit(run: Run, given: Layer) -> None:
        if run.exists:
            work_as(SeriesWork, run).admit(given)
        else:
            SeriesWork.draft_recipe_sweep(run, fresh=fresh)
            if run.exists:
                keep_earlier_cap(this_flow_run(), run)

    run = this_run(project, config, name, admit, **flags)
    write_text(note_of(run.books, this_flow_run()), run.run_id)  # the draft may have gone on with an earlier run
    run.save()
    clear_full_fine_tune(*(work := work_as(SeriesWork, run)).demands())
    return _run_series(work)


@job_flow("map")
def map_items(project: str, run_id: str) -> State[Any]:
    """Run the command that `rungway map` stored, over its items."""
    return _run_series(work_as(SeriesWork, this_run(project)))


@job_flow("run-batch", retries=RETRIES, label="{batch}")
def run_batch(project: str, run_id: str, batch: str) -> None:
    """Take one machine's share of a sweep or a map through the steps."""
    with retrying_only_what_may_pass():
        store = work_as(SeriesWork, this_run(project)).store
        run_steps(BatchTarget(store, store.batch(batch)))


def _run_series(work: SeriesWork) -> State[Any]:
    run, store, steps, controller = work.run, work.store, Chain(), flow_controller(work.run.project, work.run.run_id)
    with run.locked("dealer"), holding_signals() as cancelled:
        rounds, fresh_units = Rounds(store, controller), True
        while not cancelled() and (batches := rounds.deal(fresh_units)):
            before = len(store.finished())
            controller.notify(RoundStarted(done=before, total=len(store.units()), run_usd=run.spent()))
            errors = _side_by_side(run, batches)
            steps.errors = errors if fresh_units else steps.errors + errors
            if any(exit_code(error) in (2, 5) for error in errors):
                break
            # What one machine could not be had for, another may do; but only while something is getting done.
            fresh_units = len(store.finished()) > before or (fresh_units and not errors)
        report.fn(work)
    if message := work.shortfall():
        steps.errors.append(JobError(message))
    if run.config.copy_to:
        steps.run(copy_results, run, SERIES_FILES, run.config.copy_to)
    steps.finish()
    return Completed(message=for_the_form("\n".join(work.whereabouts(work.results()))))


def _side_by_side(run: Run, batches: list[Batch]) -> list[BaseException]:
    def run_one(batch: Batch) -> list[BaseException]:
        own = Chain()
        own.run(run_batch, str(run.project), run.run_id, batch.name)
        return own.errors

    with ThreadPoolExecutor(len(batches)) as pool:
        running = [pool.submit(contextvars.copy_context().run, run_one, batch) for batch in batches]
    return [error for each in running for error in each.result()]
