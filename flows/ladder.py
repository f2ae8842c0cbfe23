"""The `ladder` flow."""

from prefect import flow

from flows.chain import Chain, this_run_id
from flows.hooks import reap_after
from flows.setup import remember_overrides, set_up
from flows.train_rung import train_rung
from tasks.preflight import create_run
from tasks.report import report
from tasks.settings import Rung


@flow(
    name="ladder",
    flow_run_name=this_run_id,
    retries=0,
    persist_result=False,
    on_crashed=[reap_after],
    on_cancellation=[reap_after],
)
def ladder(
    project: str | None = None,
    config: str | None = None,
    rungs: list[Rung] | None = None,
    data: str | None = None,
    test: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    model: str | None = None,
    seeds: list[int] | None = None,
    provider: str | None = None,
    cap_usd: float | None = None,
    run_id: str | None = None,
) -> None:
    """Train the rungs, cheapest first, and say which is worth its price. What is left empty comes from rungway.yaml.

    Args:
        project: The project's folder. Other paths are relative to it.
        config: A file of settings to lay over rungway.yaml. It cannot change the project's thresholds.
        rungs: The rungs to train.
        data: A labelled file, or hf://OWNER/NAME.
        test: A test file. Without one, test rows are split off.
        text_column: The column that holds the text.
        label_column: The column that holds the label.
        model: An encoder on the Hugging Face Hub, or a folder.
        seeds: Each seed trains one more cell for each fold.
        provider: Use only this provider.
        cap_usd: The most that all the rungs together may spend.
        run_id: An earlier run to resume, with the data and recipe that it was started with.
    """
    setup = set_up(
        this_run_id(),
        project,
        config,
        rungs=rungs,
        data=data,
        test=test,
        text_column=text_column,
        label_column=label_column,
        model=model,
        seeds=seeds,
        provider=provider,
        cap_usd=cap_usd,
    )
    steps, failed = Chain(), None
    if setup.record is None:
        steps.run(create_run, setup.folder, setup.config.experiment, setup.overrides)
        steps.finish()
    remember_overrides(setup)
    for rung in setup.config.rungs:
        # A rung that fails stops the climb: a dearer one would meet the same cap, data or hardware.
        if not steps.run(train_rung, rung, project=str(setup.project.root), run_id=setup.folder.run_id):
            failed = rung
            break
    steps.run(report, setup.folder, setup.config.budget, failed)
    steps.finish()
