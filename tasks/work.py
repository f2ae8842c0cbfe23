"""What the eight steps need to know about the thing that is being run. A rung and a command are both work."""

from typing import Protocol

from leasing.manifest import Manifest
from ledger.leases import Lease
from providers.job import Job
from providers.protocol import Offer
from trainer.batch_table import BatchRow


class Work(Protocol):
    target: str
    """Its name in the ledger, and its folder in the run."""
    resumable: bool
    """Whether it may go on with a new lease."""
    image: str | None
    batch_table: dict[str, BatchRow]

    def prepare(self) -> None:
        """Checks all that can be checked for free, and creates the run if it does not exist."""

    def unfinished(self, leases: list[Lease]) -> list[str]:
        """The units that are left, given the leases that this work has had."""

    def job(self, offer: Offer, leases: list[Lease]) -> Job:
        """The unfinished units with their checkpoints. Raises if they may not be started again."""

    def needs_s(self, offer: Offer) -> float | None:
        """A generous guess at the job's time. None reserves the whole cap."""

    def failure(self, manifest: Manifest, log: str) -> Exception | None:
        """The error that a job's end amounts to. None if it is done, or goes on with a new lease."""
