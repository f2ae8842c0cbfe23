"""Step 6: books the closed leases in the CSV, and the staged data that is still kept."""

from rungway.jobs.upkeep import tend_staged_data
from rungway.leasing.staged import billing_data
from rungway.ledger.rollup import roll_up
from rungway.tasks.attempt import Attempt, step


@step("rollup")
def rollup(attempt: Attempt) -> None:
    if billing_data(attempt.controller) and not attempt.controller.cancelled():
        for message in tend_staged_data(attempt.controller, attempt.config):
            attempt.controller.warn(message)
    roll_up(attempt.controller.books)
