"""The `ladder` flow, and `train-rung`, which it runs for each rung."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from prefect import State, pause_flow_run, runtime
from prefect.exceptions import FlowPauseTimeout
from prefect.states import Completed
from pydantic import Field

from rungway.errors import JobError
from rungway.failures import worst
from rungway.flows.chain import RETRIES, Chain, retrying_only_what_may_pass, will_be_retried
from rungway.flows.job_flow import ignore_further_signals, is_outermost, job_flow, note_outcome
from rungway.flows.label import label
from rungway.flows.parameters import FilledForm, with_form
from rungway.flows.scheduling import taking_turn
from rungway.flows.single_job import smoke
from rungway.flows.steps import run_steps
from rungway.jobs.demand import Demand
from rungway.jobs.events import ApprovalNeeded
from rungway.jobs.plan import Plan
from rungway.jobs.run import REPORT_FILE, RESULT_FILE, Run
from rungway.ladder.kinds import work_as, work_of
from rungway.ladder.recommendation import reason_to_stop
from rungway.ladder.record import training_of
from rungway.ladder.smoke import SmokeWork
from rungway.ladder.taught import TaughtLadder, draft_ladder
from rungway.ladder.trainer_job import rung_of
from rungway.ladder.work import LadderWork, RungTarget
from rungway.ledger.money import usd
from rungway.settings.about import Form
from rungway.settings.experiment import RungName
from rungway.settings.loading import Layer
from rungway.tasks.attempt import flow_controller
from rungway.tasks.copy import copy_results
from rungway.tasks.publishing import publish
from rungway.tasks.report import report
from rungway.tasks.ship import ship
from rungway.tasks.states import SIGNALLED
from rungway.trainer.runtime.model_spec import SHIP

APPROVAL_LIMIT_S = 24 * 3600

TRAINING_ORDER = (
    "cap_usd", "provider", "model", "seeds", "test", "text_column", "label_column", "config", "project", "run_id",
    "schedule", "gpus", "validation", "split_column", "pair_column", "multi_label", "no_header", "extends",
)  # fmt: skip
LADDER_ORDER = (
    "data", "rungs", *TRAINING_ORDER, "max_latency_ms", "unknown_label", "min_precision", "max_fpr", "positive",
    "max_abstain", "name", "test_fraction",
)  # fmt: skip
TRAIN_RUNG_ORDER = ("rung", "data", *TRAINING_ORDER, "unknown_label", "name")


@job_flow("ladder")
@with_form(Form.LADDER, LADDER_ORDER)
def ladder(form: FilledForm) -> State[Any] | None:
    """Train the rungs, cheapest first, and hand over the best model. What is left empty comes from rungway.yaml."""
    run = form.open_run(_admit)
    with taking_turn(run, form.schedule) as skipped:
        if skipped:
            return skipped
        return _hand_over(_ladder_of(run), _climb)


@job_flow("train-rung", retries=RETRIES, label="{rung}")
@with_form(Form.TRAIN_RUNG, TRAIN_RUNG_ORDER)
def train_rung(
    form: FilledForm, rung: Annotated[RungName, Field(description="The rung to train.")]
) -> State[Any] | None:
    """Train one rung, book its cost and pass the budget gate. What is left empty comes from rungway.yaml."""
    with retrying_only_what_may_pass():
        # Inside a ladder, the run already has its rungs.
        run = form.open_run(_admit, rungs=[rung] if is_outermost() else None)
        with taking_turn(run, form.schedule) as skipped:
            if skipped:
                return skipped
            work = _ladder_of(run)
            target = RungTarget(run, rung)
            if not is_outermost():
                clear_full_fine_tune(target)
                run_steps(target)
                return None
            # Shipping takes minutes, which a schedule would pay each time. An earlier run's model must not go stale.
            return _hand_over(work, partial(_train_alone, target), ships=bool(form.run_id))


def _admit(run: Run, flags: Layer) -> None:
    if not run.exists:
        return
    if isinstance(taught := work_of(run), TaughtLadder):
        taught.admit(flags)
        return
    work = work_as(LadderWork, run)
    work.admit(flags)
    if work.is_extended:
        Plan(flow_controller(run.project, run.run_id), work.demands()).require_room()


def _ladder_of(run: Run) -> LadderWork:
    if not run.exists:
        draft_ladder(run).run.save()
    if isinstance(taught := work_of(run), TaughtLadder):
        steps = Chain()
        steps.run(label, project=str(run.project), run_id=run.run_id)
        steps.finish()
        return taught.as_ladder()
    return work_as(LadderWork, run)


def _climb(work: LadderWork, steps: Chain) -> None:
    run = work.run
    rungs = training_of(run).experiment.rungs
    asked_for = training_of(run).climbs_to
    for index, rung in enumerate(rungs):
        # The rung counts as cancelled until it has got to its end.
        work.cancelled_rung = rung
        succeeded = steps.run(train_rung, rung, project=str(run.project), run_id=run.run_id)
        work.cancelled_rung = None
        # A rung that fails stops the ladder, since a costlier one would meet the same cap, data or hardware.
        if not succeeded:
            work.failed_rung = rung
            break
        must_go_on = asked_for in rungs[index + 1 :]
        if not must_go_on and (reason := reason_to_stop(run, rung)):
            work.reason_to_stop = reason
            break


def _train_alone(target: RungTarget, work: LadderWork, steps: Chain) -> None:
    # The rung counts as cancelled until it has got to its end.
    work.cancelled_rung = target.name
    try:
        clear_full_fine_tune(target)
        run_steps(target, steps)
    except Exception as error:
        if will_be_retried(error):
            raise
        work.failed_rung = target.name
        steps.errors = [error]
    work.cancelled_rung = None


def _hand_over(work: LadderWork, train: Callable[[LadderWork, Chain], None], *, ships: bool = True) -> State[Any]:
    """After a signal there is no time to ship or to copy, since Prefect kills a cancelled flow within 30 seconds."""
    run = work.run
    steps = Chain()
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
    return Completed(message="\n".join(work.whereabouts(work.results())))


def clear_full_fine_tune(demand: Demand) -> None:
    """Waits for what `before_full_ft` asks for, before the first machine is rented for such a rung or its sweep."""
    run = demand.run
    rung = rung_of(demand)
    if not rung or not rung.tunes_encoder:
        return
    if any(lease.target.startswith(demand.name) for lease in run.leases()):
        return
    if run.config.before_full_ft == "smoke" and not SmokeWork(run).has_passed():
        steps = Chain()
        steps.run(smoke, project=str(run.project), run_id=run.run_id)
        steps.finish()
    # Only a deployment waits for approval, since the command line has already asked.
    elif run.config.before_full_ft == "approval" and runtime.deployment.id:
        _wait_for_approval(demand, rung.name)


def _wait_for_approval(demand: Demand, rung: str) -> None:
    budget = demand.run.config.budget
    cap = min(budget.run_cap, budget.rung_caps_usd.get(demand.name, budget.run_cap))
    message = f"{rung} may spend up to {usd(cap)}. Resume this run to approve that, or cancel it."
    publish(ApprovalNeeded(message=message), demand.run.run_id, rung)
    try:
        pause_flow_run(timeout=APPROVAL_LIMIT_S, poll_interval=2, key="approval")
    except FlowPauseTimeout:
        raise JobError(f"Nobody approved {rung} within 24 hours, so nothing was rented for it.") from None
