"""Step 7: checks the CSV, as it now stands on disk, against its schema."""

from ledger.schema import validate
from tasks.attempt import Attempt
from tasks.publishing import step


@step("validate-ledger")
def validate_ledger(attempt: Attempt) -> None:
    validate(attempt.desk.books.sheet(), exact_dates=attempt.budget.period == "month")
