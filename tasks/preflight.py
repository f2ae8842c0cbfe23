"""Step 1: everything that can go wrong for free goes wrong here."""

from typing import Any

from filelock import Timeout

from leasing.folders import RunFolder
from leasing.reap import reap
from rungway_core.config.settings import Experiment
from rungway_core.planning.offers import survey
from rungway_core.planning.plan import offer_table, plan_offers
from rungway_core.runs.copies import check_destination
from rungway_core.runs.run import busy
from rungway_core.runs.training_data import draft_run
from tasks.attempt import Attempt
from tasks.publishing import step


@step("preflight")
def preflight(attempt: Attempt) -> None:
    desk = attempt.desk
    try:
        attempt.lock.acquire(timeout=1)
    except Timeout:
        raise busy(attempt.folder) from None
    # Our own leases are left to provision, which reattaches to them and learns how their jobs ended.
    for finding in reap(desk, only=lambda lease: not attempt.owns(lease)):
        if finding.action != "left":
            message = f"Lease {finding.lease} of an earlier run is {finding.action}: {finding.reason}"
            desk.notify({"event": "warning", "message": message.rstrip(".") + "."})
    work, execution = attempt.work, attempt.execution
    work.prepare()
    if not attempt.unsettled():  # a broken ledger blocks renting, but never the rescue of what is already rented
        attempt.balance()
        if execution.copy_to:
            check_destination(execution.copy_to)
        if attempt.has_work():
            found = survey(desk, attempt.compute, work.image, execution.batch_table)
            for message in found.notes:
                desk.notify({"event": "warning", "message": message})
            lines = plan_offers(work, found.offers, execution.strategy)
            desk.notify({"event": "plan", "rows": offer_table(lines)})


@step("preflight")
def create_run(folder: RunFolder, experiment: Experiment, overrides: dict[str, Any]) -> None:
    """The part of preflight that a ladder does once for all of its rungs."""
    draft_run(experiment).create(folder, overrides)
