"""The caps that apply to one reservation, and the room under each."""

from dataclasses import dataclass
from decimal import Decimal

from rungway.ledger.balance import Balance, freed_by_the_month, may_go_by_the_month, total
from rungway.ledger.books import Books
from rungway.ledger.errors import BudgetError
from rungway.ledger.leases import Lease
from rungway.ledger.money import usd
from rungway.ledger.settings import BudgetSettings

APPROVE = "`rungway ledger approve --up-to USD --reason TEXT`"


@dataclass(frozen=True)
class Limit:
    name: str
    cap: Decimal
    spent: Decimal
    holders: dict[str, Decimal]
    """What each open lease under this cap holds."""
    advice: str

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

    budget, approved = balance.budget, balance.decided.approved_usd
    of_run = [lease for lease in balance.unsettled if lease.run_id == run_id]
    everyone = holders(balance.unsettled)
    limits = [
        Limit(
            "the project's hard cap",
            budget.hard_cap_usd,
            balance.spent,
            everyone,
            balance.overruled or f"To go on, raise budget.hard_cap_usd in rungway.yaml and record why with {APPROVE}.",
        ),
        Limit(
            "the approved amount" if approved > budget.soft_cap_usd else "the project's soft cap",
            max(budget.soft_cap_usd, approved),
            balance.spent,
            everyone,
            f"To go on, record a decision with {APPROVE}.",
        ),
        Limit(
            "the run's cap",
            budget.run_cap,
            total(balance.charges, run_id=run_id),
            holders(of_run),
            f"To go on: `rungway resume {run_id} --cap USD`.",
        ),
    ]
    if (rung_cap := budget.rung_caps_usd.get(target)) is not None:
        limits.append(
            Limit(
                f"the cap for {target}",
                rung_cap,
                total(balance.charges, run_id=run_id, target=target),
                holders([lease for lease in of_run if lease.target == target]),
                f"To go on, raise budget.rung_caps_usd.{target} in rungway.yaml, then `rungway resume {run_id}`.",
            )
        )
    return limits


def check_budget_was_not_loosened(books: Books, balance: Balance, budget: BudgetSettings) -> None:
    """Editing one line must not be enough to undo the cap that money was already spent under."""
    if books.team:  # its terms are in the balance already
        return
    recorded, decided = balance.highest_cap_usd, balance.decided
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
