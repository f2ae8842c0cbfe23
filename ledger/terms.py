"""The thresholds and the period that a team is under: the strictest that any member has had since the last approval.

Each value is a record. An approval begins a new round of them, and only the latest round counts. A value that the
team has had before is not stated again, so an old checkout limits itself and does not undo the approval.
A setting that a member leaves out counts as its default, and so can lower the team's.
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
TERM_NAMES = (*THRESHOLDS, "period")


class Term(NamedTuple):
    round: int
    name: str
    value: str
    decisions: int
    """How many decisions had been recorded by then."""


class TeamTerms:
    def __init__(self, journal: Journal, token: str, decided: Standing) -> None:
        """`token` names the team's database, since a journal also keeps the terms of its member's earlier teams."""
        self._journal = journal
        self._token = token
        self._decided = decided
        self._terms = []
        for (key,) in journal.columns("key", kind=TERM):
            token_of_term, *fields = json.loads(key)
            if token_of_term == token:
                self._terms.append(Term(*fields))
        self._round = max((term.round for term in self._terms), default=0)

    @property
    def are_set(self) -> bool:
        return bool(self._terms)

    def state(self, budget: BudgetSettings) -> None:
        """Adds the values that the team has never had to the present round."""
        known = {(term.name, term.value) for term in self._terms}
        self._add({name: value for name, value in _values_of(budget).items() if (name, value) not in known})

    def replace(self, budget: BudgetSettings) -> None:
        """Begins a new round with these values."""
        self._round += 1
        self._add(_values_of(budget))

    def applied_to(self, budget: BudgetSettings) -> BudgetSettings:
        for term in self._terms:
            if term.round != self._round:
                continue
            if term.name in THRESHOLDS:
                stricter = min(getattr(budget, term.name), self._amount_of(term))
                budget = budget.model_copy(update={term.name: stricter})
            elif term.value == "project":
                budget = budget.model_copy(update={"period": term.value})
        return budget

    def _amount_of(self, term: Term) -> Decimal:
        """An approval lifts a hard cap that was stated before it."""
        if term.name == "hard_cap_usd" and self._decided.last_approval > term.decisions:
            return max(Decimal(term.value), self._decided.ever_approved_usd)
        return Decimal(term.value)

    def _add(self, values: Mapping[str, str]) -> None:
        terms = [Term(self._round, name, value, self._decided.count) for name, value in values.items()]
        keys = [json.dumps([self._token, *term]) for term in terms]
        self._journal.merge(Record(TERM, key, rank="0", body="") for key in keys)
        self._terms += terms


def _values_of(budget: BudgetSettings) -> dict[str, str]:
    return {name: f"{getattr(budget, name).normalize():f}" for name in THRESHOLDS} | {"period": budget.period}
