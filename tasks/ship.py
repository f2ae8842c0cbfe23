"""Makes the model to hand over. It comes after every teardown, so none of it is billed."""

from rungway.ladder.work import LadderWork
from rungway.tasks.attempt import step


@step("ship")
def ship(work: LadderWork) -> None:
    work.ship()
