"""The ledger as the `ledger` commands see it."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from ledger.balance import Balance, balance_of
from ledger.books import Books
from ledger.cells import Notation
from ledger.errors import LedgerError
from ledger.gate import Level, level_of, warning_for
from ledger.money import usd
from ledger.settings import BudgetSettings
from ledger.sheet import read_sheet
from rungway_core.config.loading import load_config
from rungway_core.config.project import find_project
from rungway_core.errors import ConfigError


@dataclass(frozen=True)
class Account:
    balance: Balance
    budget: BudgetSettings
    config_notes: list[str]

    @property
    def level(self) -> Level:
        return level_of(self.balance.spent, self.budget)

    def totals(self) -> dict[str, Any]:
        return {
            "rows": len(self.balance.entries),
            "total_usd": self.balance.spent,
            "held_usd": self.balance.held,
            "level": self.level,
            "hard_cap_usd": self.budget.hard_cap_usd,
            "period": self.budget.period,
        }

    def by_target(self) -> dict[str, Decimal]:
        spent: dict[str, Decimal] = defaultdict(Decimal)
        for charge in self.balance.counted:
            spent[charge.target] += charge.usd
        return dict(sorted(spent.items(), key=lambda item: -item[1]))

    def sentence(self) -> str:
        period = " this month" if self.budget.period == "month" else ""
        return (
            f"{self.level}: {usd(self.balance.spent)} spent{period} and {usd(self.balance.held)} held, under a hard "
            f"cap of {usd(self.budget.hard_cap_usd)}. Rows: {len(self.balance.entries):,}."
        )

    def notes(self) -> list[str]:
        overruns = [
            f"Lease {lease.name} ran past its reservation of {usd(lease.reserved_usd)}, to {usd(cost)}."
            for lease in self.balance.leases
            if (cost := lease.estimate(self.balance.now)) > lease.reserved_usd and not lease.is_open
        ]
        return [*self.config_notes, *overruns[-5:], *filter(None, [warning_for(self.balance.spent, self.budget)])]


def open_account(csv: Path | None, where: Path | None, config_file: Path | None) -> Account:
    """A project's own CSV is judged by that project's thresholds and leases, wherever the command is run."""
    if where is None and csv is not None and Books(csv.resolve().parent.parent).csv == csv.resolve():
        where = find_project(start=csv.resolve().parent).root
    project = find_project(where)
    books, loaded = Books(project.root), load_config(project, config_file)
    if csv is None and not books.csv.exists():
        raise LedgerError(f"{books.csv}: no such file. A run or `rungway ledger add` creates it.")
    sheet = read_sheet(csv or books.csv)
    leases = books.leases() if sheet.path.resolve() == books.csv.resolve() else []
    budget = loaded.config.budget
    return Account(balance_of(sheet, leases, books.known_copy_id(), budget, datetime.now(UTC)), budget, loaded.notes)


def real_books(where: Path | None, config_file: Path | None) -> Books:
    """For commands that write: money booked in a stray folder would count against no cap."""
    project = find_project(where)
    load_config(project, config_file)
    books = Books(project.root)
    if not (project.is_real or where or books.csv.exists()):
        raise ConfigError(
            f"{project.root} is not a project. Create one with `rungway init`, or name one with --project."
        )
    return books


def typed_amount(text: str, name: str) -> Decimal:
    try:
        amount = Notation(decimal_mark=".").number(text)
    except ValueError as error:
        raise ConfigError(f"{name}: {text!r} {error}.") from None
    if amount is None or amount < 0:
        raise ConfigError(f"{name}: {text!r} must be 0 or more.")
    return amount


def typed_time(text: str | None) -> datetime:
    try:
        moment = datetime.now(UTC) if text is None else Notation().time(text, exact=True)
    except ValueError as error:
        raise ConfigError(f"--date: {text!r} {error}.") from None
    if moment > datetime.now(UTC) + timedelta(days=1):
        raise ConfigError(f"--date: {text!r} is in the future.")
    return moment
