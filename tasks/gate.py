"""Step 8: fails the run if the project is over its hard cap. Models and ledger are already written."""

from ledger.gate import level_of, pass_gate, warning_for
from ledger.money import usd
from tasks.attempt import Attempt
from tasks.publishing import step


@step("gate")
def gate(attempt: Attempt) -> None:
    balance, budget, notify = attempt.balance(), attempt.budget, attempt.desk.notify
    spent, level = balance.spent, level_of(balance.spent, budget)
    amounts = {
        "Spent by this run": balance.spent_by(attempt.folder.run_id),
        "This run's cap": budget.run_cap,
        "Spent by the project": spent,
        "Held by open leases": balance.held,
        "Review threshold": budget.review_usd,
        "Soft cap": budget.soft_cap_usd,
        "Hard cap": budget.hard_cap_usd,
    }
    rows = [["Budget", "Amount"], ["Level", level], *([name, usd(amount)] for name, amount in amounts.items())]
    notify({"event": "budget", "rows": rows})
    if message := warning_for(spent, budget):
        notify({"event": "budget_level", "level": level, "total_usd": float(spent), "message": message})
    pass_gate(spent, budget)
