"""Makes the model to hand over. It comes after every teardown, so none of it is billed."""

from rungway_core.work.ladder import LadderWork
from tasks.attempt import step


@step("ship")
def ship(work: LadderWork) -> None:
    work.ship()
