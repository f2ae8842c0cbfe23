"""Step 4: downloads outputs and checkpoints, verified by hash, before the machine goes."""

from contextlib import suppress

from rungway.leasing.download import collect, final_manifest
from rungway.leasing.errors import ResultsWaitingError
from rungway.tasks.attempt import Attempt, step


@step("persist")
def persist(attempt: Attempt) -> None:
    rental = attempt.rental
    if rental is None:
        return
    with suppress(ResultsWaitingError):  # provision recovers them, once this lease is closed
        collect(rental)
        attempt.raise_if_job_failed(final_manifest(rental))
