"""The project's runs, each with its kind, status and cost."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from rungway.errors import ConfigError
from rungway.jobs.ending import CANCELLED, STATUSES, ending_of
from rungway.jobs.run import NewerRunError, Run, run_ids
from rungway.jobs.work import Work
from rungway.ladder.kinds import work_of
from rungway.leasing.rental import has_controller
from rungway.ledger.balance import charges_so_far, total
from rungway.ledger.books import Books
from rungway.ledger.leases import Lease
from rungway.trainer.runtime.model_spec import SHIP

RUNNING, INTERRUPTED, DAMAGED, NEWER = "running", "interrupted", "damaged", "newer"
COMPLETED, FAILED, STILL_BILLING = STATUSES[0], STATUSES[1], STATUSES[5]
BY_OUTCOME = {"cancelled": CANCELLED, "no-capacity": STATUSES[4], "failed": FAILED, "out-of-memory": FAILED}


@dataclass(frozen=True)
class Listed:
    run_id: str
    name: str | None
    kind: str | None
    status: str
    cost_usd: Decimal
    created_at: datetime | None = None
    subject: str = ""
    model_dir: Path | None = None
    """That of its shipped model."""
    error: str | None = None


def list_runs(books: Books) -> list[Listed]:
    """Newest first. A run whose folder is gone is listed for as long as it has a machine or results to collect."""
    costs, waiting = defaultdict(list), defaultdict(list)
    for charge in charges_so_far(books, datetime.now(UTC)):
        costs[charge.run_id].append(charge)
    for lease in (each for each in books.unsettled()[0] if each.needs_controller and each.owner in books.owners()):
        waiting[lease.run_id].append(lease)
    listed = []
    for run_id in sorted({*run_ids(books.root), *waiting}, reverse=True):
        run, cost_usd, leases = Run(books.root, run_id, books), total(costs[run_id]), waiting[run_id]
        try:
            work, ending = work_of(run.load()), ending_of(run)
            ship = run.outputs(SHIP) if run.outputs(SHIP).is_dir() else None
            facts = run.record.created_at, work.subject, ship, ending.message if ending else None
            listed.append(Listed(run_id, run.record.name, work.kind, status_of(work, leases), cost_usd, *facts))
        except ConfigError as error:
            unreadable = NEWER if isinstance(error, NewerRunError) else DAMAGED
            status = _by_machines(run, leases) or (unreadable if run.exists else INTERRUPTED)
            listed.append(Listed(run_id, None, None, status, cost_usd, error=str(error)))
    return listed


def status_of(work: Work, waiting: list[Lease]) -> str:
    """`waiting` are its leases that need a controller. An earlier release, like a killed controller, left no ending."""
    if status := _by_machines(run := work.run, waiting):
        return status
    if (ending := ending_of(run)) and ending.status != STILL_BILLING:
        return ending.status
    if waiting:
        return INTERRUPTED
    if work.is_done():
        return COMPLETED
    return BY_OUTCOME.get(str(leases[-1].outcome), INTERRUPTED) if (leases := run.leases()) else INTERRUPTED


def _by_machines(run: Run, waiting: list[Lease]) -> str | None:
    if run.has_controller or any(has_controller(run.books, lease) for lease in waiting):
        return RUNNING
    return STILL_BILLING if any(lease.is_open for lease in waiting) else None
