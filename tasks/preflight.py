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
    controller, run, target = attempt.controller, attempt.run, attempt.target
    attempt.held.enter_context(run.locked("run", target.name))
    attempt.has_lock = True
    # Our own leases are left to provision, which reattaches to them and learns how their jobs ended.
    # What the inventory turns up counts against the caps from here on, and is left to `rungway reap`.
    take_inventory(controller, map(controller.provider, target.compute))
    ours = run.run_id, target.name
    for finding in reap(controller, only=lambda lease: (lease.run_id, lease.target) != ours and not lease.found):
        if finding.action != "left":
            controller.warn(
                f"Lease {finding.lease} of an earlier run is {finding.action}: {finding.reason.rstrip('.')}."
            )
    for lease in (lease for lease in target.leases() if lease.results_in and not run.logs(lease.name).exists()):
        controller.warn(f"A team member collected the results of {lease.name}. They are in {lease.results_in}.")
    if not attempt.unsettled():  # a broken ledger blocks renting, but never the rescue of what is already rented
        attempt.balance()
        if run.config.copy_to:
            check_destination(run.config.copy_to)
        if target.unfinished():
            plan = Plan(controller, [target])
            for message in plan.notes:
                controller.warn(message)
            controller.notify(Table(subject="plan", rows=quote_table(plan.quotes[target.name])))
