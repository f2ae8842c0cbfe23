"""The `run-command` flow, behind `rungway exec`."""

from prefect import flow

from flows.chain import retrying_only_what_may_pass
from flows.hooks import reap_after
from flows.setup import set_up
from flows.steps import run_steps
from tasks.command_work import CommandWork
from tasks.errors import ConfigError


@flow(
    name="run-command",
    flow_run_name="{run_id}",
    retries=3,
    retry_delay_seconds=10,
    persist_result=False,
    on_crashed=[reap_after],
    on_cancellation=[reap_after],
)
def run_command(project: str, run_id: str) -> None:
    """Run the command that `rungway exec` stored. It is no parameter, since parameters are served in clear."""
    with retrying_only_what_may_pass():
        setup = set_up(run_id, project)
        if setup.record is None or setup.record.command is None:
            raise ConfigError(f"Run {run_id} holds no command.")
        run_steps(setup, CommandWork(setup.folder, setup.record.command, setup.config))
