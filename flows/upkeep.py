"""The `reap` and `reconcile` flows, which run on a schedule and never rent anything."""

from prefect import flow, get_run_logger

from rungway.flows.parameters import FilledForm, with_form
from rungway.jobs.upkeep import join_team, look_around
from rungway.ladder.orphans import score_reaped
from rungway.leasing.errors import StillBillingError
from rungway.leasing.reap import reap_and_book
from rungway.leasing.reconcile import reconcile as reconcile_leases
from rungway.leasing.signals import holding_signals
from rungway.ledger.errors import LedgerError
from rungway.reports.refresh import refresh_project_page
from rungway.settings.about import Form
from rungway.settings.project import find_project
from rungway.tasks.attempt import flow_controller


@flow(name="reap", flow_run_name="reap", persist_result=False)
@with_form(Form.UPKEEP)
def reap(form: FilledForm) -> None:
    """Rescue, end and book the leases that dead controllers left. It fails while a machine may still be billing."""
    controller = flow_controller(find_project(form.project), "reap")
    for message in look_around(controller, tidy=True):
        get_run_logger().warning(message)
    with holding_signals() as controller.cancelled:
        findings, ledger_problem = reap_and_book(controller)
    score_reaped(controller.books, findings)
    for finding in findings:
        get_run_logger().info("%s: %s: %s", finding.lease, finding.action, finding.reason)
    if findings:
        refresh_project_page(controller.books.root, get_run_logger().warning)
    billing = [f"{finding.lease}: {finding.reason}" for finding in findings if finding.action == "still-billing"]
    if billing:
        raise StillBillingError("\n".join(billing))
    if ledger_problem:
        raise LedgerError(ledger_problem)


@flow(name="reconcile", flow_run_name="reconcile", persist_result=False)
@with_form(Form.UPKEEP)
def reconcile(form: FilledForm) -> None:
    """Fill in the billed amounts that the providers have published."""
    controller = flow_controller(find_project(form.project), "reconcile")
    join_team(controller)
    for line in reconcile_leases(controller):
        billed = "" if line.billed_usd is None else f", billed ${line.billed_usd}"
        get_run_logger().info("%s: booked $%s%s: %s", line.lease, line.estimate_usd, billed, line.state)
    refresh_project_page(controller.books.root, get_run_logger().warning)
