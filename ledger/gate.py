"""The four budget levels."""

from decimal import Decimal
from typing import Literal

from rungway.ledger.errors import BudgetError
from rungway.ledger.money import usd
from rungway.ledger.settings import BudgetSettings

Level = Literal["ok", "review", "soft-cap", "hard-cap"]


def level_of(spent: Decimal, budget: BudgetSettings) -> Level:
    if spent > budget.hard_cap_usd:
        return "hard-cap"
    if spent >= budget.soft_cap_usd:
        return "soft-cap"
    return "review" if spent >= budget.review_usd else "ok"


def warning_for(spent: Decimal, budget: BudgetSettings) -> str | None:
    so_far = f"{usd(spent)} has been spent"
    if budget.period == "month":
        so_far += " this month"
    level = level_of(spent, budget)
    if level == "review":
        return f"{so_far}, which reaches the review threshold of {usd(budget.review_usd)}."
    if level == "soft-cap":
        return (
            f"{so_far}, which reaches the soft cap of {usd(budget.soft_cap_usd)}. "
            "Renting more needs a decision: `rungway ledger approve --up-to USD --reason TEXT`."
        )
    if level == "hard-cap":
        return f"{so_far}, which is over the hard cap of {usd(budget.hard_cap_usd)}."
    return None


def pass_gate(spent: Decimal, budget: BudgetSettings) -> None:
    if level_of(spent, budget) == "hard-cap":
        raise BudgetError(str(warning_for(spent, budget)))
