"""The `sweep` and `map` flows, which deal their units out to `run-batch` subflows."""

import contextvars
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Annotated

from filelock import Timeout
from pydantic import Field

from flows import parameters
from flows.chain import RETRIES, Chain, job_flow, retrying_only_what_may_pass, set_up_flow, this_flow_run, this_run_id
from flows.full_ft import clear_full_ft
from flows.hooks import desk_in_flow
from flows.setup import Setup, note_run, set_up
from flows.steps import run_steps
from leasing.signals import holding_signals
from ledger.books import Books
from providers.protocol import Offer
from rungway_core.config.settings import MOST_MACHINES, Rung
from rungway_core.errors import ConfigError, JobError, exit_code
from rungway_core.planning.offers import survey
from rungway_core.runs.run import RunRecord, busy, spent_by
from rungway_core.work.series.batch import BatchWork, WholeSeries
from rungway_core.work.series.rounds import Dealer
from rungway_core.work.series.series import dealer_lock, draft_recipe_sweep
from rungway_core.work.series.store import Batch, Store
from rungway_core.work.series.summary import SERIES_FILES, series_table, shortfall, summarise_series
from rungway_core.work.series.units import parse_values
from tasks.artifacts import board
from tasks.copy import copy_results
from tasks.publishing import publish


@job_flow("sweep", lambda: f"sweep {this_run_id()}", retries=0)
def sweep(
    values: Annotated[str, Field(description="As in learning_rate=1e-4,3e-4 lora_r=4,8.")] = "",
    rung: Annotated[Rung | None, Field(description="The rung whose recipe is varied.")] = None,
    samples: Annotated[int | None, Field(ge=1, description="Draw this many trials, in place of the grid.")] = None,
    max_parallel: Annotated[int | None, Field(ge=1, le=MOST_MACHINES, description="Machines at once.")] = None,
    data: parameters.Data = "",
    cap_usd: parameters.Cap = None,
    provider: parameters.Provider = "",
    model: parameters.Model = "",
    config: parameters.Config = "",
    project: parameters.Project = "",
    run_id: parameters.RunId = "",
) -> None:
    """Try recipe settings under one cap, and rank them on validation. What is left empty comes from rungway.yaml."""
    asked = {
        "values": parse_values(values.split()) or None,
        "rung": rung,
        "samples": samples,
        "max_parallel": max_parallel,
    }
    flags = {"data": data, "model": model, "provider": provider, "cap_usd": cap_usd, "sweep": asked}
    setup = set_up_flow(project, config, **flags)
    if setup.record is None:
        draft = draft_recipe_sweep(setup.config.experiment, setup.config.sweep)
        folder = draft.earlier_run(setup.project.root) or setup.folder
        note_run(this_flow_run().id, folder)
        draft.store(folder, setup.overrides)
        setup = set_up(folder.run_id, project)
    if (training := _record_of(setup).training) and training.experiment.rungs == ["full-ft"]:
        clear_full_ft(setup)
    _run_series(setup)


@job_flow("map", "map {run_id}", retries=0)
def map_items(project: str, run_id: str) -> None:
    """Run the command that `rungway map` stored, over its items."""
    _run_series(set_up(run_id, project))


@job_flow("run-batch", "{batch} {run_id}", RETRIES)
def run_batch(project: str, run_id: str, batch: str) -> None:
    """Take one machine's share of a sweep or a map through the eight steps."""
    with retrying_only_what_may_pass():
        setup = set_up(run_id, project)
        store = Store(setup.folder)
        run_steps(setup, BatchWork(store, _record_of(setup), store.batch(batch), setup.config))


def _run_series(setup: Setup) -> None:
    folder, record, steps = setup.folder, _record_of(setup), Chain()
    lock = Books(folder.project).lock(dealer_lock(folder))
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise busy(folder) from None
    try:
        with holding_signals() as cancelled:
            store = Store(folder)
            dealer, fresh_units = Dealer(store, record, setup.config, cache(lambda: _offers(setup, store))), True
            while not cancelled() and (batches := dealer.deal(fresh_units)):
                before = dealer.finished()
                errors = _run_round(setup, dealer, batches)
                steps.errors = errors if fresh_units else steps.errors + errors
                if any(exit_code(error) in (2, 5) for error in errors):
                    break
                # What one machine could not be had for, another may do; but only while something is getting done.
                fresh_units = dealer.finished() > before or (fresh_units and not errors)
            summary = summarise_series(folder, record)
    finally:
        lock.release()
    publish({"event": "results", "run_id": folder.run_id, "rows": series_table(summary)})
    if message := shortfall(summary):
        steps.errors.append(JobError(message))
    if setup.config.copy_to:
        steps.run(copy_results, folder, SERIES_FILES, setup.config.copy_to)
    board.flush()
    steps.finish()


def _run_round(setup: Setup, dealer: Dealer, batches: list[Batch]) -> list[BaseException]:
    folder, counts = setup.folder, {"done": dealer.finished(), "total": len(dealer.units)}
    publish({"event": "round", "run_id": folder.run_id, "run_usd": spent_by(folder), **counts})

    def run_one(batch: Batch) -> list[BaseException]:
        own = Chain()
        own.run(run_batch, str(folder.project), folder.run_id, batch.name)
        return own.errors

    with ThreadPoolExecutor(len(batches)) as pool:
        running = [pool.submit(contextvars.copy_context().run, run_one, batch) for batch in batches]
    return [error for each in running for error in each.result()]


def _offers(setup: Setup, store: Store) -> list[Offer]:
    work = WholeSeries.left_to_do(store, _record_of(setup), setup.config)
    desk = desk_in_flow(str(setup.project.root), setup.folder.run_id)
    return [offer for _, offer in survey(desk, setup.compute_for(work), work.image, setup.config.batch_table).offers]


def _record_of(setup: Setup) -> RunRecord:
    if setup.record is None or setup.record.series is None:
        raise ConfigError(f"Run {setup.folder.run_id} is neither a sweep nor a map.")
    return setup.record
