"""The four budget levels, and the decisions in `cost_decisions.md` that let spending pass or raise a cap."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from intake.decoding import read_text
from intake.errors import DataError
from intake.writing import write_text
from ledger.books import Books
from ledger.errors import BudgetError, LedgerError
from ledger.money import usd
from ledger.settings import BudgetSettings

Level = Literal["ok", "review", "soft-cap", "hard-cap"]
HEADING = (
    "# Cost decisions\n\n"
    "`rungway ledger approve` adds a line here for each decision to spend past the soft cap or to raise the hard cap.\n"
    "Other text is yours.\n\n"
)
DECISION = re.compile(r"^[-*] (\d{4}-\d\d)-\d\d: approved up to \$(\d[\d,]*(?:\.\d+)?)", re.MULTILINE | re.IGNORECASE)


def level_of(spent: Decimal, budget: BudgetSettings) -> Level:
    if spent > budget.hard_cap_usd:
        return "hard-cap"
    if spent >= budget.soft_cap_usd:
        return "soft-cap"
    return "review" if spent >= budget.review_usd else "ok"


def warning_for(spent: Decimal, budget: BudgetSettings) -> str | None:
    so_far = f"{usd(spent)} has been spent{' this month' if budget.period == 'month' else ''}"
    return {
        "ok": None,
        "review": f"{so_far}, which reaches the review threshold of {usd(budget.review_usd)}.",
        "soft-cap": f"{so_far}, which reaches the soft cap of {usd(budget.soft_cap_usd)}. "
        "Renting more needs a decision: `rungway ledger approve --up-to USD --reason TEXT`.",
        "hard-cap": f"{so_far}, which is over the hard cap of {usd(budget.hard_cap_usd)}.",
    }[level_of(spent, budget)]


def pass_gate(spent: Decimal, budget: BudgetSettings) -> None:
    if level_of(spent, budget) == "hard-cap":
        raise BudgetError(warning_for(spent, budget))


def approve(books: Books, up_to: Decimal, reason: str, now: datetime) -> None:
    amount = usd(up_to) if up_to == round(up_to, 2) else f"${up_to:f}"
    # One line, with Markdown's markers escaped, so that a reason can neither pose as a decision nor as markup.
    because = re.sub(r"([\\`*_\[\]<>&])", r"\\\1", " ".join(reason.split()))
    with books.lock():
        text = _read(books) or HEADING
        line = f"- {now.astimezone(UTC):%Y-%m-%d}: approved up to {amount}. Reason: {because}\n"
        write_text(books.decisions, text + ("" if text.endswith("\n") else "\n") + line)


def approved_up_to(books: Books, since: datetime | None = None) -> Decimal:
    """The latest decision stands, so a later line can also lower an earlier one. `since` is the start of a month."""
    amounts = [amount for month, amount in DECISION.findall(_read(books)) if not since or month >= f"{since:%Y-%m}"]
    return Decimal(amounts[-1].replace(",", "")) if amounts else Decimal(0)


def _read(books: Books) -> str:
    try:
        return read_text(books.decisions) if books.decisions.exists() else ""
    except DataError as error:
        raise LedgerError(str(error)) from None
