"""`rungway resume` for a run whose folder is not here: it was cleaned away, or is a team member's."""

import typer

from rungway.cli.options import Common, Spending
from rungway.cli.terminal import answer, confirm, note, warn
from rungway.jobs.upkeep import look_around
from rungway.leasing.rental import RunFolder
from rungway.leasing.rescue import rescue
from rungway.leasing.reserve import Request
from rungway.leasing.signals import holding_signals
from rungway.ledger.rollup import roll_up
from rungway.reports.refresh import refresh_project_page
from rungway.wording import short


def rescue_without_folder(run_id: str, spending: Spending, common: Common) -> None:
    """Returns only if the run has nothing left to collect."""
    controller = common.controller()
    look_around(controller)
    leases = [lease for lease in controller.books.select(run_id=run_id) if lease.needs_controller and not lease.calls]
    if not leases:
        return
    config = common.load(cap=spending.cap)
    folder = RunFolder(controller.books.folder, run_id)
    note(
        f"Run {run_id} has no folder here, so it cannot continue. Its results are downloaded, which may rent a machine."
    )
    confirm(spending.yes)
    with holding_signals() as controller.cancelled:
        try:
            rescue(controller, Request(run_id, leases[0].target, config.budget, config.max_runtime_hours * 3600))
        finally:
            roll_up(controller.books)
    document = {"run_id": run_id, "status": "collected", "outputs": folder.path}
    answer(common.as_json, document, f"The results of run {run_id} are in {short(folder.path)}.")
    refresh_project_page(common.root(), warn)
    raise typer.Exit
