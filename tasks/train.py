"""Step 3: follows the job until it ends, and fails if the job did. It is cancelled if it is told to stop first."""

from contextlib import suppress

from rungway.leasing.download import final_manifest
from rungway.leasing.errors import Cancelled, DownloadError
from rungway.leasing.watch import watch
from rungway.providers.errors import ProviderError
from rungway.tasks.attempt import Attempt, step


@step("train")
def train(attempt: Attempt) -> None:
    rental = attempt.rental
    if rental is None:
        return
    if rental.lease.is_open:
        watch(rental)
    if rental.lease.outcome == "cancelled" and attempt.controller.cancelled():
        raise Cancelled
    manifest = None
    with suppress(ProviderError, DownloadError):  # persist tries harder, and reports
        manifest = final_manifest(rental)
    attempt.raise_if_job_failed(manifest)
