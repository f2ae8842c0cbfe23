"""The `ladder` flow, and `train-rung`, which it runs for each rung."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from prefect import State, pause_flow_run, runtime
from prefect.exceptions import FlowPauseTimeout
from prefect.states import Completed
from pydantic import Field

from rungway.data.settings import DataSettings
from rungway.errors import JobError
from rungway.flows import parameters
from rungway.flows.chain import RETRIES, Chain, retrying_only_what_may_pass, will_be_retried
from rungway.flows.current_run import this_run
from rungway.flows.job_flow import ignore_further_signals, is_outermost, job_flow, note_outcome
from rungway.flows.scheduling import taking_turn
from rungway.flows.single_job import smoke
from rungway.flows.steps import run_steps
from rungway.jobs.demand import Demand
from rungway.jobs.events import ApprovalNeeded
from rungway.jobs.failures import worst
from rungway.jobs.plan import Plan
from rungway.jobs.run import REPORT_FILE, RESULT_FILE, Run
from rungway.ladder.kinds import work_as
from rungway.ladder.recommendation import reason_to_stop
from rungway.ladder.smoke import SmokeWork
from rungway.ladder.work import LadderWork, RungTarget
from rungway.ledger.money import usd
from rungway.settings.experiment import RungName
from rungway.settings.form_words import for_the_form
from rungway.settings.loading import Layer
from rungway.tasks.attempt import flow_controller
from rungway.tasks.copy import copy_results
from rungway.tasks.publishing import publish
from rungway.tasks.report import report
from rungway.tasks.ship import ship
from rungway.tasks.states import SIGNALLED
from rungway.trainer.runtime.model_spec import SHIP

APPROVAL_LIMIT_S = 24 * 3600


@job_flow("ladder")
def ladder(
    data: parameters.Data = "",
    rungs: Annotated[
        str | list[RungName], Field(description="The rungs to train, or to add to run_id, as in A,B.")
    ] = "",
    cap_usd: parameters.Cap = None,
    provider: parameters.Provider = "",
    model: parameters.Model = "",
    seeds: parameters.Seeds = "",
    test: parameters.Test = "",
    text_column: parameters.TextColumn = "",
    label_column: parameters.LabelColumn = "",
    config: parameters.Config = "",
    project: parameters.Project = "",
    run_id: parameters.RunId = "",
    schedule: parameters.Schedule = "",
    gpus: parameters.Gpus = None,
    validation: parameters.Validation = "",
    split_column: parameters.SplitColumn = "",
    pair_column: parameters.PairColumn = "",
    multi_label: parameters.MultiLabel = False,
    no_header: parameters.NoHeader = False,
    extends: parameters.Extends = "",
    max_latency_ms: parameters.MaxLatency = None,
    unknown_label: parameters.UnknownLabel = "",
    min_precision: parameters.MinPrecision = None,
    max_fpr: parameters.MaxFpr = None,
    positive: parameters.PositiveLabel = "",
    max_abstain: parameters.MaxAbstain = None,
    name: parameters.Name = "",
) -> State[Any] | None:
    """Train the rungs, cheapest first, and hand over the best model. What is left empty comes from rungway.yaml."""
    rows = _data_flags(locals())
    spending = {"provider": provider, "gpus": gpus, "cap": cap_usd}
    rule = {"min_precision": min_precision, "max_fpr": max_fpr, "positive": positive, "max_abstain": max_abstain}
    shipping = {"max_latency_ms": max_latency_ms, **rule}
    run = this_run(
        project, config, name, _admit, rungs=rungs or None, model=model, seeds=seeds, **shipping, **spending, **rows
    )
    with taking_turn(run, schedule) as skipped:
        return skipped or _hand_over(_ladder_of(run), _climb)


@job_flow("train-rung", retries=RETRIES, label="{rung}")
def train_rung(
    rung: Annotated[RungName, Field(description="The rung to train.")],
    data: parameters.Data = "",
    cap_usd: parameters.Cap = None,
    provider: parameters.Provider = "",
    model: parameters.Model = "",
    seeds: parameters.Seeds = "",
    test: parameters.Test = "",
    text_column: parameters.TextColumn = "",
    label_column: parameters.LabelColumn = "",
    config: parameters.Config = "",
    project: parameters.Project = "",
    run_id: parameters.RunId = "",
    schedule: parameters.Schedule = "",
    gpus: parameters.Gpus = None,
    validation: parameters.Validation = "",
    split_column: parameters.SplitColumn = "",
    pair_column: parameters.PairColumn = "",
    multi_label: parameters.MultiLabel = False,
    no_header: parameters.NoHeader = False,
    extends: parameters.Extends = "",
    unknown_label: parameters.UnknownLabel = "",
    name: parameters.Name = "",
) -> State[Any] | None:
    """Train one rung, book its cost and pass the budget gate. What is left empty comes from rungway.yaml."""
    with retrying_only_what_may_pass():
        rows = _data_flags(locals())
        spending = {"provider": provider, "gpus": gpus, "cap": cap_usd}
        rungs = [rung] if is_outermost() else None  # a ladder has handed its run over as it is
        run = this_run(project, config, name, _admit, rungs=rungs, model=model, seeds=seeds, **spending, **rows)
        with taking_turn(run, schedule) as skipped:
            if skipped:
                return skipped
            work, target = _ladder_of(run), RungTarget(run, rung)
            if not is_outermost():
                clear_full_fine_tune(target)
                run_steps(target)
                return None
            # Shipping takes minutes, which a schedule would pay each time. An earlier run's model must not go stale.
            return _hand_over(work, partial(_train_alone, target), ships=bool(run_id))


def _data_flags(arguments: dict[str, Any]) -> dict[str, Any]:
    """A box that is not ticked is left to rungway.yaml, as an empty field is."""
    return {name: value for name, value in arguments.items() if value and name in ("data", *DataSettings.model_fields)}


def _admit(run: Run, flags: Layer) -> None:
    if not run.exists:
        return
    work = work_as(LadderWork, run)
    work.admit(flags)
    if work.is_extended:
        Plan(flow_controller(run.project, run.run_id), work.demands()).require_room()


def _ladder_of(run: Run) -> LadderWork:
    if not run.exists:
        LadderWork.draft(run).run.save()
    return work_as(LadderWork, run)


def _climb(work: LadderWork, steps: Chain) -> None:
    run = work.run
    rungs, asked_for = run.training.experiment.rungs, run.training.climbs_to
    for index, rung in enumerate(rungs):
        work.cancelled_rung = rung  # unless it gets to its end
        succeeded, work.cancelled_rung = steps.run(train_rung, rung, project=str(run.project), run_id=run.run_id), None
        # A rung that fails stops the climb: a dearer one would meet the same cap, data or hardware.
        if not succeeded:
            work.failed_rung = rung
            break
        if asked_for not in rungs[index + 1 :] and (reason := reason_to_stop(run, rung)):
            work.reason_to_stop = reason
            break


def _train_alone(target: RungTarget, work: LadderWork, steps: Chain) -> None:
    work.cancelled_rung = target.name  # unless it gets to its end
    try:
        clear_full_fine_tune(target)
        run_steps(target, steps)
    except Exception as error:
        if will_be_retried(error):
            raise
        work.failed_rung, steps.errors = target.name, [error]
    work.cancelled_rung = None


def _hand_over(work: LadderWork, train: Callable[[LadderWork, Chain], None], *, ships: bool = True) -> State[Any]:
    """After a signal there is no time to ship or to copy, since Prefect kills a cancelled flow within 30 seconds."""
    run, steps = work.run, Chain()
    try:
        train(work, steps)
        if ships:
            steps.run(ship, work)
        note_outcome(worst(steps.errors) if steps.errors else None)
        steps.run(report, work)
    except SIGNALLED as stop:
        ignore_further_signals()
        note_outcome(stop)
        if run.exists:
            steps.run(report, work)
        raise
    if run.config.copy_to:
        steps.run(copy_results, run, [SHIP, RESULT_FILE, REPORT_FILE], run.config.copy_to)
    steps.finish()
    return Completed(message=for_the_form("\n".join(work.whereabouts(work.results()))))


def clear_full_fine_tune(demand: Demand) -> None:
    """Waits for what `before_full_ft` asks for, before the first machine is rented for such a rung or its sweep."""
    run, rung, budget = demand.run, demand.rung, demand.run.config.budget
    if not (rung and rung.tunes_encoder) or any(lease.target.startswith(demand.name) for lease in run.leases()):
        return
    if run.config.before_full_ft == "smoke" and not SmokeWork(run).has_passed():
        steps = Chain()
        steps.run(smoke, project=str(run.project), run_id=run.run_id)
        steps.finish()
    elif run.config.before_full_ft == "approval" and runtime.deployment.id:  # the command line has already asked
        cap = min(budget.run_cap, budget.rung_caps_usd.get(demand.name, budget.run_cap))
        message = f"{rung.name} may spend up to {usd(cap)}. Resume this run to approve that, or cancel it."
        publish(ApprovalNeeded(message=message), run.run_id, rung.name)
        try:
            pause_flow_run(timeout=APPROVAL_LIMIT_S, poll_interval=2, key="approval")
        except FlowPauseTimeout:
            raise JobError(f"Nobody approved {rung.name} within 24 hours, so nothing was rented for it.") from None
