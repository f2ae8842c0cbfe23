"""The entrypoints and the steps that deployments/prefect.yaml names."""

import os
from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound

from rungway.errors import ConfigError
from rungway.flows.ladder import ladder, train_rung
from rungway.flows.series import sweep
from rungway.flows.single_job import smoke
from rungway.flows.upkeep import reap, reconcile
from rungway.server.edits import Editor
from rungway.server.entries import Entry, describe_default_caps, read_entries
from rungway.server.pauses import Pauses
from rungway.settings.loading import load_config
from rungway.settings.project import find_project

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
    """Applies a deployment's schedules, and gives what was set in the UI, for `deploy` to write back."""
    entry = read_entries()[deployment]
    with get_client(sync_client=True) as client:
        editor, pauses = Editor(client, load_config(find_project(project)), project), Pauses(client, project)
        stored = entry.stored(client)
        parameters = entry.default_parameters() | editor.parameters(entry, stored)
        _apply_schedules(client, editor, entry)
        if pauses.stays_paused(entry, stored):
            editor.notes.append(f"{entry.label}: it stays paused.")
        elif stored:
            pauses.lift(stored)
    _say(editor.notes)
    about = {"tags": stored.tags if stored else [], "description": stored.description if stored else None}
    return {"kept": parameters, "about": about}  # nested, since Prefect lays a step's outputs over those before it


def apply_schedules(project: str) -> dict[str, str]:
    """Applies the schedules of rungway.yaml to all the deployments, and leaves those that were made in the UI."""
    with get_client(sync_client=True) as client:
        editor = Editor(client, load_config(find_project(project)), project)
        for entry in read_entries().values():
            if entry.takes_schedules:
                _apply_schedules(client, editor, entry)
    _say(editor.notes)
    return {}


def _apply_schedules(client: SyncPrefectClient, editor: Editor, entry: Entry) -> None:
    """prefect.yaml cannot take a list from a step.

    So a deployment that is not there yet is created bare, and keeps its schedules when `deploy` fills it in.
    """
    stored = entry.stored(client)
    if not stored and (entry.rhythm or editor.wanted_schedules(entry)):
        flow_id = client.create_flow_from_name(entry.flow.name)
        stored = client.read_deployment(
            client.create_deployment(flow_id, entry.name, parameters=editor.parameters(entry, None))
        )
    if stored and entry.rhythm:
        editor.upkeep(entry, entry.rhythm, stored)
    elif stored and entry.takes_schedules:
        editor.schedules(entry, stored)


def _say(notes: list[str]) -> None:
    for note in notes:
        print(f"Note: {note}", flush=True)
