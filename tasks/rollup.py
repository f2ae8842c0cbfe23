"""Step 6: books the closed leases in the CSV, and then does the part of the work that needed no machine."""

from ledger.rollup import roll_up
from tasks.attempt import Attempt
from tasks.publishing import step


@step("rollup")
def rollup(attempt: Attempt) -> None:
    try:
        roll_up(attempt.desk.books)
    finally:
        if attempt.lock.is_locked:  # or another controller has this work
            attempt.work.finish(lambda: not attempt.desk.cancelled())
