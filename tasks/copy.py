"""Copies results to `copy_to`. It comes after teardown, so that no machine waits for it."""

from leasing.folders import RunFolder
from rungway_core.runs.copies import export
from tasks.publishing import publish, step


@step("copy")
def copy_results(folder: RunFolder, names: list[str], destination: str) -> None:
    if names := [name for name in names if (folder.path / name).exists()]:
        message = f"Copied {', '.join(names)} to {export(folder, names, destination)}."
        publish({"event": "copied", "run_id": folder.run_id, "message": message})
