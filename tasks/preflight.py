"""Step 1: everything that can go wrong for free goes wrong here."""

from rungway.jobs.copies import check_destination
from rungway.jobs.demand import quote_table
from rungway.jobs.events import Table
from rungway.jobs.plan import Plan
from rungway.leasing.inventory import take_inventory
from rungway.leasing.reap import reap
from rungway.tasks.attempt import Attempt, step


@step("preflight")
def preflight(attempt: Attempt) -> None:
    run, target = attempt.run, attempt.target
    attempt.held.enter_context(run.locked("run", target.name))
    attempt.has_lock = True
    _reap_earlier_runs(attempt)
    for lease in target.leases():
        if lease.results_in and not run.logs(lease.name).exists():
            attempt.controller.warn(
                f"A team member downloaded the results of {lease.name}. They are in {lease.results_in}."
            )
    if attempt.unsettled():  # a broken ledger blocks renting, but never the rescue of what is already rented
        return
    attempt.balance()
    if run.config.copy_to:
        check_destination(run.config.copy_to)
    if target.unfinished():
        _show_plan(attempt)


def _reap_earlier_runs(attempt: Attempt) -> None:
    """Our own leases are left to provision, which reattaches to them and learns how their jobs ended.

    What the inventory turns up counts against the caps from here on, and is left to `rungway reap`.
    """
    controller = attempt.controller
    take_inventory(controller, map(controller.provider, attempt.target.compute))
    ours = attempt.run.run_id, attempt.target.name
    for finding in reap(controller, only=lambda lease: (lease.run_id, lease.target) != ours and not lease.found):
        if finding.action != "left":
            reason = finding.reason.rstrip(".")
            controller.warn(f"Lease {finding.lease} of an earlier run is {finding.action}: {reason}.")


def _show_plan(attempt: Attempt) -> None:
    plan = Plan(attempt.controller, [attempt.target])
    for message in plan.notes:
        attempt.controller.warn(message)
    attempt.controller.notify(Table(subject="plan", rows=quote_table(plan.quotes[attempt.target.name])))
