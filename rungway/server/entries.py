"""The deployments that prefect.yaml lists, and what their forms say of this project."""

import inspect
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

import yaml
from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from pydantic import Field, TypeAdapter, ValidationError

from rungway.flows.drift import drift
from rungway.flows.label import label
from rungway.flows.ladder import ladder, train_rung
from rungway.flows.series import sweep
from rungway.flows.single_job import smoke
from rungway.flows.upkeep import reap, reconcile
from rungway.ledger.settings import BudgetSettings
from rungway.server.supervisor import prefect_file
from rungway.settings.schedules import CAP
from rungway.settings.schema import OPTIONS, SMOKE
from rungway.settings.teacher import TEACHER
from rungway.wording import in_turn

FLOWS: tuple[Flow[..., Any], ...] = ladder, train_rung, smoke, sweep, label, drift, reap, reconcile
REAP = "reap"


@dataclass(frozen=True)
class Rhythm:
    """The usual schedule of a deployment that does upkeep."""

    slug: str
    interval: timedelta


# These are not in prefect.yaml, since `prefect deploy` would then replace the schedules that were set in the UI.
RHYTHMS = {REAP: Rhythm("every-five-minutes", timedelta(minutes=5)), "reconcile": Rhythm("daily", timedelta(days=1))}


@dataclass(frozen=True)
class DeploymentEntry:
    """One of the deployments in prefect.yaml."""

    flow: Flow[..., Any]
    name: str
    entrypoint: str

    @property
    def label(self) -> str:
        return f"{self.flow.name}/{self.name}"

    @property
    def rung(self) -> str | None:
        return self.name if self.flow is train_rung else None

    @property
    def key(self) -> str:
        """This stands for the deployment in `--deployments` and in rungway.yaml."""
        return self.rung or self.flow.name

    @property
    def takes_schedules(self) -> bool:
        """Whether the `schedules` of rungway.yaml may name it."""
        return self.flow in (ladder, train_rung)

    @property
    def rhythm(self) -> Rhythm | None:
        return RHYTHMS.get(self.key)

    def default_parameters(self) -> dict[str, Any]:
        return {name: about.get("default") for name, about in self.flow.parameters.properties.items()}

    def fixed_parameters(self, project: str) -> dict[str, Any]:
        """Gives the parameters that the deployment has before anyone edits it."""
        return {"project": project, "rung": self.rung} if self.rung else {"project": project}

    def accepts(self, name: str, value: Any) -> bool:
        annotation = inspect.signature(self.flow).parameters[name].annotation
        try:
            TypeAdapter(annotation).validate_python(value)
        except ValidationError:
            return False
        return True

    def stored(self, client: SyncPrefectClient) -> DeploymentResponse | None:
        try:
            return client.read_deployment_by_name(self.label)
        except ObjectNotFound:
            return None


def read_entries() -> dict[str, DeploymentEntry]:
    """Gives the deployments by their keys, in the order of the file."""
    flows = {flow.fn.__name__: flow for flow in FLOWS}
    entries = []
    for listed in yaml.safe_load(prefect_file().read_text())["deployments"]:
        _, _, function_name = listed["entrypoint"].partition(":")
        entries.append(DeploymentEntry(flows[function_name], listed["name"], listed["entrypoint"]))
    return {entry.key: entry for entry in entries}


def describe_default_caps(budget: BudgetSettings) -> None:
    """Makes each form say what an empty `cap_usd` stands for in this project."""
    caps = budget.rung_caps_usd
    rung_caps = in_turn([f"{name} to {_dollars(cap)}" for name, cap in caps.items() if name != SMOKE])
    opening = f"{OPTIONS['cap'].help()} Left empty, it is the deployment's, or else"
    for flow in FLOWS:
        if flow is smoke:
            _describe_cap(flow, f"{opening} {_dollars(min(budget.run_cap, caps[SMOKE]))}.")
        elif flow is label:
            _describe_cap(flow, f"{opening} {_dollars(min(budget.run_cap, caps.get(TEACHER, budget.run_cap)))}.")
        elif CAP in flow.parameters.properties:
            _describe_cap(flow, f"{opening} {_dollars(budget.run_cap)}. Either way, rungway.yaml holds {rung_caps}.")


def _describe_cap(flow: Flow[..., Any], description: str) -> None:
    """Prefect draws the form from the flow's signature when it registers a deployment."""
    parameters = dict(inspect.signature(flow).parameters)
    cap = parameters[CAP]
    parameters[CAP] = cap.replace(annotation=Annotated[cap.annotation, Field(description=description)])
    flow.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]


def _dollars(amount: Decimal) -> str:
    return f"${amount:,.2f}".removesuffix(".00")
