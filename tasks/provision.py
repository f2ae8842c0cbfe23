"""Step 2: takes over the lease that a dead controller left, or reserves and rents a new one."""

import math
from dataclasses import replace
from functools import cache

from rungway.errors import ConfigError, JobError
from rungway.jobs.demand import ranking, seconds_to_reserve
from rungway.jobs.events import LeaseStarted, Renting
from rungway.leasing.failover import rent
from rungway.leasing.rental import Rental
from rungway.leasing.rescue import take_over
from rungway.ledger.errors import BudgetError
from rungway.ledger.money import usd
from rungway.providers.protocol import Offer
from rungway.spelling import resume
from rungway.tasks.attempt import Attempt, step

BARREN_LEASES = 2


@step("provision")
def provision(attempt: Attempt) -> None:
    rental = _reattach(attempt)
    reattached = rental is not None
    if rental is None:
        rental = _rent(attempt)
    attempt.rental = rental
    if rental is None:
        return
    units = attempt.target.unfinished()
    spent = attempt.run.spent(but=rental.name)
    attempt.controller.notify(LeaseStarted(lease=rental.lease, reattached=reattached, units=units, run_usd=spent))


def _reattach(attempt: Attempt) -> Rental | None:
    for lease in attempt.unsettled():
        if rental := take_over(attempt.controller, lease, attempt.request):
            return rental
    return None


def _rent(attempt: Attempt) -> Rental | None:
    target = attempt.target
    leases = target.leases()
    unfinished = target.unfinished()
    if not unfinished:  # the lease that was taken over had finished the job
        return None
    if not attempt.run.exists:
        raise ConfigError(
            f"{attempt.run.path} was deleted or moved while the run was under way, so no more is rented for it."
        )
    last = attempt.previous
    if last and last.exhausts and last.lease.outcome == "expired" and target.resumable:
        cap = f"{last.exhausts.name} of {usd(last.exhausts.cap)}"
        raise last.exhausts.refusal(
            f"{target.name} stopped, with its checkpoints downloaded, because it reached {cap}."
        )
    mark = _insist_on_progress(attempt, unfinished)

    estimate_of = cache(target.estimate)

    def needs_s(offer: Offer) -> float | None:
        guess = seconds_to_reserve(offer, estimate_of(offer))
        if guess is None:
            return None
        times_too_low = sum(lease.outcome == "expired" for lease in leases)
        return guess * math.pow(2, times_too_low)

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
        run_id = attempt.run.run_id
        last = attempt.previous
        barren = f"{attempt.target.name} made no progress in {BARREN_LEASES} leases in a row ({endings})"
        if last and last.cut_short and last.lease.outcome == "expired":
            advice = f"To continue: {resume(run_id, higher_cap=True, instruction=True)}."
            twice_as_much = 2 * last.lease.reserved_usd
            raise BudgetError(f"{barren}, which the caps cut short. {advice}", advice, next_lease_usd=twice_as_much)
        raise JobError(f"{barren}, so no more are rented. See `rungway logs {run_id}`.")
    return mark
