"""Step 4: pulls outputs and checkpoints, verified by hash, before the machine goes."""

from leasing.pull import collect
from tasks.attempt import Attempt
from tasks.step import step


@step("persist")
def persist(attempt: Attempt) -> None:
    if attempt.rental:
        collect(attempt.rental)
