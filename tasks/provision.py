"""Step 2: takes over the lease that a dead controller left, or reserves and rents a new one."""

from dataclasses import replace
from functools import cache

from rungway.errors import ConfigError, JobError
from rungway.jobs.demand import ranking, seconds_to_reserve
from rungway.jobs.events import LeaseStarted, Renting
from rungway.leasing.failover import rent
from rungway.leasing.rental import Rental
from rungway.leasing.rescue import take_over
from rungway.ledger.errors import BudgetError
from rungway.providers.protocol import Offer
from rungway.tasks.attempt import Attempt, step

BARREN_LEASES = 2


@step("provision")
def provision(attempt: Attempt) -> None:
    rental = _reattach(attempt)
    reattached = rental is not None
    attempt.rental = rental = rental or _rent(attempt)
    if rental is None:
        return
    units, spent = attempt.target.unfinished(), attempt.run.spent(but=rental.name)
    attempt.controller.notify(LeaseStarted(lease=rental.lease, reattached=reattached, units=units, run_usd=spent))


def _reattach(attempt: Attempt) -> Rental | None:
    taken = (take_over(attempt.controller, lease, attempt.request) for lease in attempt.unsettled())
    return next(filter(None, taken), None)


def _rent(attempt: Attempt) -> Rental | None:
    target, leases = attempt.target, attempt.target.leases()
    if not (unfinished := target.unfinished()):  # that `reap` collected the finished job
        return None
    if not attempt.run.exists:
        raise ConfigError(
            f"{attempt.run.path} was deleted or moved while the run went on, so no more is rented for it."
        )
    last = attempt.previous
    if last and last.exhausts and last.lease.outcome == "expired" and target.resumable:
        raise BudgetError(f"{target.name} stopped, with its checkpoints pulled, because it reached {last.exhausts}")
    mark = _insist_on_progress(attempt, unfinished)

    estimate_of = cache(target.estimate)

    def needs_s(offer: Offer) -> float | None:
        guess = seconds_to_reserve(offer, estimate_of(offer))  # each lease that ran out shows it to be too low
        return guess and guess * 2 ** sum(lease.outcome == "expired" for lease in leases)

    rank = ranking(estimate_of, attempt.config.strategy)
    request = replace(attempt.request, needs_s=needs_s, side_by_side=target.side_by_side, rank=rank, unfit=target.unfit)
    attempt.controller.notify(Renting())
    providers = [attempt.controller.provider(entry) for entry in target.compute]
    rental = rent(attempt.controller, request, providers, lambda offer: target.job(offer, leases), target.offers_of)
    attempt.progress_marks.append(mark)
    return rental


def _insist_on_progress(attempt: Attempt, unfinished: list[str]) -> object:
    """Gives the state of the work, for the next lease to be compared with."""
    files = sorted(path for path in attempt.run.checkpoints(attempt.target.name).rglob("*") if path.is_file())
    mark = unfinished, [(path, path.stat().st_mtime_ns) for path in files]
    if attempt.progress_marks[-BARREN_LEASES:] == [mark] * BARREN_LEASES:
        endings = " and ".join(str(lease.outcome) for lease in attempt.target.leases()[-BARREN_LEASES:])
        run_id, last = attempt.run.run_id, attempt.previous
        barren = f"{attempt.target.name} made no progress in {BARREN_LEASES} leases in a row ({endings})"
        if last and last.cut_short and last.lease.outcome == "expired":
            raise BudgetError(f"{barren}, which the caps cut short. To go on: `rungway resume {run_id} --cap USD`.")
        raise JobError(f"{barren}, so no more are rented. See `rungway logs {run_id}`.")
    return mark
