"""The `ladder` flow."""

from typing import Annotated, Any

from prefect import State
from prefect.states import Completed
from pydantic import Field

from flows import parameters
from flows.chain import Chain, job_flow, set_up_flow, this_run_id
from flows.scheduling import taking_turn
from flows.setup import Setup
from flows.train_rung import train_rung
from rungway_core.config.settings import Rung
from rungway_core.reports.pages import REPORT_FILE
from rungway_core.runs.run import load_run
from rungway_core.verdict.recommendation import RESULT_FILE, reason_to_stop
from tasks.artifacts import board
from tasks.copy import copy_results
from tasks.preflight import create_run
from tasks.report import report


@job_flow("ladder", lambda: f"ladder {this_run_id()}", retries=0)
def ladder(
    data: parameters.Data = "",
    rungs: Annotated[str | list[Rung], Field(description="As in frozen-probe,lora.")] = "",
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
    """Train the rungs, cheapest first, and say which is worth its price. What is left empty comes from rungway.yaml."""
    columns = {"text_column": text_column, "label_column": label_column}
    flags = {"data": data, "test": test, "model": model, "seeds": seeds, "provider": provider, "cap_usd": cap_usd}
    setup = set_up_flow(project, config, rungs=rungs, **columns, **flags)
    with taking_turn(setup, schedule) as reason_to_skip:
        if reason_to_skip:
            return Completed(name="Skipped", message=reason_to_skip)
        _climb(setup)
    return None


def _climb(setup: Setup) -> None:
    folder, config = setup.folder, setup.config
    steps, failed, reason = Chain(), None, None
    if setup.record is None:
        steps.run(create_run, folder, config.experiment, setup.overrides)
        steps.finish()
    for rung in config.rungs:
        # A rung that fails stops the climb: a dearer one would meet the same cap, data or hardware.
        if not steps.run(train_rung, rung, project=str(folder.project), run_id=folder.run_id):
            failed = rung
            break
        if (training := load_run(folder).training) and (reason := reason_to_stop(folder, training, rung, config)):
            break
    steps.run(report, folder, config.budget, failed, reason)
    if config.copy_to:
        steps.run(copy_results, folder, [RESULT_FILE, REPORT_FILE], config.copy_to)
    board.flush()
    steps.finish()
