"""Step 8: checks the CSV, as it now stands on disk, against its schema."""

from rungway.tasks.attempt import Accounts, step


@step("validate-ledger")
def validate_ledger(accounts: Accounts) -> None:
    accounts.controller.books.check_sheet(exact_dates=accounts.config.budget.period == "month")
