"""Step 9: fails the run if the project is over its hard cap. Models and ledger are already written."""

from rungway.jobs.events import BudgetLevel, Table
from rungway.ledger.balance import total
from rungway.ledger.gate import level_of, pass_gate, warning_for
from rungway.ledger.money import usd
from rungway.tasks.attempt import Accounts, step


@step("gate")
def gate(accounts: Accounts) -> None:
    balance = accounts.balance()
    notify = accounts.controller.notify
    budget = balance.budget
    for problem in filter(None, (balance.stale, balance.overruled)):
        accounts.controller.warn(problem)
    spent = balance.spent
    level = level_of(spent, budget)
    amounts = {
        "Spent by this run": total(balance.charges, run_id=accounts.run.run_id),
        "This run's cap": budget.run_cap,
        "Spent by the project": spent,
        "Held by open leases": balance.held,
        "Review threshold": budget.review_usd,
        "Soft cap": budget.soft_cap_usd,
        "Hard cap": budget.hard_cap_usd,
    }
    rows = [["Budget", "Amount"], ["Level", level], *([name, usd(amount)] for name, amount in amounts.items())]
    notify(Table(subject="budget", rows=rows))
    if message := warning_for(spent, budget):
        notify(BudgetLevel(level=level, total_usd=float(spent), message=message))
    pass_gate(spent, budget)
