"""A look at the leases that are not settled. It changes nothing."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from rungway.leasing.controller import Controller
from rungway.leasing.rental import has_controller
from rungway.ledger.leases import Lease
from rungway.providers.errors import OutOfSightError, ProviderError
from rungway.providers.registry import CLOUDS


@dataclass(frozen=True)
class LeaseStatus:
    lease: str
    run_id: str
    target: str
    provider: str
    gpu: str | None
    gpu_count: int
    datacenter: str | None
    state: str
    billing: bool
    has_controller: bool
    hourly_usd: Decimal
    storage_daily_usd: Decimal
    accrued_usd: Decimal
    reserved_usd: Decimal
    deadline: datetime
    seconds_left: float


def unsettled_leases(controller: Controller) -> tuple[list[LeaseStatus], list[str]]:
    """Also gives the error of each record that cannot be read."""
    leases, damaged = controller.books.unsettled()
    return [_status(controller, lease) for lease in leases], list(damaged.values())


def _status(controller: Controller, lease: Lease) -> LeaseStatus:
    now = until = controller.clock.now()
    controlled = has_controller(controller.books, lease)
    if lease.owner not in controller.books.owners():
        state, billing = "another copy's", lease.is_open
    elif not lease.is_open:
        state, billing = "gone, storage kept" if lease.collected else "gone, results waiting", False
    elif lease.owner != controller.books.home.id and lease.provider not in CLOUDS:
        state, billing = "a team member's" + ("" if controlled else ", no controller"), True
    else:
        try:
            machine = (provider := controller.provider(lease.compute)).machine(lease.name)
            now = controller.time_at(provider)
            state, billing = machine.state, machine.billing
            lease = lease.model_copy(update={"started_at": machine.started_at or lease.started_at})
            until = (
                lease.created_at
                if state == "absent"
                else machine.gone_at or (now if billing else min(now, lease.paid_until))
            )
        except OutOfSightError:
            state, billing = "started elsewhere", True
        except ProviderError:
            state, billing = "unknown", True
        state = "teardown pending" if lease.termination_refused and billing else state
        state += "" if controlled else ", no controller"
    return LeaseStatus(
        lease=lease.name,
        run_id=lease.run_id,
        target=lease.target,
        provider=lease.provider,
        gpu=lease.gpu,
        gpu_count=lease.gpu_count,
        datacenter=lease.datacenter,
        state=state,
        billing=billing,
        has_controller=controlled,
        hourly_usd=lease.hourly_usd,
        storage_daily_usd=24 * lease.storage_hourly_usd,
        accrued_usd=lease.model_copy(update={"gone_at": lease.gone_at or until}).estimate(now),
        reserved_usd=lease.reserved_usd,
        deadline=lease.deadline,
        seconds_left=(lease.deadline - now).total_seconds(),
    )
