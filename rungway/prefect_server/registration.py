"""Registers the deployments of `rungway serve`: `reap` first, and then as many others as the server has room for."""

from collections.abc import Sequence
from pathlib import Path
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.deployments.runner import DeploymentApplyError
from prefect.exceptions import ObjectLimitReached
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from rungway.prefect_server.edits import Merger, edited_parameters, recall, remember
from rungway.prefect_server.entries import Entry, describe_default_caps, read_entries
from rungway.prefect_server.supervisor import Registered
from rungway_core.config.loading import load_config
from rungway_core.errors import ConfigError
from rungway_core.wording import in_turn

REAP = "reap"
PAUSED = "rungway-paused"
"""The variable that lists the deployments that `serve` itself has paused. Any other was paused in the UI."""


class Registration:
    def __init__(self, client: SyncPrefectClient, runner: Runner, project: str) -> None:
        self._client, self._runner, self._project = client, runner, project
        self._config, self._entries = load_config(Path(project)), read_entries()
        self._merger, self._last = Merger(client, self._config), recall(client, PAUSED)
        self._paused_by_us: set[str] = set(self._last.get("deployments", []))
        self._result = Registered(notes=self._merger.notes)

    async def register(self, chosen: Sequence[str] | None) -> Registered:
        """Without a choice it takes them all, those that have a schedule before the others."""
        describe_default_caps(self._config.budget)
        scheduled = {each.name: each.rung or "ladder" for each in self._config.schedules if each.active}
        words = dict.fromkeys([REAP, *([*scheduled.values(), *self._entries] if chosen is None else chosen)])
        spare = [entry for word, entry in self._entries.items() if word not in words]
        for entry in (self._entries[word] for word in words):
            while not await self._add(entry):
                if not self._make_room(spare, entry):
                    if entry.word == REAP:
                        raise ConfigError(
                            "This Prefect server has no room for another deployment, and without reap/default nothing "
                            "would end a machine that a crashed run left. Delete a deployment there, and try again."
                        )
                    self._result.did_not_fit.append(entry.label)
                    break
        self.pause(spare)
        self._explain_gaps(scheduled, spare)
        return self._result

    def pause(self, entries: Sequence[Entry] | None = None) -> None:
        """Nothing would run what their schedules queue. They are noted first, lest they pass for the user's doing."""
        stored = (entry.stored(self._client) for entry in (self._entries.values() if entries is None else entries))
        running = [each.id for each in stored if each and not each.paused and self._is_ours(each.parameters)]
        self._paused_by_us |= set(map(str, running))
        remember(self._client, PAUSED, {"project": self._project, "deployments": sorted(self._paused_by_us)})
        for deployment_id in running:
            self._client.update_deployment(deployment_id, DeploymentUpdate(paused=True))

    async def _add(self, entry: Entry) -> bool:
        """Says whether the server had room."""
        stored = entry.stored(self._client)
        paused = bool(stored and stored.paused and entry.word != REAP and self._was_paused_in_the_ui(stored.id))
        deployment = await entry.flow.ato_deployment(
            entry.name,
            parameters=self._merger.parameters(entry.label, entry.flow, entry.own_parameters(self._project), stored),
            paused=paused,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.entrypoint = entry.entrypoint.replace(":", ".")  # through `rungway`, past the user's own `flows`
        try:
            added = self._client.read_deployment(await self._runner.aadd_deployment(deployment))
        except DeploymentApplyError as error:
            if isinstance(error.__cause__, ObjectLimitReached):
                return False
            raise
        self._paused_by_us.discard(str(added.id))
        self._result.deployments.append(entry.label)
        self._result.notes += [f"{entry.label}: it stays paused, as set in the UI."] * paused
        if entry.takes_schedules:
            self._result.schedules += self._merger.schedules(entry.label, added, entry.rung) * (not paused)
        elif entry.clocks and self._merger.upkeep(entry.label, added, entry.clocks) and not paused:
            self._result.upkeep.append(entry.word)
        return True

    def _was_paused_in_the_ui(self, deployment_id: UUID) -> bool:
        return self._last.get("project") == self._project and str(deployment_id) not in self._paused_by_us

    def _is_ours(self, parameters: dict[str, object]) -> bool:
        return parameters.get("project") == self._project

    def _make_room(self, spare: list[Entry], wanted: Entry) -> bool:
        """Deletes one of our deployments that was not chosen, if nothing that was set in the UI would go with it."""
        for entry in reversed(spare):
            stored = entry.stored(self._client)
            if not stored or not self._is_ours(stored.parameters) or (stored.schedules and not entry.clocks):
                continue
            if not edited_parameters(entry.flow, entry.own_parameters(self._project), stored):
                self._client.delete_deployment(stored.id)
                self._result.notes.append(
                    f"{entry.label} was not chosen, and is deleted to make room for {wanted.label}."
                )
                return True
        return False

    def _explain_gaps(self, scheduled: dict[str, str], spare: list[Entry]) -> None:
        result = self._result
        if result.did_not_fit:
            result.notes.append(
                f"The server's limit on deployments left no room for {in_turn(result.did_not_fit)}. "
                "Choose which to register with --deployments, or with `deployments` in rungway.yaml."
            )
            if idle := [entry.label for entry in spare if entry.stored(self._client)]:
                result.notes.append(f"To make room, delete {in_turn(idle)} in the UI. Any edits there go with that.")
        for name, word in scheduled.items():
            if (label := self._entries[word].label) not in result.deployments:
                result.notes.append(f"Schedule {name} will not run, since {label} is not registered.")
