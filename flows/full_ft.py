"""What `full-ft` can be made to wait for. Both come before any of its machines is rented."""

from collections.abc import Callable
from decimal import Decimal

from prefect import pause_flow_run, runtime
from prefect.exceptions import FlowPauseTimeout

from flows.chain import Chain
from flows.setup import Setup
from flows.smoke import smoke
from ledger.money import usd
from rungway_core.errors import JobError
from rungway_core.runs.run import leases_of, load_run
from rungway_core.work.smoke import has_passed_smoke
from tasks.publishing import publish

RUNG = "full-ft"
APPROVAL_LIMIT_S = 24 * 3600


def clear_full_ft(setup: Setup, prepare: Callable[[], None] = lambda: None) -> None:
    needed, folder = setup.config.before_full_ft, setup.folder
    if needed == "nothing" or any(lease.target.startswith((RUNG, "sweep")) for lease in leases_of(folder)):
        return
    prepare()  # so that nobody is asked to approve bad data
    if needed == "smoke" and not has_passed_smoke(folder.project, load_run(folder)):
        steps = Chain()
        steps.run(smoke, project=str(folder.project), run_id=folder.run_id)
        steps.finish()
    elif needed == "approval" and runtime.deployment.id:  # the command line has shown its plan and asked
        budget, sweeping = setup.config.budget, load_run(folder).series is not None
        cap = min(budget.run_cap, budget.run_cap if sweeping else budget.rung_cap(RUNG) or Decimal(0))
        message = f"full-ft may spend up to {usd(cap)}. Resume this run to approve that, or cancel it."
        publish({"event": "approval_needed", "run_id": folder.run_id, "target": RUNG, "message": message})
        try:
            pause_flow_run(timeout=APPROVAL_LIMIT_S, poll_interval=2, key="approval")
        except FlowPauseTimeout:
            raise JobError("Nobody approved full-ft within 24 hours, so nothing was rented for it.") from None
