"""The caps that apply to one reservation, and the room under each."""

from dataclasses import dataclass
from decimal import Decimal

from rungway.ledger.balance import Balance, freed_by_the_month, may_go_by_the_month, note_period, total
from rungway.ledger.books import Books
from rungway.ledger.errors import BudgetError
from rungway.ledger.leases import Lease
from rungway.ledger.money import usd
from rungway.ledger.settings import BudgetSettings
from rungway.spelling import resume

APPROVE = "`rungway ledger approve --up-to USD --reason TEXT`"


@dataclass(frozen=True)
class Limit:
    name: str
    cap: Decimal
    spent: Decimal
    holders: dict[str, Decimal]
    """What each open lease under this cap holds."""
    advice: str
    is_run_cap: bool = False

    def refusal(self, problem: str, next_lease_usd: Decimal | None = None) -> BudgetError:
        return BudgetError(f"{problem} {self.advice}", self.advice if self.is_run_cap else "", next_lease_usd)

    @property
    def unspent(self) -> Decimal:
        return self.cap - self.spent

    @property
    def room(self) -> Decimal:
        return self.unspent - sum(self.holders.values())

    def __str__(self) -> str:
        return f"{self.name} is {usd(self.cap)}, and {usd(self.spent)} of it is spent"


def limits_for(balance: Balance, run_id: str, target: str) -> list[Limit]:
    def holders(leases: list[Lease]) -> dict[str, Decimal]:
        held = {f"{lease.name} (run {lease.run_id})": lease.held(balance.now, balance.owners) for lease in leases}
        return {name: amount for name, amount in held.items() if amount}

    budget = balance.budget
    approved = balance.decided.approved_usd
    held_in_project = holders(balance.unsettled)
    leases_of_run = [lease for lease in balance.unsettled if lease.run_id == run_id]
    raise_hard_cap = f"To continue, raise budget.hard_cap_usd in rungway.yaml and record why with {APPROVE}."
    limits = [
        Limit(
            name="the project's hard cap",
            cap=budget.hard_cap_usd,
            spent=balance.spent,
            holders=held_in_project,
            advice=balance.overruled or raise_hard_cap,
        ),
        Limit(
            name="the approved amount" if approved > budget.soft_cap_usd else "the project's soft cap",
            cap=max(budget.soft_cap_usd, approved),
            spent=balance.spent,
            holders=held_in_project,
            advice=f"To continue, record a decision with {APPROVE}.",
        ),
        Limit(
            name="the run's cap",
            cap=budget.run_cap,
            spent=total(balance.charges, run_id=run_id),
            holders=holders(leases_of_run),
            advice=f"To continue: {resume(run_id, higher_cap=True, instruction=True)}.",
            is_run_cap=True,
        ),
    ]
    if target in budget.rung_caps_usd:
        limits.append(
            Limit(
                name=f"the cap for {target}",
                cap=budget.rung_caps_usd[target],
                spent=total(balance.charges, run_id=run_id, target=target),
                holders=holders([lease for lease in leases_of_run if lease.target == target]),
                advice=(
                    f"To continue, raise budget.rung_caps_usd.{target} in rungway.yaml, then "
                    f"{resume(run_id, instruction=True)}."
                ),
            )
        )
    return limits


def least_unspent(limits: list[Limit]) -> Decimal:
    """A cap that has been passed leaves nothing."""
    return max(min(limit.unspent for limit in limits), Decimal(0))


def accept_terms(books: Books, balance: Balance, budget: BudgetSettings) -> None:
    """Comes before any money is reserved under the `budget`."""
    check_budget_was_not_loosened(books, balance, budget)
    note_period(books.journal, balance.budget.period, balance.decided.count)


def check_budget_was_not_loosened(books: Books, balance: Balance, budget: BudgetSettings) -> None:
    """Editing one line must not be enough to undo the cap that money was already spent under."""
    if books.team:  # A team's terms are in the balance already.
        return
    recorded = balance.highest_cap_usd
    decided = balance.decided
    if recorded and budget.hard_cap_usd > max(recorded, decided.ever_approved_usd):
        raise BudgetError(
            f"The hard cap was raised from {usd(recorded)} to {usd(budget.hard_cap_usd)} without a decision. "
            f"Record one: `rungway ledger approve --up-to {budget.hard_cap_usd:f} --reason TEXT`."
        )
    freed = freed_by_the_month(balance)
    if budget.period == "month" and freed and not may_go_by_the_month(books.journal, decided):
        raise BudgetError(
            f"budget.period was changed to month without a decision, which would free the {usd(freed)} of earlier "
            f"months. Record one: `rungway ledger approve --up-to {budget.soft_cap_usd:f} --reason TEXT`."
        )
