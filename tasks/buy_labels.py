"""The steps of a run that buys labels. It then books them as any other run does."""

from rungway.leasing.reap import reap
from rungway.settings.project import require_project
from rungway.tasks.attempt import Accounts, step
from rungway.teacher.work import LabelWork


@step("preflight")
def preflight(work: LabelWork, accounts: Accounts) -> None:
    controller = accounts.controller
    for finding in reap(controller, only=lambda lease: lease.calls is not None):
        if finding.action != "left":
            controller.warn(f"Lease {finding.lease} is {finding.action}: {finding.reason}.")
    plan = work.calls_plan(controller)
    if plan.is_paid:
        require_project(work.run.project)
    controller.notify(plan.table())


@step("buy-labels")
def buy_labels(work: LabelWork, accounts: Accounts) -> None:
    work.buy(accounts.controller)


@step("write-sheet")
def write_sheet(work: LabelWork) -> None:
    work.write_sheets()
