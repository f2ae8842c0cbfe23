"""The flows that run one job: `run-command`, behind `rungway exec`, and `smoke`."""

from typing import Annotated

from pydantic import Field

from rungway.flows.chain import RETRIES, retrying_only_what_may_pass
from rungway.flows.current_run import this_run
from rungway.flows.job_flow import job_flow
from rungway.flows.parameters import FilledForm, with_form
from rungway.flows.steps import run_steps
from rungway.jobs.command import CommandWork
from rungway.ladder.kinds import work_as
from rungway.ladder.smoke import SmokeWork
from rungway.settings.about import Form
from rungway.settings.experiment import SteppedRungName
from rungway.tasks.report import report
from rungway.trainer.rungs.table import STEPPED

SMOKE_ORDER = (
    "rung", "steps", "data", "cap_usd", "provider", "model", "batch", "sequence_length", "config", "project", "run_id",
    "gpus", "name",
)  # fmt: skip


@job_flow("run-command", retries=RETRIES, label="command")
def run_command(project: str, run_id: str) -> None:
    """Run the command that `rungway exec` stored. It is no parameter, since parameters are served in clear."""
    with retrying_only_what_may_pass():
        run_steps(work_as(CommandWork, this_run(project)))


@job_flow("smoke", retries=RETRIES)
@with_form(Form.SMOKE, SMOKE_ORDER)
def smoke(
    form: FilledForm,
    rung: Annotated[SteppedRungName, Field(description="The rung whose steps are timed.")] = STEPPED[0],
    steps: Annotated[int, Field(ge=1, le=10_000, description="How many steps to take.")] = 50,
    batch: Annotated[int, Field(ge=1, description="For a causal language model: rows in a step.")] = 4,
    sequence_length: Annotated[int, Field(ge=2, description="For a causal language model: tokens in a row.")] = 512,
) -> None:
    """Time a few real steps of the recipe, or of a causal language model, for at most $5 unless told otherwise."""
    with retrying_only_what_may_pass():
        run = form.open_run(**SmokeWork.cap_flags(form.flags.get("cap")))
        if not run.exists:
            SmokeWork.draft(run, rung=rung, steps=steps, batch=batch, sequence_length=sequence_length).run.save()
        work = SmokeWork(run)
        run_steps(work)
        report.fn(work, work.name)
