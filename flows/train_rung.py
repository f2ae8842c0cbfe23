"""The `train-rung` flow."""

from typing import Annotated, Any

from prefect import State
from prefect.states import Completed
from pydantic import Field

from flows import parameters
from flows.chain import RETRIES, job_flow, retrying_only_what_may_pass, set_up_flow, this_flow_run, this_run_id
from flows.full_ft import clear_full_ft
from flows.scheduling import taking_turn
from flows.steps import run_steps
from rungway_core.config.settings import Rung
from rungway_core.work.ladder import RungWork


@job_flow("train-rung", lambda: f"{this_flow_run().parameters['rung']} {this_run_id()}", RETRIES)
def train_rung(
    rung: Annotated[Rung, Field(description="The rung to train.")],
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
) -> State[Any] | None:
    """Train one rung, book its cost and pass the budget gate. What is left empty comes from rungway.yaml."""
    with retrying_only_what_may_pass():
        columns = {"text_column": text_column, "label_column": label_column}
        flags = {"data": data, "test": test, "model": model, "seeds": seeds, "provider": provider, "cap_usd": cap_usd}
        setup = set_up_flow(project, config, rungs=[rung], **columns, **flags)
        with taking_turn(setup, schedule) as reason_to_skip:
            if reason_to_skip:
                return Completed(name="Skipped", message=reason_to_skip)
            work = RungWork(setup.folder, rung, setup.config.experiment, setup.config, setup.overrides)
            if rung == "full-ft":
                clear_full_ft(setup, work.prepare)
            run_steps(setup, work)
    return None
