"""What the steps of one attempt share."""

from collections.abc import Callable
from typing import Any

from leasing.controller import Desk, Event
from leasing.folders import RunFolder
from leasing.manifest import Manifest
from leasing.rental import Rental
from ledger.balance import Balance, read_balance
from ledger.books import Books
from ledger.leases import Lease
from ledger.settings import BudgetSettings
from providers.machine import runner
from rungway_core.config.settings import Execution
from rungway_core.runs.run import leases_of, work_lock
from rungway_core.work.base import Work
from tasks.secrets import load_secret


class Attempt:
    """Not a dataclass, because Prefect would walk through one, and copy it, on its way into each task.

    It holds nothing that matters after a crash: all of that is in the lease records and the run's folder.
    """

    def __init__(
        self,
        folder: RunFolder,
        work: Work,
        compute: list[dict[str, Any]],
        budget: BudgetSettings,
        execution: Execution,
        publish: Callable[[Event], None],
    ) -> None:
        self.folder, self.work, self.compute, self.budget = folder, work, compute, budget
        self.execution, self.max_runtime_s = execution, min(execution.max_runtime_hours * 3600, work.longest_s)
        about = {"run_id": folder.run_id, "target": work.target}
        self.desk = Desk(
            Books(folder.project), notify=lambda event: publish({**event, **about}), load_secret=load_secret
        )
        self.lock = self.desk.books.lock(work_lock(folder, work.target))
        self.rental: Rental | None = None
        """The lease in hand, from provision to teardown."""
        self._judged: set[str] = set()
        self.previous: Rental | None = None
        self.progress_marks: list[object] = []
        """The state of the work as each lease began."""

    def raise_if_job_failed(self, manifest: Manifest | None) -> None:
        """Once for each lease: as soon as its manifest can be read, which may be only after the pull."""
        if manifest and self.rental and self.rental.name not in self._judged:
            self._judged.add(self.rental.name)
            if self.work.blame_units(self.rental.lease, manifest):
                return
            if error := self.work.failure(manifest, str(self.rental.logs / runner.LOG)):
                raise error

    def owns(self, lease: Lease) -> bool:
        return (lease.run_id, lease.target) == (self.folder.run_id, self.work.target)

    def leases(self) -> list[Lease]:
        return [lease for lease in leases_of(self.folder) if self.owns(lease)]

    def balance(self) -> Balance:
        return read_balance(self.desk.books, self.budget, self.desk.clock.now())

    def unsettled(self) -> list[Lease]:
        """Leases whose machine or results still need a controller."""
        return [lease for lease in self.leases() if lease.is_open or not lease.collected]

    def has_work(self) -> bool:
        return bool(self.unsettled() or self.work.unfinished(self.leases()))
