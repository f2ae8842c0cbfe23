"""A look at the leases that are not settled. It changes nothing."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from rungway.leasing.controller import Controller
from rungway.leasing.rental import has_controller
from rungway.ledger.leases import Lease
from rungway.providers.errors import OutOfSightError, ProviderError
from rungway.providers.protocol import Machine
from rungway.providers.registry import CLOUDS


@dataclass(frozen=True)
class LeaseStatus:
    lease: str
    run_id: str
    target: str
    provider: str
    place: str
    api_calls: int | None
    """It is None for a machine."""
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


class _Sighting(NamedTuple):
    state: str
    billing: bool
    accrued_usd: Decimal
    now: datetime
    """The time by the provider's clock if it answered, and otherwise by ours."""


def _sight(controller: Controller, lease: Lease, controlled: bool, now: datetime) -> _Sighting:
    books = controller.books
    if lease.owner not in books.owners():
        return _Sighting("another copy's", lease.is_open, lease.estimate(now), now)
    if not lease.is_open:
        state = "gone, storage kept" if lease.collected else "gone, results waiting"
        return _Sighting(state, False, lease.estimate(now), now)

    if lease.calls:
        sighting = _Sighting("calling" if controlled else "stopped", False, lease.estimate(now), now)
    elif lease.owner != books.home.id and lease.provider not in CLOUDS:
        sighting = _Sighting("a team member's", True, lease.estimate(now), now)
    else:
        sighting = _ask_provider(controller, lease, now)
        if lease.termination_refused and sighting.billing:
            sighting = sighting._replace(state="teardown pending")
    return sighting if controlled else sighting._replace(state=f"{sighting.state}, no controller")


def _ask_provider(controller: Controller, lease: Lease, our_now: datetime) -> _Sighting:
    try:
        provider = controller.provider(lease.compute)
        machine = provider.machine(lease.name)
        now = controller.time_at(provider)
    except OutOfSightError:
        return _Sighting("started elsewhere", True, lease.estimate(our_now), our_now)
    except ProviderError:
        return _Sighting("unknown", True, lease.estimate(our_now), our_now)
    times = {"started_at": machine.started_at or lease.started_at, "gone_at": _billed_until(lease, machine, now)}
    return _Sighting(machine.state, machine.billing, lease.model_copy(update=times).estimate(now), now)


def _billed_until(lease: Lease, machine: Machine, now: datetime) -> datetime:
    if machine.state == "absent":
        return lease.created_at
    if machine.gone_at:
        return machine.gone_at
    return now if machine.billing else min(now, lease.paid_until)


def _status(controller: Controller, lease: Lease) -> LeaseStatus:
    now = controller.clock.now()
    controlled = has_controller(controller.books, lease)
    sighting = _sight(controller, lease, controlled, now)
    return LeaseStatus(
        lease=lease.name,
        run_id=lease.run_id,
        target=lease.target,
        provider=lease.provider,
        place=lease.place,
        api_calls=lease.calls.count if lease.calls else None,
        gpu=lease.gpu,
        gpu_count=lease.gpu_count,
        datacenter=lease.datacenter,
        state=sighting.state,
        billing=sighting.billing,
        has_controller=controlled,
        hourly_usd=lease.hourly_usd,
        storage_daily_usd=24 * lease.storage_hourly_usd,
        accrued_usd=sighting.accrued_usd,
        reserved_usd=lease.reserved_usd,
        deadline=lease.deadline,
        seconds_left=(lease.deadline - sighting.now).total_seconds(),
    )
