"""Registers the deployments of `rungway serve`: `reap` first, and then as many others as the server has room for.

Prefect Cloud's free tier is reported to allow five. The refusal is tested against a proxy that answers as Prefect's
client expects, and not against Prefect Cloud itself.
"""

from collections.abc import Sequence
from pathlib import Path

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import DeploymentApplyError
from prefect.exceptions import ObjectLimitReached
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from rungway.errors import ConfigError
from rungway.server.edits import Editor, edited_parameters
from rungway.server.entries import REAP, DeploymentEntry, describe_default_caps, read_entries
from rungway.server.pauses import Pauses
from rungway.server.supervisor import Registered
from rungway.settings.loading import load_config
from rungway.wording import in_turn

SET_IN_THE_UI = {
    "schedules",
    "tags",
    "description",
    "concurrency_limit",
    "concurrency_options",
    "enforce_parameter_schema",
    "job_variables",
}
"""Prefect sends every field of a deployment that is set, even to an empty value, and that replaces the stored one."""


class Registration:
    def __init__(self, client: SyncPrefectClient, runner: Runner, project: str) -> None:
        self._client = client
        self._runner = runner
        self._project = project
        self._config = load_config(Path(project))
        self._entries = read_entries()
        self._editor = Editor(client, self._config, project)
        self._pauses = Pauses(client, project)
        self._result = Registered(notes=self._editor.notes)

    async def register(self, chosen: Sequence[str] | None) -> Registered:
        """Without a choice it takes them all, those that have a schedule before the others."""
        describe_default_caps(self._config.budget)
        active_schedules = [schedule for schedule in self._config.schedules if schedule.active]
        key_of_schedule = {schedule.name: schedule.rung or "ladder" for schedule in active_schedules}
        if chosen is None:
            chosen = [*key_of_schedule.values(), *self._entries]
        keys = list(dict.fromkeys([REAP, *chosen]))
        spare = [entry for key, entry in self._entries.items() if key not in keys]
        for key in keys:
            await self._add_if_it_fits(self._entries[key], spare)
        self._pauses.pause(spare)
        self._explain_gaps(key_of_schedule, spare)
        return self._result

    def pause(self) -> None:
        self._pauses.pause(self._entries.values())

    async def _add_if_it_fits(self, entry: DeploymentEntry, spare: list[DeploymentEntry]) -> None:
        while not await self._add(entry):
            if self._make_room(spare, entry):
                continue
            if entry.key == REAP:
                raise ConfigError(
                    "This Prefect server has no room for another deployment, and without reap/default nothing "
                    "would end a machine that a crashed run left. Delete a deployment there, and try again."
                )
            self._result.did_not_fit.append(entry.label)
            return

    async def _add(self, entry: DeploymentEntry) -> bool:
        """Says whether the server had room."""
        stored = entry.stored(self._client)
        paused = self._pauses.stays_paused(entry, stored)
        deployment = await entry.flow.ato_deployment(
            entry.name,
            parameters=self._editor.parameters(entry, stored),
            paused=paused,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        # Deployments name the public entrypoint, which stays when a flow moves to another module.
        deployment.entrypoint = entry.entrypoint.replace(":", ".")
        deployment.model_fields_set.difference_update(SET_IN_THE_UI)
        try:
            added = self._client.read_deployment(await self._runner.aadd_deployment(deployment))
        except DeploymentApplyError as error:
            if isinstance(error.__cause__, ObjectLimitReached):
                return False
            raise
        self._result.deployments.append(entry.label)
        schedules = self._editor.schedules(entry, added) if entry.takes_schedules else []
        upkeep_is_on = entry.rhythm and self._editor.upkeep(entry, entry.rhythm, added)
        if paused:
            self._result.notes.append(f"{entry.label}: it stays paused.")
            return True
        self._pauses.lift(added)
        self._result.schedules += schedules
        if upkeep_is_on:
            self._result.upkeep.append(entry.key)
        return True

    def _make_room(self, spare: list[DeploymentEntry], wanted: DeploymentEntry) -> bool:
        """Deletes one of our deployments that was not chosen, if nothing that was set in the UI would go with it."""
        for entry in reversed(spare):
            stored = entry.stored(self._client)
            if stored and stored.parameters.get("project") == self._project and self._is_unedited(entry, stored):
                self._client.delete_deployment(stored.id)
                self._result.notes.append(
                    f"{entry.label} was not chosen, and is deleted to make room for {wanted.label}."
                )
                return True
        return False

    def _is_unedited(self, entry: DeploymentEntry, stored: DeploymentResponse) -> bool:
        usual = [entry.rhythm.slug] if entry.rhythm else []
        return not (
            any(schedule.slug not in usual for schedule in stored.schedules)
            or edited_parameters(entry, self._project, stored)
            or stored.tags
            or self._pauses.stays_paused(entry, stored)
        )

    def _explain_gaps(self, key_of_schedule: dict[str, str], spare: list[DeploymentEntry]) -> None:
        result = self._result
        if result.did_not_fit:
            result.notes.append(
                f"The server's limit on deployments left no room for {in_turn(result.did_not_fit)}. "
                "Choose which to register with --deployments, or with `deployments` in rungway.yaml."
            )
            if idle := [entry.label for entry in spare if entry.stored(self._client)]:
                result.notes.append(f"To make room, delete {in_turn(idle)} in the UI. Any edits there go with that.")
        for name, key in key_of_schedule.items():
            label = self._entries[key].label
            if label not in result.deployments:
                result.notes.append(f"Schedule {name} will not run, since {label} is not registered.")
