"""Step 8: checks the CSV, as it now stands on disk, against its schema."""

from ledger.schema import validate
from tasks.attempt import Attempt, step


@step("validate-ledger")
def validate_ledger(attempt: Attempt) -> None:
    validate(attempt.run.books.sheet(), exact_dates=attempt.config.budget.period == "month")
