"""The ledger as the `ledger` commands see it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from rungway.cli.options import Common
from rungway.cli.terminal import answer, warn
from rungway.errors import ConfigError
from rungway.ledger.balance import Balance, balance_of, read_balance
from rungway.ledger.books import Books
from rungway.ledger.cells import Notation
from rungway.ledger.errors import LedgerError
from rungway.ledger.gate import level_of, warning_for
from rungway.ledger.money import usd
from rungway.ledger.rollup import roll_up
from rungway.ledger.schema import Entry, validate
from rungway.ledger.sheet import read_sheet
from rungway.settings.project import find_project, is_project

SHOWN_OVERRUNS = 5


class Account:
    def __init__(self, common: Common, csv: Path | None = None) -> None:
        """A project's own CSV is judged by that project's thresholds and leases, wherever the command is run."""
        if common.project is None and csv is not None and _lies_in_a_project(csv.resolve()):
            common = replace(common, project=find_project(start=csv.resolve().parent))
        self._common = common
        self.budget = common.load().budget
        self._books = Books(common.root(), lambda name: common.controller().load_secret(name))
        self._books.join(self.budget)
        is_the_projects = csv is None or csv.resolve() == self._books.csv.resolve()
        self._other_csv = None if is_the_projects else csv

    def writable_books(self) -> Books:
        """Money that was booked in a stray folder would count against no cap."""
        root = self._books.root
        if not (is_project(root) or self._common.project or self._books.csv.exists()):
            raise ConfigError(f"{root} is not a project. Create one with `rungway init`, or name one with --project.")
        return self._books

    @cached_property
    def balance(self) -> Balance:
        books = self._books
        if self._other_csv:
            return balance_of(self.entries, self.budget, datetime.now(UTC))
        if not books.csv.exists():
            if not (books.share() or books.is_in_use()):
                raise LedgerError(f"{books.csv}: no such file. A run or `rungway ledger add` creates it.")
            roll_up(books)
            warn(f"{books.csv} was missing, and has been written again from the journal.")
        return read_balance(books, self.budget, datetime.now(UTC))

    @cached_property
    def entries(self) -> list[Entry]:
        exact_dates = self.budget.period == "month"
        if self._other_csv:
            return validate(read_sheet(self._other_csv), exact_dates=exact_dates)
        # Reading the balance writes a missing CSV again, so it must come first.
        _ = self.balance
        return self._books.entries(exact_dates=exact_dates)

    def show(self, lead: str = "", **more: Any) -> dict[str, Any]:
        """Prints the totals with what deserves a warning, and gives them."""
        balance = self.balance
        budget = balance.budget
        level = level_of(balance.spent, budget)
        totals = {
            "rows": len(self.entries),
            "total_usd": balance.spent,
            "held_usd": balance.held,
            "level": level,
            "hard_cap_usd": budget.hard_cap_usd,
            "period": budget.period,
        }
        spent = "spent this month" if budget.period == "month" else "spent"
        sentence = (
            f"{lead}{level}: {usd(balance.spent)} {spent} and {usd(balance.held)} held, "
            f"under a hard cap of {usd(budget.hard_cap_usd)}. Rows: {len(self.entries):,}."
        )
        answer(self._common.as_json, totals | more, sentence)
        latest_overruns = self._overruns()[-SHOWN_OVERRUNS:]
        for message in (*latest_overruns, balance.stale, balance.overruled, warning_for(balance.spent, budget)):
            if message:
                warn(message)
        return totals

    def _overruns(self) -> list[str]:
        if self._other_csv:
            return []
        messages = []
        for lease in self._books.select():
            cost = lease.estimate(self.balance.now)
            if cost > lease.reserved_usd and not lease.is_open:
                reserved = usd(lease.reserved_usd)
                messages.append(f"Lease {lease.name} ran past its reservation of {reserved}, to {usd(cost)}.")
        return messages


def _lies_in_a_project(csv: Path) -> bool:
    """Says whether the file has the name and the folder that a project's ledger has."""
    return Books(csv.parent.parent).csv == csv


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
