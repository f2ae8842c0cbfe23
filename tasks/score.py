"""Step 7: does the part of the work that needs no machine: the probe's fits, the scores and a batch's unpacking."""

from rungway.tasks.attempt import Attempt, step


@step("score")
def score(attempt: Attempt) -> None:
    if attempt.has_lock:  # otherwise another controller has this target
        attempt.target.score(lambda: not attempt.controller.cancelled())
