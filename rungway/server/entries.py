"""The deployments that prefect.yaml lists, and what their forms say of this project."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

import yaml
from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from pydantic import Field

from rungway.flows.ladder import ladder, train_rung
from rungway.flows.parameters import CAP_HELP, Cap
from rungway.flows.series import sweep
from rungway.flows.single_job import smoke
from rungway.flows.upkeep import reap, reconcile
from rungway.ledger.settings import BudgetSettings
from rungway.server.supervisor import prefect_file
from rungway.settings.schema import SMOKE
from rungway.wording import in_turn

FLOWS: tuple[Flow[..., Any], ...] = ladder, train_rung, smoke, sweep, reap, reconcile
REAP = "reap"


@dataclass(frozen=True)
class Rhythm:
    slug: str
    interval: timedelta


# Not in prefect.yaml, since `prefect deploy` would then replace the schedules that these have in the UI.
RHYTHMS = {REAP: Rhythm("every-five-minutes", timedelta(minutes=5)), "reconcile": Rhythm("daily", timedelta(days=1))}


@dataclass(frozen=True)
class Entry:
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
    def word(self) -> str:
        """Stands for it in the `deployments` key."""
        return self.rung or self.flow.name

    @property
    def takes_schedules(self) -> bool:
        """Whether the `schedules` of rungway.yaml may name it."""
        return self.flow in (ladder, train_rung)

    @property
    def rhythm(self) -> Rhythm | None:
        return RHYTHMS.get(self.word)

    def default_parameters(self) -> dict[str, Any]:
        return {name: about.get("default") for name, about in self.flow.parameters.properties.items()}

    def own_parameters(self, project: str) -> dict[str, Any]:
        return {"project": project, **({"rung": self.rung} if self.rung else {})}

    def stored(self, client: SyncPrefectClient) -> DeploymentResponse | None:
        try:
            return client.read_deployment_by_name(self.label)
        except ObjectNotFound:
            return None


def read_entries() -> dict[str, Entry]:
    """Gives them by their words, in the order of the file."""
    flows = {flow.fn.__name__: flow for flow in FLOWS}
    entries = (
        Entry(flows[each["entrypoint"].partition(":")[2]], each["name"], each["entrypoint"])
        for each in yaml.safe_load(prefect_file().read_text())["deployments"]
    )
    return {entry.word: entry for entry in entries}


def describe_default_caps(budget: BudgetSettings) -> None:
    """Prefect draws a form from the flow's signature, and what an empty `cap_usd` stands for is the project's."""

    def dollars(amount: Decimal) -> str:
        return f"${amount:,.2f}".removesuffix(".00")

    caps = budget.rung_caps_usd
    rungs = in_turn([f"{name} to {dollars(cap)}" for name, cap in caps.items() if name != SMOKE])
    left_empty = "Left empty, it is the deployment's, or else"
    default = f"{left_empty} {dollars(budget.run_cap)}. Either way, rungway.yaml holds {rungs}."
    of_smoke = f"{left_empty} {dollars(min(budget.run_cap, caps[SMOKE]))}."
    for flow in (each for each in FLOWS if "cap_usd" in each.parameters.properties):
        text = f"{CAP_HELP} {of_smoke if flow is smoke else default}"
        flow.fn.__annotations__["cap_usd"] = Annotated[Cap, Field(description=text)]
