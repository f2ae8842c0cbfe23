"""The entrypoints and the steps that deployments/prefect.yaml names."""

import os
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient

from rungway.flows.drift import drift
from rungway.flows.label import label
from rungway.flows.ladder import ladder, train_rung
from rungway.flows.series import sweep
from rungway.flows.single_job import smoke
from rungway.flows.upkeep import reap, reconcile
from rungway.server.edits import Editor
from rungway.server.entries import DeploymentEntry, describe_default_caps, read_entries
from rungway.server.pauses import Pauses
from rungway.server.supervisor import refuse_another_projects_server
from rungway.settings.loading import load_config
from rungway.settings.project import find_project

__all__ = [
    "drift",
    "keep_edits",
    "label",
    "ladder",
    "locate_project",
    "reap",
    "reconcile",
    "smoke",
    "sweep",
    "train_rung",
]


def locate_project() -> dict[str, str]:
    """Gives the absolute path of RUNGWAY_PROJECT, or of the project that `deploy` is run in."""
    project = find_project(os.environ.get("RUNGWAY_PROJECT"))
    refuse_another_projects_server(str(project))
    # Only the deployments that follow gain by this, since the current one's form is already made.
    describe_default_caps(load_config(project).budget)
    return {"path": str(project)}


def keep_edits(project: str, deployment: str) -> dict[str, Any]:
    """Applies a deployment's schedules, and gives what was set in the UI, for `deploy` to write back."""
    entry = read_entries()[deployment]
    with get_client(sync_client=True) as client:
        editor = Editor(client, load_config(find_project(project)), project)
        pauses = Pauses(client, project)
        stored = entry.stored(client)
        parameters = entry.default_parameters() | editor.parameters(entry, stored)
        _apply_schedules(client, editor, entry)
        if pauses.stays_paused(entry, stored):
            editor.notes.append(f"{entry.label}: it stays paused.")
        elif stored:
            pauses.lift(stored)
    for note in editor.notes:
        print(f"Note: {note}", flush=True)
    about = {"tags": stored.tags if stored else [], "description": stored.description if stored else None}
    # The outputs are nested, since Prefect lays those of a step over those of the steps before it.
    return {"kept": parameters, "about": about}


def _apply_schedules(client: SyncPrefectClient, editor: Editor, entry: DeploymentEntry) -> None:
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
