"""The `budget:` section of the configuration."""

import re
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rungway.ledger.cells import Notation
from rungway.settings.about import RUN_FORMS, About
from rungway.settings.kinds import Section


def _as_typed(value: object) -> object:
    """Takes $1,500, 5 USD and 2,50. A bare 1,500 is ambiguous, but someone who writes $1,500 uses a decimal point."""
    if not isinstance(value, str) or not re.search(r"[$,\s']|usd", value, re.IGNORECASE):
        return value
    decimal_mark = "." if value.startswith("$") else None
    try:
        return Notation(decimal_mark).number(value)
    except ValueError as error:
        raise ValueError(f"{value!r} {error}") from None


AS_TYPED = BeforeValidator(_as_typed)
Usd = Annotated[Decimal, Field(ge=0, le=10**9, allow_inf_nan=False), AS_TYPED]

DEFAULT_RUN_CAP_USD = Decimal(125)
# These describe the project and not one run, so only the project's own rungway.yaml may set them.
PROJECT_ONLY = ("review_usd", "soft_cap_usd", "hard_cap_usd", "period", "store", "store_block")
NO_STORE = "none"


class BudgetSettings(Section):
    run_cap_usd: Annotated[
        Usd | None,
        About(
            "The most that one run may spend in all, in dollars. The project's caps still apply.",
            template_note="--cap overrides it.",
            forms=RUN_FORMS,
            name="cap",
            form_name="cap_usd",
            metavar="USD",
        ),
    ] = None
    rung_caps_usd: Annotated[dict[str, Usd], About("Caps within a run, for each rung, for smoke and for teacher.")] = (
        Field(default_factory=dict)
    )
    """The keys are targets. The configuration fills in the defaults, since the books know nothing of rungs."""
    wait_minutes: Annotated[
        float, Field(ge=0, allow_inf_nan=False), About("How long to wait for money that other runs are holding.")
    ] = 30
    review_usd: Annotated[Usd, About("From here on, there is a warning.")] = Decimal(80)
    soft_cap_usd: Annotated[Usd, About("Past this, renting needs `rungway ledger approve`.")] = Decimal(125)
    hard_cap_usd: Annotated[Usd, About("Over this, the gate fails the run.")] = Decimal(200)
    period: Annotated[Literal["project", "month"], About("What the thresholds count: project or month.")] = "project"
    store: Annotated[str | None, About("The database of a team's one budget: postgresql://USER@HOST/DATABASE.")] = None
    store_block: Annotated[
        str | None, About("A Prefect Secret block with its password. Without one, set RUNGWAY_STORE_PASSWORD.")
    ] = None

    @field_validator("store")
    @classmethod
    def _an_address_alone(cls, address: str | None) -> str | None:
        """The errors do not repeat the address, since it may hold a password."""
        if address is None or address == NO_STORE:
            return address
        if re.search(r"://[^/@]*:[^@]*@|password=", address):
            raise ValueError("holds a password. Put that in RUNGWAY_STORE_PASSWORD, or name a block in store_block")
        if not re.fullmatch(r"postgres(ql)?(\+\w+)?://([^\s/@]+@)?([^\s/:]*|\[[\w:]+\])(:\d+)?/\S+", address):
            raise ValueError(f"should be postgresql://USER@HOST:PORT/DATABASE, or {NO_STORE} to leave a team")
        return address

    @model_validator(mode="after")
    def _thresholds_rise(self) -> Self:
        # Defaults are left out: someone who only lowers the hard cap should not have to restate the other two.
        given = [name for name in ("review_usd", "soft_cap_usd", "hard_cap_usd") if name in self.model_fields_set]
        values = [getattr(self, name) for name in given]
        if values != sorted(values):
            raise ValueError(f"the thresholds must not fall: {' <= '.join(given)}")
        return self

    @property
    def run_cap(self) -> Decimal:
        return DEFAULT_RUN_CAP_USD if self.run_cap_usd is None else self.run_cap_usd
