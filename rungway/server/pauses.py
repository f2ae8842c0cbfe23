"""Tells the deployments that `serve` paused when it stopped from those that the user paused, which stay so."""

from collections.abc import Iterable
from typing import Any

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate, VariableCreate, VariableUpdate
from prefect.client.schemas.responses import DeploymentResponse

from rungway.server.entries import REAP, DeploymentEntry, read_entries

PAUSED = "rungway-paused"


def recall(client: SyncPrefectClient, name: str) -> dict[str, Any]:
    """What we know of a server is kept in its variables, so that it lasts as long as its deployments do."""
    found = client.read_variable_by_name(name)
    return dict(found.value) if found and isinstance(found.value, dict) else {}


def remember(client: SyncPrefectClient, name: str, value: dict[str, Any]) -> None:
    found = client.read_variable_by_name(name)
    if found is None:
        client.create_variable(VariableCreate(name=name, value=value, tags=["rungway"]))
    elif found.value != value:
        client.update_variable(VariableUpdate(name=name, value=value))


class Pauses:
    def __init__(self, client: SyncPrefectClient, project: str) -> None:
        self._client = client
        self._project = project
        known = recall(client, PAUSED).get("deployments")
        self._paused_by_serve: set[str] = set(self._paused_along_with_reap() if known is None else known)
        self._save()

    def stays_paused(self, entry: DeploymentEntry, stored: DeploymentResponse | None) -> bool:
        """`reap` never stays paused, since it ends the machines of crashed runs."""
        if stored is None or not stored.paused or entry.key == REAP:
            return False
        return str(stored.id) not in self._paused_by_serve

    def lift(self, deployment: DeploymentResponse) -> None:
        if deployment.paused:
            self._client.update_deployment(deployment.id, DeploymentUpdate(paused=False))
        self._paused_by_serve.discard(str(deployment.id))
        self._save()

    def pause(self, entries: Iterable[DeploymentEntry]) -> None:
        """Pauses deployments that nothing will run. It notes them first, or a crash would leave them as the user's."""
        running = [
            deployment
            for deployment in self._stored(entries)
            if not deployment.paused and deployment.parameters.get("project") == self._project
        ]
        self._paused_by_serve |= {str(deployment.id) for deployment in running}
        self._save()
        for deployment in running:
            self._client.update_deployment(deployment.id, DeploymentUpdate(paused=True))

    def _paused_along_with_reap(self) -> list[str]:
        """With no record to go by, a paused `reap` shows that a `serve` paused them all."""
        entries = read_entries()
        reap = entries[REAP].stored(self._client)
        if reap is None or not reap.paused:
            return []
        return [str(deployment.id) for deployment in self._stored(entries.values()) if deployment.paused]

    def _stored(self, entries: Iterable[DeploymentEntry]) -> list[DeploymentResponse]:
        return [stored for entry in entries if (stored := entry.stored(self._client))]

    def _save(self) -> None:
        remember(self._client, PAUSED, {"project": self._project, "deployments": sorted(self._paused_by_serve)})
