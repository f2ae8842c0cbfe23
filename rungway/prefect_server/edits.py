"""Keeps what was edited in Prefect's UI when a deployment is registered again, and says what is kept or replaced."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, VariableCreate, VariableUpdate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectNotFound

from ledger.money import usd
from rungway_core.config.loading import Config
from rungway_core.config.schedules import CAP, CLOCK, clock_of, merge_terms, shown, terms_of, variable_of
from rungway_core.config.settings import Schedule

# Fixed, so that deploying again neither restarts an interval nor fires it.
ANCHOR = datetime(2026, 1, 1, tzinfo=UTC)


def recall(client: SyncPrefectClient, name: str) -> dict[str, Any]:
    """What was last registered is kept in Prefect's variables, so that it lasts as long as the edits do."""
    found = client.read_variable_by_name(name)
    return dict(found.value) if found and isinstance(found.value, dict) else {}


def remember(client: SyncPrefectClient, name: str, value: dict[str, Any]) -> None:
    if (found := client.read_variable_by_name(name)) is None:
        client.create_variable(VariableCreate(name=name, value=value, tags=["rungway"]))
    elif found.value != value:
        client.update_variable(VariableUpdate(name=name, value=value))


def edited_parameters(flow: Flow[..., Any], own: dict[str, Any], stored: DeploymentResponse | None) -> dict[str, Any]:
    """The UI saves the defaults along with an edit. The project is never taken from it."""
    usual = {name: about.get("default") for name, about in flow.parameters.properties.items()} | own
    parameters = stored.parameters if stored else {}
    return {name: value for name, value in parameters.items() if name != "project" and value != usual.get(name)}


