"""The entrypoints that Prefect deployments name."""

import os

from flows.ladder import ladder
from flows.project import find_project
from flows.train_rung import train_rung

__all__ = ["ladder", "locate_project", "train_rung"]


def locate_project() -> dict[str, str]:
    """A build step of prefect.yaml: the absolute path of RUNGWAY_PROJECT, or of the project that `deploy` is run in."""
    return {"path": str(find_project(os.environ.get("RUNGWAY_PROJECT")).root)}
