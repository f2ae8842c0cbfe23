"""The `smoke` flow."""

from typing import Annotated, Literal

from pydantic import Field

from flows import parameters
from flows.chain import RETRIES, job_flow, retrying_only_what_may_pass, set_up_flow, this_run_id
from flows.steps import run_steps
from rungway_core.config.loading import smoke_cap
from rungway_core.config.settings import Smoke
from rungway_core.work.smoke import TARGET, SmokeWork, create_smoke_run, draft_smoke, smoke_result, smoke_table
from tasks.artifacts import board
from tasks.publishing import publish


@job_flow("smoke", lambda: f"smoke {this_run_id()}", RETRIES)
def smoke(
    rung: Annotated[Literal["lora", "full-ft"], Field(description="The rung whose steps are timed.")] = "lora",
    steps: Annotated[int, Field(ge=1, le=10_000, description="How many steps to take.")] = 50,
    data: parameters.Data = "",
    cap_usd: parameters.Cap = None,
    provider: parameters.Provider = "",
    model: parameters.Model = "",
    batch: Annotated[int, Field(ge=1, description="For a causal language model: rows in a step.")] = 4,
    sequence_length: Annotated[int, Field(ge=2, description="For a causal language model: tokens in a row.")] = 512,
    config: parameters.Config = "",
    project: parameters.Project = "",
    run_id: parameters.RunId = "",
) -> None:
    """Time a few real steps of the recipe, or of a causal language model, for at most $5 unless told otherwise."""
    with retrying_only_what_may_pass():
        setup = set_up_flow(project, config, data=data, model=model, provider=provider, **smoke_cap(cap_usd))
        if (record := setup.record) is None:
            asked = Smoke(rung=rung, steps=steps, batch=batch, sequence_length=sequence_length)
            record = create_smoke_run(setup.folder, *draft_smoke(setup.config.experiment, asked), setup.overrides)
        run_steps(setup, SmokeWork(setup.folder, record, setup.config, setup.config.recipe.learning_rate))
        if measured := smoke_result(setup.folder):
            publish({"event": "results", "run_id": record.run_id, "target": TARGET, "rows": smoke_table(measured)})
            board.flush()
