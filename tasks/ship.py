"""Makes the model to hand over. It comes after every teardown, so none of it is billed."""

from rungway_core.work.base import Work
from tasks.attempt import step


@step("ship")
def ship(work: Work) -> None:
    work.ship()
