"""Step 6: books the closed leases in the CSV."""

from ledger.rollup import roll_up
from tasks.attempt import Attempt, step


@step("rollup")
def rollup(attempt: Attempt) -> None:
    roll_up(attempt.controller.books)
