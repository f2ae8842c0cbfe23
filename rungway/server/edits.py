"""The one rule of registering again: rungway.yaml owns its own schedules, and all else that is set in the UI stays."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectNotFound

from rungway.ledger.money import usd
from rungway.server.entries import REAP, DeploymentEntry, Rhythm
from rungway.server.pauses import recall, remember
from rungway.settings.loading import Config
from rungway.settings.schedules import (
    CAP,
    SCHEDULE,
    differences,
    interval_seconds,
    shown,
    stored_terms,
    terms_of,
    without_empties,
)
from rungway.settings.schema import Schedule

# The anchor is fixed, so that deploying again neither restarts an interval nor fires it.
ANCHOR = datetime(2026, 1, 1, tzinfo=UTC)


def edited_parameters(entry: DeploymentEntry, project: str, stored: DeploymentResponse | None) -> dict[str, Any]:
    """The UI saves the defaults along with an edit. The project is never taken from it."""
    usual = entry.default_parameters() | entry.fixed_parameters(project)
    parameters = without_empties(stored.parameters) if stored else {}
    return {name: value for name, value in parameters.items() if name != "project" and value != usual.get(name)}


class Editor:
    """Applies the rule to one project's deployments. `notes` collects what the user must hear of that."""

    def __init__(self, client: SyncPrefectClient, config: Config, project: str) -> None:
        self._client = client
        self._config = config
        self._project = project
        self.notes: list[str] = []

    def parameters(self, entry: DeploymentEntry, stored: DeploymentResponse | None) -> dict[str, Any]:
        """Gives the parameters to register the deployment with."""
        edits = edited_parameters(entry, self._project, stored)
        for name, value in list(edits.items()):
            if name not in entry.default_parameters():
                problem = "is no longer a parameter"
            elif not entry.accepts(name, value):
                # Prefect would refuse the whole deployment, and the form could then not be reached to fix it.
                problem = "is left empty, since the form does not take that"
            else:
                continue
            del edits[name]
            self.notes.append(f"{entry.label}: {name} was {shown(value)}, and {problem}.")
        self._note_a_cap_without_effect(entry.label, edits)
        return entry.fixed_parameters(self._project) | edits

    def schedules(self, entry: DeploymentEntry, deployment: DeploymentResponse) -> list[str]:
        """Applies the schedules of rungway.yaml, and names those that are on."""
        wanted = self.wanted_schedules(entry)
        names = {schedule.name for schedule in wanted}
        for stored in deployment.schedules:
            came_from_the_file = stored.slug == stored.parameters.get(SCHEDULE)
            if stored.slug and came_from_the_file and stored.slug not in names:
                self._client.delete_deployment_schedule(deployment.id, stored.id)
                self.notes.append(
                    f"Schedule {stored.slug} is removed from {entry.label}, since rungway.yaml no longer has it there."
                )
                self._forget(stored.slug, deployment)
        for schedule in self._config.schedules:
            if schedule.rung == entry.rung and not schedule.active:
                self._forget(schedule.name, deployment)
        switched_on = []
        for schedule in wanted:
            if self._apply(schedule, deployment):
                switched_on.append(schedule.name)
        return switched_on

    def wanted_schedules(self, entry: DeploymentEntry) -> list[Schedule]:
        if not entry.takes_schedules:
            return []
        return [schedule for schedule in self._config.schedules if schedule.rung == entry.rung and schedule.active]

    def upkeep(self, entry: DeploymentEntry, rhythm: Rhythm, deployment: DeploymentResponse) -> bool:
        """Gives `reap` or `reconcile` its usual schedule if it has none, and says whether any is on."""
        if not deployment.schedules:
            usual = DeploymentScheduleCreate(schedule=IntervalSchedule(interval=rhythm.interval), slug=rhythm.slug)
            self._client.create_deployment_schedules(deployment.id, [usual])
            return True
        if any(stored.active for stored in deployment.schedules):
            return True
        if entry.key != REAP:
            self.notes.append(f"{entry.label}: its schedule stays paused.")
            return False
        self._client.update_deployment_schedule(deployment.id, deployment.schedules[0].id, active=True)
        self.notes.append(f"{entry.label}: its schedule is on again, since it ends the machines of crashed runs.")
        return True

    def _apply(self, schedule: Schedule, deployment: DeploymentResponse) -> bool:
        """Says whether the schedule is on."""
        stored = next((stored for stored in deployment.schedules if stored.slug == schedule.name), None)
        is_on = self._put_back(schedule, deployment, stored) if stored else self._add(schedule, deployment)
        remember(self._client, _variable_of(schedule.name), {"deployment": str(deployment.id)})
        self._note_a_cap_without_effect(f"Schedule {schedule.name}", schedule.flow_parameters())
        return is_on

    def _put_back(self, schedule: Schedule, deployment: DeploymentResponse, stored: DeploymentSchedule) -> bool:
        changes = differences(terms_of(schedule), stored_terms(stored.schedule.model_dump(), stored.parameters))
        if changes:
            self._client.update_deployment_schedule(
                deployment.id, stored.id, schedule=_clock_of(schedule), parameters=schedule.flow_parameters()
            )
        self.notes += [f"Schedule {schedule.name}: {change}, where it is now replaced." for change in changes]
        if not stored.active:
            self.notes.append(f"Schedule {schedule.name}: it stays paused.")
        return stored.active

    def _add(self, schedule: Schedule, deployment: DeploymentResponse) -> bool:
        """A schedule that was deleted in the UI comes back paused, so that it is in sight and spends nothing."""
        was_deleted = self._was_registered(schedule.name, deployment)
        new = DeploymentScheduleCreate(
            schedule=_clock_of(schedule),
            parameters=schedule.flow_parameters(),
            slug=schedule.name,
            active=not was_deleted,
        )
        self._client.create_deployment_schedules(deployment.id, [new])
        if was_deleted:
            self.notes.append(
                f"Schedule {schedule.name}: it was deleted in Prefect and is still in rungway.yaml, so it is back, "
                "paused."
            )
        return not was_deleted

    def _was_registered(self, name: str, deployment: DeploymentResponse) -> bool:
        return recall(self._client, _variable_of(name)).get("deployment") == str(deployment.id)

    def _forget(self, name: str, deployment: DeploymentResponse) -> None:
        """Otherwise the schedule would pass for one that was deleted in the UI, if rungway.yaml turns it on again."""
        if self._was_registered(name, deployment):
            with suppress(ObjectNotFound):
                self._client.delete_variable_by_name(_variable_of(name))

    def _note_a_cap_without_effect(self, owner: str, parameters: dict[str, Any]) -> None:
        cap = parameters.get(CAP)
        run_cap = self._config.budget.run_cap
        if isinstance(cap, int | float) and cap > float(run_cap) and not parameters.get("config"):
            self.notes.append(f"{owner}: its {CAP} is {usd(cap)}, so budget.run_cap_usd of {usd(run_cap)} applies.")


def _variable_of(name: str) -> str:
    return f"rungway-schedule-{name}"


def _clock_of(schedule: Schedule) -> CronSchedule | IntervalSchedule:
    if schedule.cron:
        return CronSchedule(cron=schedule.cron, timezone=schedule.timezone)
    interval = timedelta(seconds=interval_seconds(schedule))
    return IntervalSchedule(interval=interval, anchor_date=ANCHOR, timezone=schedule.timezone)
