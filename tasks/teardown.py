"""Step 5: ends the machine and confirms that it is gone."""

from leasing.teardown import tear_down
from tasks.attempt import Attempt
from tasks.publishing import step


@step("teardown")
def teardown(attempt: Attempt) -> None:
    if (rental := attempt.rental) is None:
        return
    attempt.rental, attempt.previous = None, rental
    tear_down(rental)
    lease = rental.lease
    cost = lease.cost(attempt.desk.clock.now())
    attempt.desk.notify({"event": "lease_ended", "lease": lease.name, "outcome": lease.outcome, "lease_usd": cost})
