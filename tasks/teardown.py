"""Step 5: ends the machine and confirms that it is gone."""

from rungway.jobs.events import LeaseEnded
from rungway.leasing.teardown import tear_down
from rungway.tasks.attempt import Attempt, step


@step("teardown")
def teardown(attempt: Attempt) -> None:
    rental = attempt.rental
    if rental is None:
        return
    attempt.rental = None
    attempt.previous = rental
    tear_down(rental)
    cost = rental.lease.cost(rental.lease.gone_at or rental.lease.paid_until)
    attempt.controller.notify(LeaseEnded(lease=rental.lease, lease_usd=cost))
