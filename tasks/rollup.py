"""Step 6: books the closed leases in the CSV, and the staged data that is still kept."""

from leasing.staged import billing_data
from ledger.rollup import roll_up
from rungway_core.upkeep import tend_staged_data
from tasks.attempt import Attempt, step


@step("rollup")
def rollup(attempt: Attempt) -> None:
    if billing_data(attempt.controller) and not attempt.controller.cancelled():
        for message in tend_staged_data(attempt.controller, attempt.config):
            attempt.controller.warn(message)
    roll_up(attempt.controller.books)
