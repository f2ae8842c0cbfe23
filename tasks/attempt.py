"""What the steps of one attempt share, and how a step becomes a Prefect task."""

import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, cast

from prefect import State, Task, task
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from rungway.errors import JobError, TransientJobError
from rungway.jobs.run import Run
from rungway.jobs.work import Target
from rungway.leasing.controller import Controller
from rungway.leasing.errors import DownloadError
from rungway.leasing.manifest import Manifest, parse_manifest
from rungway.leasing.rental import Rental
from rungway.leasing.reserve import Request
from rungway.ledger.balance import Balance, read_balance
from rungway.ledger.books import Books
from rungway.ledger.leases import NOT_STARTED, Lease
from rungway.providers.errors import AccountError
from rungway.providers.machine import layout
from rungway.tasks.publishing import publish
from rungway.tasks.states import SIGNALLED, state_for


def step(name: str) -> Callable[[Callable[..., None]], Task[..., Any]]:
    """A step is never cached or persisted, since a retry would be handed a machine that is already gone.

    It has no tags either, since a task with any tag cannot start while the API is down, and teardown must.
    """

    def decorate(body: Callable[..., None]) -> Task[..., Any]:
        @wraps(body)
        def run_body(*arguments: Any, **named: Any) -> State[Any] | None:
            try:
                body(*arguments, **named)
            except (Exception, *SIGNALLED) as error:
                context = TaskRunContext.get()
                if context is None or context.task.name != name:  # it was called as a plain function
                    raise
                return state_for(error)
            return None

        return task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)(run_body)

    return decorate


@cache
def load_secret(name: str) -> str:
    """Reads it once for each process, so that a later outage of the API cannot hold up a machine's teardown."""
    try:
        return str(cast("Secret[str]", Secret.load(name)).get())
    except Exception as error:
        raise AccountError(f"The Prefect Secret block {name!r} could not be read ({type(error).__name__}).") from None


def flow_controller(project: Path, run_id: str, target: str = "") -> Controller:
    return Controller(
        Books(project, load_secret), notify=partial(publish, run_id=run_id, target=target), load_secret=load_secret
    )


def _symptom(manifest: Manifest) -> object:
    """How a job failed, without the addresses, paths and counts that differ from one machine to the next."""
    words = re.sub(r"\S*\d\S*", "", manifest.error.message) if manifest.error else None
    return manifest.outcome, manifest.exit_code, words


class Accounts:
    """What the steps that book a run's costs need.

    It is not a dataclass, because Prefect would copy one on its way into each task.
    """

    def __init__(self, run: Run, target: str) -> None:
        self.run = run
        self.config = run.config
        self.controller = flow_controller(run.project, run.run_id, target)
        self.controller.books.join(self.config.budget)

    def balance(self) -> Balance:
        return read_balance(self.controller.books, self.config.budget, self.controller.clock.now())


class Attempt(Accounts):
    """One try at taking a target through the steps. All that matters after a crash is in the leases and the run."""

    def __init__(self, target: Target) -> None:
        super().__init__(target.run, target.name)
        self.target = target
        longest_s = min(self.config.max_runtime_hours * 3600, target.longest_s)
        self.request = Request(self.run.run_id, target.name, self.config.budget, longest_s)
        self.held = ExitStack()
        self.has_lock = False
        self.rental: Rental | None = None
        """The lease in hand, from provision to teardown."""
        self.previous: Rental | None = None
        """The lease that was last torn down."""
        self.progress_marks = self.run.progress_marks.setdefault(target.name, [])
        self._judged: set[str] = set()

    def raise_if_job_failed(self, manifest: Manifest | None) -> None:
        """Judges each lease once: as soon as its manifest can be read, which may be only after the download."""
        rental = self.rental
        if manifest is None or rental is None or rental.name in self._judged:
            return
        self._judged.add(rental.name)
        try:
            self.target.judge(rental.lease, manifest, str(rental.logs / layout.LOG))
        except TransientJobError as error:
            if self._failed_so_before(rental, manifest):
                raise JobError(f"{error}\nThe machine before it failed the same way, so no more are rented.") from None
            raise

    def _failed_so_before(self, rental: Rental, manifest: Manifest) -> bool:
        """It goes by the run's files, so it holds across retries of the flow, and after `resume`."""
        earlier = [
            lease for lease in self.target.leases() if lease.name != rental.name and lease.outcome not in NOT_STARTED
        ]
        if not earlier:
            return False
        with suppress(OSError, DownloadError):
            last = parse_manifest((self.run.logs(earlier[-1].name) / layout.MANIFEST).read_bytes())
            return _symptom(last) == _symptom(manifest)
        return False

    def unsettled(self) -> list[Lease]:
        return [lease for lease in self.target.leases() if lease.needs_controller]

    def has_work(self) -> bool:
        return bool(self.unsettled() or self.target.unfinished())
