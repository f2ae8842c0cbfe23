"""What the steps of one attempt share, and how a step becomes a Prefect task."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import cast

from prefect import Task, task
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE

from leasing.controller import Controller
from leasing.rental import Rental
from leasing.reserve import Request
from leasing.transfer import Manifest
from ledger.balance import Balance, read_balance
from ledger.books import Books
from ledger.leases import Lease
from providers.errors import AccountError
from providers.machine import runner
from rungway_core.work.base import Target
from tasks.publishing import publish


def step(name: str) -> Callable[[Callable[..., None]], Task[..., None]]:
    """Never cached or persisted: a retry would be handed a machine that is already gone.

    Never tagged either: a task with any tag cannot start while the API is down, and teardown must.
    """
    return task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)


@cache
def load_secret(name: str) -> str:
    """Read once for each process, so that a later outage of the API cannot keep a machine from being torn down."""
    try:
        return str(cast("Secret[str]", Secret.load(name)).get())
    except Exception as error:
        raise AccountError(f"The Prefect Secret block {name!r} could not be read ({type(error).__name__}).") from None


def flow_controller(project: Path, run_id: str, target: str = "") -> Controller:
    return Controller(Books(project), notify=partial(publish, run_id=run_id, target=target), load_secret=load_secret)


class Attempt:
    """Not a dataclass, because Prefect would walk through one, and copy it, on its way into each task.

    It holds nothing that matters after a crash: all of that is in the lease records and the run's folder.
    """

    def __init__(self, target: Target) -> None:
        self.target, self.run, self.config = target, target.run, target.run.config
        self.controller = flow_controller(self.run.project, self.run.run_id, target.name)
        longest_s = min(self.config.max_runtime_hours * 3600, target.longest_s)
        self.request = Request(self.run.run_id, target.name, self.config.budget, longest_s)
        self.held, self.has_lock = ExitStack(), False
        self.rental: Rental | None = None
        """The lease in hand, from provision to teardown."""
        self.previous: Rental | None = None
        self.progress_marks: list[object] = []
        """The state of the work as each lease began."""
        self._judged: set[str] = set()

    def raise_if_job_failed(self, manifest: Manifest | None) -> None:
        """Once for each lease: as soon as its manifest can be read, which may be only after the pull."""
        if manifest and self.rental and self.rental.name not in self._judged:
            self._judged.add(self.rental.name)
            self.target.judge(self.rental.lease, manifest, str(self.rental.logs / runner.LOG))

    def balance(self) -> Balance:
        return read_balance(self.run.books, self.config.budget, self.controller.clock.now())

    def unsettled(self) -> list[Lease]:
        return [lease for lease in self.target.leases() if lease.needs_controller]

    def has_work(self) -> bool:
        return bool(self.unsettled() or self.target.unfinished())
