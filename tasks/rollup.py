"""Step 6: books the closed leases in the CSV, and the staged data that is still kept."""

from rungway.jobs.upkeep import tend_staged_data
from rungway.leasing.staged import billing_data
from rungway.ledger.rollup import roll_up
from rungway.tasks.attempt import Accounts, step


@step("rollup")
def rollup(accounts: Accounts) -> None:
    if billing_data(accounts.controller) and not accounts.controller.cancelled():
        for message in tend_staged_data(accounts.controller, accounts.config):
            accounts.controller.warn(message)
    roll_up(accounts.controller.books)
