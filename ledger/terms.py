"""The thresholds and the period that a team is under: the strictest that any member has had since the last approval.

Each value is a record. An approval begins a new round of them, and only the latest round counts. A value that the
team has had before is not stated again, so an old checkout limits itself and does not undo the approval.
"""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from rungway.ledger.decisions import Standing
from rungway.ledger.journal import Journal, Record
from rungway.ledger.settings import BudgetSettings

TERM = "term"
THRESHOLDS = ("review_usd", "soft_cap_usd", "hard_cap_usd")
NAMES = (*THRESHOLDS, "period")


class Term(NamedTuple):
    round: int
    name: str
    value: str
    decisions: int
    """How many decisions had been recorded by then."""


class TeamTerms:
    def __init__(self, journal: Journal, team: str, decided: Standing) -> None:
        """`team` is the token of its database, since a journal also keeps the terms of its member's earlier teams."""
        self._journal, self._team, self._decided = journal, team, decided
        stored = (json.loads(key) for (key,) in journal.columns("key", kind=TERM))
        self._terms = [Term(*term) for token, *term in stored if token == team]
        self._round = max((term.round for term in self._terms), default=0)

    @property
    def are_set(self) -> bool:
        return bool(self._terms)

    def state(self, budget: BudgetSettings) -> None:
        known = {(term.name, term.value) for term in self._terms}
        self._add({name: value for name, value in _values_of(budget).items() if (name, value) not in known})

    def replace(self, budget: BudgetSettings) -> None:
        self._round += 1
        self._add(_values_of(budget))

    def applied_to(self, budget: BudgetSettings) -> BudgetSettings:
        for term in (term for term in self._terms if term.round == self._round):
            if term.name in THRESHOLDS:
                budget = budget.model_copy(update={term.name: min(getattr(budget, term.name), self._amount_of(term))})
            elif term.value == "project":
                budget = budget.model_copy(update={"period": term.value})
        return budget

    def _amount_of(self, term: Term) -> Decimal:
        if term.name == "hard_cap_usd" and self._decided.last_approval > term.decisions:
            return max(Decimal(term.value), self._decided.ever_approved_usd)
        return Decimal(term.value)

    def _add(self, values: Mapping[str, str]) -> None:
        terms = [Term(self._round, name, value, self._decided.count) for name, value in values.items()]
        self._journal.merge(Record(TERM, json.dumps([self._team, *term]), "0", "") for term in terms)
        self._terms += terms


def _values_of(budget: BudgetSettings) -> dict[str, str]:
    return {name: f"{getattr(budget, name).normalize():f}" for name in THRESHOLDS} | {"period": budget.period}