class Merger:
    """Merges the project's settings with the server's. `notes` collects what the user must hear of that."""

    def __init__(self, client: SyncPrefectClient, config: Config) -> None:
        self.client, self.config, self.notes = client, config, list[str]()
        self._run_cap = float(config.budget.run_cap)

    def parameters(
        self, label: str, flow: Flow[..., Any], own: dict[str, Any], stored: DeploymentResponse | None
    ) -> dict[str, Any]:
        """Gives the parameters to register the deployment `label` with."""
        edits, variable = edited_parameters(flow, own, stored), f"rungway-cap-{label.replace('/', '-')}"
        for name in edits.keys() - flow.parameters.properties.keys():
            self.notes.append(f"{label}: {name} was {shown(edits.pop(name))}, and is no longer a parameter.")
        if CAP in flow.parameters.properties:
            # `cap_usd` overrides the project's cap for a run, so lowering that since must not go unheeded.
            if self._run_cap < min(recall(self.client, variable).get("run_cap_usd", 0), edits.get(CAP) or 0):
                self.notes.append(
                    f"{label}: {CAP} was {shown(edits.pop(CAP))} in the UI, and is emptied, since "
                    f"budget.run_cap_usd has been lowered to {usd(self._run_cap)}."
                )
            remember(self.client, variable, {"run_cap_usd": self._run_cap})
        self.notes += [f"{label}: {name} stays {shown(value)}, as set in the UI." for name, value in edits.items()]
        return own | edits

    def schedules(self, label: str, deployment: DeploymentResponse, rung: str | None) -> list[str]:
        """Applies the schedules of rungway.yaml, leaves those made in the UI, and names those of ours that are on."""
        wanted = {each.name: each for each in self.config.schedules if each.rung == rung and each.active}
        stored: dict[str, DeploymentSchedule] = {}
        for each in deployment.schedules:
            name = each.parameters.get("schedule") or each.slug
            if name in wanted and name not in stored:
                stored[name] = each
            elif "schedule" in each.parameters and name:
                self.client.delete_deployment_schedule(deployment.id, each.id)
                if all(own.name != name for own in self.config.schedules):
                    self._forget(name)
                self.notes.append(
                    f"Schedule {name} is removed from {label}, since rungway.yaml no longer has it there."
                )
        for off in (own for own in self.config.schedules if own.rung == rung and not own.active):
            self._forget(off.name)
        return [name for name, each in wanted.items() if self._schedule(deployment, each, stored.get(name))]

    def _forget(self, name: str) -> None:
        """Or it would pass for one that was deleted in the UI, if rungway.yaml turns it on again."""
        with suppress(ObjectNotFound):
            self.client.delete_variable_by_name(variable_of(name))

    def _schedule(self, deployment: DeploymentResponse, wanted: Schedule, stored: DeploymentSchedule | None) -> bool:
        terms, last = terms_of(wanted), recall(self.client, variable_of(wanted.name))
        registered = last.get("terms") if last.get("deployment") == str(deployment.id) else None
        inherited, notes = deployment.parameters.get(CAP), list[str]()
        is_on = stored.active if stored else registered is None
        if stored:
            # An edit that has lost the `schedule` parameter has lost them all, which nobody meant.
            theirs = stored.parameters if "schedule" in stored.parameters else registered or terms
            theirs = {**theirs, CLOCK: clock_of(stored.schedule.model_dump())}
            merged = merge_terms(registered, terms, theirs, self._run_cap if inherited is None else inherited)
            parameters = {key: value for key, value in merged.terms.items() if key != CLOCK}
            clock = None if merged.terms[CLOCK] == theirs[CLOCK] else _as_prefects(terms[CLOCK])
            if clock or parameters != stored.parameters:
                self.client.update_deployment_schedule(deployment.id, stored.id, schedule=clock, parameters=parameters)
            notes = merged.notes + ["it stays paused, as set in the UI."] * (not is_on)
        else:
            parameters = wanted.flow_parameters()
            # One that was deleted in the UI comes back paused, so that it is in sight and spends nothing.
            new = DeploymentScheduleCreate(
                schedule=_as_prefects(terms[CLOCK]), parameters=parameters, slug=wanted.name, active=is_on
            )
            self.client.create_deployment_schedules(deployment.id, [new])
            notes = ["it was deleted in the UI and is still in rungway.yaml, so it is back, paused."] * (not is_on)
        if inherited is not None and (parameters.get(CAP) or 0) > inherited:
            notes.append(f"its {CAP} of {shown(parameters[CAP])} overrides the deployment's {shown(inherited)}.")
        self.notes += [f"Schedule {wanted.name}: {note}" for note in notes]
        facts = {"deployment": str(deployment.id), "rung": wanted.rung, "terms": terms}
        remember(self.client, variable_of(wanted.name), facts)
        return is_on

    def upkeep(self, label: str, deployment: DeploymentResponse, clocks: list[dict[str, Any]]) -> bool:
        """Gives `reap` or `reconcile` the `clocks` of prefect.yaml if it has none, and says whether any is on."""
        if not deployment.schedules:
            new = [
                DeploymentScheduleCreate(
                    schedule=IntervalSchedule(interval=timedelta(seconds=own["interval"])), slug=own["slug"]
                )
                for own in clocks
            ]
            self.client.create_deployment_schedules(deployment.id, new)
            return True
        self.notes += [f"{label}: it stays {edit}, as set in the UI." for edit in edited_clocks(deployment, clocks)]
        return any(each.active for each in deployment.schedules)


def edited_clocks(deployment: DeploymentResponse, clocks: list[dict[str, Any]]) -> list[str]:
    usual, edits = [own["interval"] for own in clocks], []
    for each in deployment.schedules:
        if not each.active:
            edits.append("paused")
        elif (clock := clock_of(each.schedule.model_dump())).get("interval") not in usual:
            edits.append(f"scheduled {shown(clock)}")
    return edits


def _as_prefects(clock: dict[str, Any]) -> CronSchedule | IntervalSchedule:
    if "cron" in clock:
        return CronSchedule(**clock)
    every = timedelta(seconds=clock["interval"])
    return IntervalSchedule(interval=every, anchor_date=ANCHOR, timezone=clock["timezone"])
