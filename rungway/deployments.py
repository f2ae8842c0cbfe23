"""The entrypoints and the steps that deployments/prefect.yaml names."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectNotFound

from flows.ladder import ladder, train_rung
from flows.series import sweep
from flows.single_job import smoke
from flows.upkeep import reap, reconcile
from rungway_core.config.loading import load_config
from rungway_core.config.project import find_project
from rungway_core.config.settings import Schedule
from rungway_core.errors import ConfigError
from trainer.rungs.table import RUNGS

__all__ = ["apply_schedules", "ladder", "locate_project", "reap", "reconcile", "smoke", "sweep", "train_rung"]

# Fixed, so that deploying again neither restarts an interval nor fires it.
ANCHOR = datetime(2026, 1, 1, tzinfo=UTC)


def locate_project() -> dict[str, str]:
    """The absolute path of RUNGWAY_PROJECT, or of the project that `deploy` is run in."""
    project = str(find_project(os.environ.get("RUNGWAY_PROJECT")))
    refuse_another_projects_server(project)
    return {"path": project}


def refuse_another_projects_server(project: str) -> None:
    """The names are the same for every project, and the other's machines would no longer be reaped."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        deployed = client.read_deployment_by_name(f"{reap.name}/default")
        if (other := deployed.parameters.get("project")) != project and not deployed.paused:
            raise ConfigError(
                f"This Prefect server runs the deployments of {other}. Use another server or workspace, or pause "
                "reap/default there to hand them over."
            )


def apply_schedules(project: str) -> dict[str, str]:
    """Replaces the schedules that came from rungway.yaml, and leaves those that were made in the UI.

    prefect.yaml cannot take a list from a step. A deployment that is not there yet is created bare, and keeps its
    schedules when `deploy` fills it in.
    """
    wanted = load_config(find_project(project)).schedules
    with get_client(sync_client=True) as client:
        for rung in (*RUNGS, None):
            flow, name = (train_rung.name, rung) if rung else (ladder.name, "default")
            own = [_as_prefects(schedule) for schedule in wanted if schedule.rung == rung and schedule.active]
            try:
                deployment = client.read_deployment_by_name(f"{flow}/{name}")
            except ObjectNotFound:
                if own:
                    client.create_deployment(client.create_flow_from_name(flow), name, schedules=own)
                continue
            for earlier in (each for each in deployment.schedules if "schedule" in each.parameters):
                client.delete_deployment_schedule(deployment.id, earlier.id)
                for same in (each for each in own if each.slug == earlier.slug):
                    same.active = earlier.active  # one that was paused in the UI must not start spending again
            if own:
                client.create_deployment_schedules(deployment.id, own)
    return {}


def _as_prefects(schedule: Schedule) -> DeploymentScheduleCreate:
    clock: CronSchedule | IntervalSchedule
    if schedule.cron:
        clock = CronSchedule(cron=schedule.cron, timezone=schedule.timezone)
    else:
        every = timedelta(minutes=schedule.every_minutes or 0)
        clock = IntervalSchedule(interval=every, anchor_date=ANCHOR, timezone=schedule.timezone)
    return DeploymentScheduleCreate(schedule=clock, parameters=schedule.flow_parameters(), slug=schedule.name)
