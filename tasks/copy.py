"""Copies results to `copy_to`. It comes after teardown, so that no machine waits for it."""

from rungway.events import Info
from rungway.jobs.copies import copy_files
from rungway.jobs.run import Run
from rungway.tasks.attempt import step
from rungway.tasks.publishing import publish


@step("copy")
def copy_results(run: Run, names: list[str], destination: str) -> None:
    present = [name for name in names if (run.path / name).exists()]
    if present:
        where = copy_files(run, present, destination)
        publish(Info(message=f"Copied {', '.join(present)} to {where}."), run.run_id)
