"""The project's runs, each with its kind, status and cost."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from rungway.errors import ConfigError
from rungway.jobs.run import NewerRunError, Run, run_ids
from rungway.jobs.status import INTERRUPTED, status_by_machines, status_of
from rungway.ladder.kinds import work_of
from rungway.ledger.balance import charges_so_far, total
from rungway.ledger.books import Books
from rungway.ledger.leases import Lease
from rungway.trainer.runtime.model_spec import SHIP

DAMAGED = "damaged"
NEWER = "newer"


@dataclass(frozen=True)
class ListedRun:
    run_id: str
    name: str | None
    kind: str | None
    status: str
    cost_usd: Decimal
    created_at: datetime | None = None
    subject: str = ""
    model_dir: Path | None = None
    """The folder of its shipped model."""
    error: str | None = None


def list_runs(books: Books) -> list[ListedRun]:
    """Gives the newest first. A run whose folder is gone is listed while it has a machine or results to collect."""
    books.share()
    charges = defaultdict(list)
    for charge in charges_so_far(books, datetime.now(UTC)):
        charges[charge.run_id].append(charge)
    leases = defaultdict(list)
    owners = books.owners()
    for lease in books.select():
        if lease.owner in owners or not lease.needs_controller:  # what another project left is its own to settle
            leases[lease.run_id].append(lease)
    unsettled = [run_id for run_id in leases if any(lease.needs_controller for lease in leases[run_id])]
    return [
        _listed(Run(books.root, run_id, books), leases[run_id], total(charges[run_id]))
        for run_id in sorted({*run_ids(books.root), *unsettled}, reverse=True)
    ]


def _listed(run: Run, leases: list[Lease], cost_usd: Decimal) -> ListedRun:
    try:
        work = work_of(run.load())
        status = status_of(work, leases)
    except ConfigError as error:
        return ListedRun(run.run_id, None, None, _unreadable_status(run, leases, error), cost_usd, error=str(error))
    return ListedRun(
        run_id=run.run_id,
        name=run.record.name,
        kind=work.kind,
        status=status.listed_as,
        cost_usd=cost_usd,
        created_at=run.record.created_at,
        subject=work.subject,
        model_dir=run.outputs(SHIP) if run.outputs(SHIP).is_dir() else None,
        error=status.ending.message if status.ending else None,
    )


def _unreadable_status(run: Run, leases: list[Lease], error: ConfigError) -> str:
    status = status_by_machines(run, leases)
    if status:
        return status.name
    if not run.exists:
        return INTERRUPTED
    return NEWER if isinstance(error, NewerRunError) else DAMAGED
