"""Step 8: fails the run if the project is over its hard cap. Models and ledger are already written."""

from ledger.gate import level_of, pass_gate, warning_for
from tasks.attempt import Attempt
from tasks.step import step


@step("gate")
def gate(attempt: Attempt) -> None:
    spent, budget = attempt.balance().spent, attempt.budget
    if message := warning_for(spent, budget):
        level = level_of(spent, budget)
        attempt.desk.notify({"event": "budget_level", "level": level, "total_usd": float(spent), "message": message})
    pass_gate(spent, budget)
