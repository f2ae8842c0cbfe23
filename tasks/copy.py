"""Copies results to `copy_to`. It comes after teardown, so that no machine waits for it."""

from rungway_core.events import Info
from rungway_core.runs.copies import copy_files
from rungway_core.runs.run import Run
from tasks.attempt import step
from tasks.publishing import publish


@step("copy")
def copy_results(run: Run, names: list[str], destination: str) -> None:
    if names := [name for name in names if (run.path / name).exists()]:
        publish(Info(message=f"Copied {', '.join(names)} to {copy_files(run, names, destination)}."), run.run_id)
