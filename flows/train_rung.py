"""The `train-rung` flow."""

from prefect import flow

from flows.chain import retrying_only_what_may_pass, this_run_id
from flows.hooks import reap_after
from flows.setup import set_up
from flows.steps import run_steps
from tasks.rung_work import RungWork
from tasks.settings import Rung


@flow(
    name="train-rung",
    flow_run_name="{rung}",
    retries=3,
    retry_delay_seconds=10,
    persist_result=False,
    on_crashed=[reap_after],
    on_cancellation=[reap_after],
)
def train_rung(
    rung: Rung,
    project: str | None = None,
    config: str | None = None,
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
    """Train one rung, book its cost and pass the budget gate. What is left empty comes from rungway.yaml.

    Args:
        rung: The rung to train.
        project: The project's folder. Other paths are relative to it.
        config: A file of settings to lay over rungway.yaml. It cannot change the project's thresholds.
        data: A labelled file, or hf://OWNER/NAME.
        test: A test file. Without one, test rows are split off.
        text_column: The column that holds the text.
        label_column: The column that holds the label.
        model: An encoder on the Hugging Face Hub, or a folder.
        seeds: Each seed trains one more cell for each fold.
        provider: Use only this provider.
        cap_usd: The most that this run may spend.
        run_id: An earlier run to resume, with the data and recipe that it was started with.
    """
    with retrying_only_what_may_pass():
        setup = set_up(
            this_run_id(),
            project,
            config,
            rungs=[rung],
            data=data,
            test=test,
            text_column=text_column,
            label_column=label_column,
            model=model,
            seeds=seeds,
            provider=provider,
            cap_usd=cap_usd,
        )
        run_steps(setup, RungWork(setup.folder, rung, setup.config.experiment, setup.config, setup.overrides))
