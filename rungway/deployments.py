"""The entrypoints and the steps that deployments/prefect.yaml names."""

import os
from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.exceptions import ObjectNotFound

from flows.ladder import ladder, train_rung
from flows.series import sweep
from flows.single_job import smoke
from flows.upkeep import reap, reconcile
from rungway.prefect_server.edits import Merger, edited_clocks
from rungway.prefect_server.entries import Entry, describe_default_caps, read_entries
from rungway_core.config.loading import load_config
from rungway_core.config.project import find_project
from rungway_core.errors import ConfigError

__all__ = [
    "apply_schedules",
    "keep_edits",
    "ladder",
    "locate_project",
    "reap",
    "reconcile",
    "smoke",
    "sweep",
    "train_rung",
]


def locate_project() -> dict[str, str]:
    """The absolute path of RUNGWAY_PROJECT, or of the project that `deploy` is run in."""
    project = find_project(os.environ.get("RUNGWAY_PROJECT"))
    refuse_another_projects_server(str(project))
    describe_default_caps(load_config(project).budget)  # for the deployments that follow, since this one's form is made
    return {"path": str(project)}


def refuse_another_projects_server(project: str) -> None:
    """The names are the same for every project, and the other's machines would no longer be reaped."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        deployed = client.read_deployment_by_name(f"{reap.name}/default")
        if (other := deployed.parameters.get("project")) != project and not deployed.paused:
            raise ConfigError(
                f"This Prefect server runs the deployments of {other}. Use another server or workspace, or pause "
                "reap/default there to hand them over."
            )


def keep_edits(project: str, deployment: str) -> dict[str, Any]:
    """Applies a deployment's schedules, and gives its parameters with the UI's edits, for `deploy` to write back."""
    entry = read_entries()[deployment]
    with get_client(sync_client=True) as client:
        merger, stored = Merger(client, load_config(find_project(project))), entry.stored(client)
        kept = merger.parameters(entry.label, entry.flow, entry.own_parameters(project), stored)
        _apply_schedules(merger, entry)
    for edit in edited_clocks(stored, entry.clocks) if stored and entry.clocks else ():
        if edit != "paused":
            merger.notes.append(f"{entry.label}: it was {edit} in the UI, and gets the schedule of prefect.yaml again.")
    _say(merger.notes)
    defaults = {name: about.get("default") for name, about in entry.flow.parameters.properties.items()}
    return {"kept": defaults | kept}  # under one key, since Prefect lays a step's outputs over those before it


def apply_schedules(project: str) -> dict[str, str]:
    """Merges the schedules of rungway.yaml into all the deployments, and leaves those that were made in the UI."""
    with get_client(sync_client=True) as client:
        merger = Merger(client, load_config(find_project(project)))
        for entry in read_entries().values():
            _apply_schedules(merger, entry)
    _say(merger.notes)
    return {}


def _apply_schedules(merger: Merger, entry: Entry) -> None:
    """prefect.yaml cannot take a list from a step.

    So a deployment that is not there yet is created bare, and keeps its schedules when `deploy` fills it in.
    """
    client, stored = merger.client, entry.stored(merger.client)
    if not entry.takes_schedules:
        return
    if not stored and any(each.rung == entry.rung and each.active for each in merger.config.schedules):
        stored = client.read_deployment(
            client.create_deployment(client.create_flow_from_name(entry.flow.name), entry.name)
        )
    if stored:
        merger.schedules(entry.label, stored, entry.rung)


def _say(notes: list[str]) -> None:
    for note in notes:
        print(f"Note: {note}", flush=True)
