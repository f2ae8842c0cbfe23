"""Step 2: takes over the lease that a dead controller left, or reserves and rents a new one."""

from functools import cache

from leasing.failover import rent
from leasing.recover import recover
from leasing.rental import Rental
from leasing.reserve import Request
from ledger.errors import BudgetError
from providers.protocol import Offer
from rungway_core.errors import ConfigError, JobError
from rungway_core.runs.run import spent_by
from rungway_core.work.base import ranking, seconds_to_reserve
from tasks.attempt import Attempt
from tasks.publishing import step

BARREN_LEASES = 2


@step("provision")
def provision(attempt: Attempt) -> None:
    rental = _reattach(attempt)
    reattached = rental is not None
    attempt.rental = rental = rental or _rent(attempt)
    if rental is None:
        return
    lease = rental.lease
    attempt.desk.notify(
        {
            "event": "lease_started",
            "lease": lease.name,
            "place": " ".join(filter(None, (lease.provider, lease.gpu, lease.datacenter))),
            "deadline": lease.deadline,
            "reattached": reattached,
            "units": attempt.work.unfinished(attempt.leases()),
            "run_usd": spent_by(attempt.folder),
        }
    )


def _reattach(attempt: Attempt) -> Rental | None:
    desk = attempt.desk
    for lease in attempt.unsettled():
        if lease.owner != desk.books.copy_id():
            raise ConfigError(f"Lease {lease.name} was rented by another copy of this project. Resume the run there.")
        while not (rental := Rental.adopt(desk, lease.name)):  # a `reap` is looking at it
            desk.clock.sleep(0.2)
        if rental.lease.is_open:
            return rental
        if not rental.lease.collected:
            try:
                recover(rental, Request(attempt.folder.run_id, lease.target, attempt.budget, attempt.max_runtime_s))
            except BaseException:
                rental.release()
                raise
            return rental
        rental.release()
    return None


def _rent(attempt: Attempt) -> Rental | None:
    work, leases = attempt.work, attempt.leases()
    if not (unfinished := work.unfinished(leases)):  # that `reap` collected the finished job
        return None
    last = attempt.previous
    if last and last.exhausts and last.lease.outcome == "expired" and work.resumable:
        raise BudgetError(f"{work.target} stopped, with its checkpoints pulled, because it reached {last.exhausts}")
    _insist_on_progress(attempt, unfinished)

    estimate_of = cache(work.estimate)

    def needs_s(offer: Offer) -> float | None:
        guess = seconds_to_reserve(offer, estimate_of(offer))  # each lease that ran out shows it to be too low
        return guess and guess * 2 ** sum(lease.outcome == "expired" for lease in leases)

    request = Request(
        attempt.folder.run_id,
        work.target,
        attempt.budget,
        attempt.max_runtime_s,
        needs_s,
        side_by_side=work.side_by_side,
        rank=ranking(estimate_of, attempt.execution.strategy),
        unfit=work.unfit,
    )
    attempt.desk.notify({"event": "renting"})
    providers = [attempt.desk.provider(entry) for entry in attempt.compute]
    return rent(attempt.desk, request, providers, lambda offer: work.job(offer, leases))


def _insist_on_progress(attempt: Attempt, unfinished: list[str]) -> None:
    files = sorted(path for path in attempt.folder.checkpoints(attempt.work.target).rglob("*") if path.is_file())
    mark = unfinished, [(path, path.stat().st_mtime_ns) for path in files]
    if attempt.progress_marks[-BARREN_LEASES:] == [mark] * BARREN_LEASES:
        endings = " and ".join(str(lease.outcome) for lease in attempt.leases()[-BARREN_LEASES:])
        run_id, last = attempt.folder.run_id, attempt.previous
        barren = f"{attempt.work.target} made no progress in {BARREN_LEASES} leases in a row ({endings})"
        if last and last.cut_short and last.lease.outcome == "expired":
            raise BudgetError(f"{barren}, which the caps cut short. To go on: `rungway resume {run_id} --cap USD`.")
        raise JobError(f"{barren}, so no more are rented. See `rungway logs {run_id}`.")
    attempt.progress_marks.append(mark)
