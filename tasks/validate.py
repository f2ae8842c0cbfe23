"""Step 8: checks the CSV, as it now stands on disk, against its schema."""

from rungway.tasks.attempt import Attempt, step


@step("validate-ledger")
def validate_ledger(attempt: Attempt) -> None:
    attempt.controller.books.check_sheet(exact_dates=attempt.config.budget.period == "month")
