"""Registers the deployments of `rungway serve`: `reap` first, and then as many others as the server has room for."""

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
from rungway.server.entries import REAP, Entry, describe_default_caps, read_entries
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
        self._client, self._runner, self._project = client, runner, project
        self._config, self._entries = load_config(Path(project)), read_entries()
        self._editor, self._pauses = Editor(client, self._config, project), Pauses(client, project)
        self._result = Registered(notes=self._editor.notes)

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
        self._pauses.pause(spare)
        self._explain_gaps(scheduled, spare)
        return self._result

    def pause(self) -> None:
        self._pauses.pause(self._entries.values())

    async def _add(self, entry: Entry) -> bool:
        """Says whether the server had room."""
        stored = entry.stored(self._client)
        paused = self._pauses.stays_paused(entry, stored)
        deployment = await entry.flow.ato_deployment(
            entry.name,
            parameters=self._editor.parameters(entry, stored),
            paused=paused,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.entrypoint = entry.entrypoint.replace(":", ".")  # through `rungway`, past the user's own `flows`
        deployment.model_fields_set.difference_update(SET_IN_THE_UI)
        try:
            added = self._client.read_deployment(await self._runner.aadd_deployment(deployment))
        except DeploymentApplyError as error:
            if isinstance(error.__cause__, ObjectLimitReached):
                return False
            raise
        self._result.deployments.append(entry.label)
        schedules = self._editor.schedules(entry, added) if entry.takes_schedules else []
        keeps_up = entry.rhythm and self._editor.upkeep(entry, entry.rhythm, added)
        if paused:
            self._result.notes.append(f"{entry.label}: it stays paused.")
            return True
        self._pauses.lift(added)
        self._result.schedules += schedules
        if keeps_up:
            self._result.upkeep.append(entry.word)
        return True

    def _make_room(self, spare: list[Entry], wanted: Entry) -> bool:
        """Deletes one of our deployments that was not chosen, if nothing that was set in the UI would go with it."""
        for entry in reversed(spare):
            stored = entry.stored(self._client)
            if stored and stored.parameters.get("project") == self._project and self._is_as_new(entry, stored):
                self._client.delete_deployment(stored.id)
                self._result.notes.append(
                    f"{entry.label} was not chosen, and is deleted to make room for {wanted.label}."
                )
                return True
        return False

    def _is_as_new(self, entry: Entry, stored: DeploymentResponse) -> bool:
        usual = [entry.rhythm.slug] if entry.rhythm else []
        return not (
            any(schedule.slug not in usual for schedule in stored.schedules)
            or edited_parameters(entry, self._project, stored)
            or stored.tags
            or self._pauses.stays_paused(entry, stored)
        )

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
