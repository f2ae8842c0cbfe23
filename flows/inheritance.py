"""Gives a deployment's run the values that it goes by. An empty one is the deployment's, and never loosens a cap.

Prefect lays a run's parameters over its deployment's, nulls included, and its Schedule dialog sends a null for each
number that was left alone.
"""

from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound

from rungway.errors import ConfigError, TransientJobError
from rungway.events import Notice
from rungway.flows.current_run import run_id_of
from rungway.jobs.run import Run
from rungway.ledger.money import usd
from rungway.settings.loading import flag_layer, load_config
from rungway.settings.project import CONFIG_FILE, find_project
from rungway.settings.schedules import CAP, is_empty
from rungway.tasks.publishing import publish


def inherit(flow_run: FlowRun, given: dict[str, Any]) -> dict[str, Any]:
    """Takes the flow's arguments, and gives those to call it with."""
    assert flow_run.deployment_id is not None
    try:
        with get_client(sync_client=True) as client:
            deployment = client.read_deployment(flow_run.deployment_id)
            stored = deployment.parameters
            filled = {name: stored[name] for name in given if is_empty(given[name]) and not is_empty(stored.get(name))}
            stored_caps = _stored_caps(flow_run, given.get(CAP), deployment)
            recorded = flow_run.parameters | filled
            if stored_caps:
                # Without a cap in its record, a retry cannot take a stored one for a typed one.
                recorded[CAP] = given[CAP] if _is_unattended(flow_run) else None
            # The hooks run in another process, and go by the recorded parameters.
            if recorded != flow_run.parameters:
                client.update_flow_run(flow_run.id, parameters=recorded)
    except ObjectNotFound:
        raise ConfigError(
            "This run's deployment was deleted, and its cap with it, so nothing was rented. Start a new run."
        ) from None
    except Exception as error:
        raise TransientJobError(
            f"This run's deployment could not be read ({type(error).__name__}), so nothing was rented. "
            "Retry the run when Prefect's API answers."
        ) from None
    flow_run.parameters = recorded
    if stored_caps:
        filled[CAP] = _within_the_project(flow_run, min(stored_caps))
    return given | filled


def keep_earlier_cap(flow_run: FlowRun, run: Run) -> None:
    """A draft can turn out to go on with an earlier run, and only a typed cap may raise that run's own."""
    if flow_run.parameters.get(CAP) is not None and not _is_unattended(flow_run):
        return
    earlier = Run.open(run.project, run.run_id).configure().config.budget.run_cap
    if earlier < run.config.budget.run_cap:
        budget = run.config.overrides.get("budget", {}) | flag_layer(run.project, cap=float(earlier))["budget"]
        run.configure(None, run.config.overrides | {"budget": budget})


def _stored_caps(flow_run: FlowRun, given_cap: float | None, deployment: DeploymentResponse) -> list[float]:
    """Gives none if a cap was typed for this run. The forms begin with the deployment's, so that one was not typed."""
    deployment_cap = deployment.parameters.get(CAP)
    may_be_copied = given_cap == deployment_cap or _changed_while_queued(flow_run, deployment)
    was_typed = given_cap is not None and not may_be_copied and not _is_unattended(flow_run)
    if was_typed:
        return []
    return [cap for cap in (given_cap, deployment_cap) if cap is not None]


def _changed_while_queued(flow_run: FlowRun, deployment: DeploymentResponse) -> bool:
    """Prefect does not keep the cap that the form began with. For a retry, the first attempt has settled this."""
    assert flow_run.created is not None
    assert deployment.updated is not None
    return flow_run.run_count <= 1 and deployment.updated > flow_run.created


def _is_unattended(flow_run: FlowRun) -> bool:
    by_automation = flow_run.created_by is not None and flow_run.created_by.type == "AUTOMATION"
    return bool(flow_run.auto_scheduled or by_automation or flow_run.parameters.get("schedule"))


def _within_the_project(flow_run: FlowRun, cap: float) -> float:
    """A cap that is stored in Prefect may be older than the project's, or than that of the run that it resumes."""
    project = find_project(flow_run.parameters.get("project"))
    config = flow_run.parameters.get("config")
    file = project / Path(config).expanduser() if config else None
    limits = {f"budget.run_cap_usd in {config or CONFIG_FILE}": load_config(project, file).budget.run_cap}
    run = Run(project, run_id_of(flow_run))
    if run.exists:
        limits[f"the cap that run {run.run_id} has"] = run.load().configure(file).config.budget.run_cap
    source = min(limits, key=lambda name: limits[name])
    limit = limits[source]
    if cap <= float(limit):
        return cap
    message = (
        f"This run may spend {usd(limit)}, which is {source}. The {CAP} of {usd(cap)} that is stored in Prefect can "
        "only lower that. To raise it for one run, type another amount in the form."
    )
    publish(Notice(message=message), run.run_id)
    return float(limit)
