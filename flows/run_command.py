"""The `run-command` flow, behind `rungway exec`."""

from flows.chain import RETRIES, job_flow, retrying_only_what_may_pass
from flows.setup import set_up
from flows.steps import run_steps
from rungway_core.errors import ConfigError
from rungway_core.work.command import CommandWork


@job_flow("run-command", "command {run_id}", RETRIES)
def run_command(project: str, run_id: str) -> None:
    """Run the command that `rungway exec` stored. It is no parameter, since parameters are served in clear."""
    with retrying_only_what_may_pass():
        setup = set_up(run_id, project)
        if setup.record is None or setup.record.command is None:
            raise ConfigError(f"Run {run_id} holds no command.")
        run_steps(setup, CommandWork(setup.folder, setup.record.command, setup.config))
