"""Reserves under one lock, writes the lease before any create call, and fixes its deadline."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import ROUND_DOWN, Decimal
from typing import TypeVar

from rungway.leasing.controller import Controller
from rungway.leasing.errors import Cancelled
from rungway.leasing.inventory import look_before_renting
from rungway.leasing.limits import Limit, accept_terms, limits_for
from rungway.leasing.rental import Hold, Rental
from rungway.leasing.staged import accrue_staged, note_use
from rungway.ledger.balance import Balance, read_balance, total
from rungway.ledger.errors import BudgetError
from rungway.ledger.leases import JobOrigin, Lease, new_name
from rungway.ledger.money import MICRO, cost_of, usd
from rungway.ledger.settings import BudgetSettings
from rungway.providers.errors import AccountError, NoCapacityError, ProviderError
from rungway.providers.protocol import HasInventory, Offer, Provider
from rungway.wording import counted

T = TypeVar("T")

RECHECK_S = 2.0
WORTHWHILE_S = 3600
"""A job of unknown length that a cap refuses is told the price of a lease this long."""
CLOCK_TOLERANCE = timedelta(minutes=2)


@dataclass(frozen=True)
class Request:
    run_id: str
    target: str
    budget: BudgetSettings
    max_runtime_s: float
    needs_s: Callable[[Offer], float | None] = lambda offer: None
    """A generous guess at how long the job takes on an offer. None asks for all that the run's cap buys."""
    side_by_side: int = 1
    """How many of the run's leases share what is left of its cap."""
    rank: Callable[[Offer], float] | None = None
    """The offer of the lowest rank is tried first. None keeps the order of the lists."""
    unfit: Callable[[Offer], str | None] = lambda offer: None
    """Why the job cannot run on an offer."""


class WaitedInVainError(BudgetError):
    """Other leases' holds outlasted the wait."""


class HeldByOthers(Exception):
    """There would be room, were it not for other leases' holds."""

    def __init__(self, limit: Limit) -> None:
        holders = ", ".join(f"{usd(held)} by {name}" for name, held in limit.holders.items())
        super().__init__(f"No room yet: {limit}. Other leases hold {holders}.")


def reserve(controller: Controller, request: Request, provider: Provider, offer: Offer) -> Rental:
    return wait_for_room(controller, request.budget, lambda: _try_to_reserve(controller, request, provider, offer))


def wait_for_room(controller: Controller, budget: BudgetSettings, try_to_reserve: Callable[[], T]) -> T:
    """Waits, holding nothing, while only other leases' holds are in the way."""
    give_up_at = controller.clock.now() + timedelta(minutes=budget.wait_minutes)
    announced = False
    while not controller.cancelled():
        try:
            return try_to_reserve()
        except HeldByOthers as blocked:
            if controller.clock.now() >= give_up_at:
                raise WaitedInVainError(
                    f"{blocked} See `rungway status`; `rungway reap` frees abandoned holds."
                ) from None
            if not announced:
                controller.warn(f"{blocked} Waiting up to {counted(budget.wait_minutes, 'minute')}.")
                announced = True
        controller.pause(RECHECK_S)
    raise Cancelled


def _try_to_reserve(controller: Controller, request: Request, provider: Provider, offer: Offer) -> Rental:
    request = replace(request, max_runtime_s=min(request.max_runtime_s, offer.longest_s))
    books = controller.books
    books.join(request.budget)
    try:
        check_clock(controller, provider)
        look_before_renting(controller, provider)
    except AccountError:
        raise
    except ProviderError as error:
        raise NoCapacityError(str(error)) from None
    accrue_staged(controller)
    with ExitStack() as on_failure:
        with books.reserving(paid=bool(offer.hourly_usd)):
            lease, exhausted = _draft(controller, request, provider, offer)
            hold = Hold(books, lease.name)
            on_failure.callback(hold.release)
            # The hold comes before the record, so that `reap` never sees the lease without a controller.
            hold.take(is_ours=True)
            note_use(controller, lease)
            books.create(lease)
        on_failure.pop_all()
    rental = Rental(controller, lease, provider, hold)
    granted_s = (lease.deadline - lease.created_at).total_seconds()
    wanted_s = min(request.needs_s(offer) or math.inf, request.max_runtime_s)
    rental.cut_short = granted_s < wanted_s - 1  # Rounding the amount may cost a fraction of a second.
    rental.exhausts = exhausted
    return rental


def check_clock(controller: Controller, provider: Provider) -> None:
    """A lease goes by its provider's clock, but run ids, schedules and the month of a budget go by ours."""
    if not isinstance(provider, HasInventory):
        return
    lag = provider.now() - controller.clock.wall()
    if abs(lag) > CLOCK_TOLERANCE:
        minutes = abs(lag) / timedelta(minutes=1)
        direction = "behind" if lag > timedelta(0) else "ahead of"
        raise AccountError(
            f"This computer's clock is {counted(round(minutes), 'minute')} {direction} {provider.name}'s. "
            "Nothing is rented until it is set right."
        )


def _draft(controller: Controller, request: Request, provider: Provider, offer: Offer) -> tuple[Lease, Limit | None]:
    """Gives the lease, not yet written, and the limit that it uses up, if any."""
    owner = controller.books.home.id
    # We read the balance for a free machine too, so that damaged books stop every lease.
    balance = read_balance(controller.books, request.budget, controller.time_at(provider))
    amount = Decimal(0)
    seconds = request.max_runtime_s
    exhausted = None
    if offer.hourly_usd:
        amount, exhausted = _amount(controller, request, offer, balance)
        seconds = min(seconds, seconds_bought(offer, amount))
    now = controller.time_at(provider)
    lease = Lease(
        name=new_name(owner, now),
        owner=owner,
        run_id=request.run_id,
        target=request.target,
        compute=provider.settings.model_dump(mode="json"),
        gpu=offer.gpu,
        gpu_count=offer.gpu_count,
        datacenter=offer.datacenter,
        hourly_usd=offer.hourly_usd,
        storage_hourly_usd=offer.storage_hourly_usd,
        reserved_usd=amount,
        hard_cap_usd=balance.budget.hard_cap_usd,
        period=(balance.budget.period, balance.decided.count) if offer.hourly_usd else None,
        store=controller.books.store,
        staged=dict(offer.staging.keys if offer.staging else ()),
        origin=None if isinstance(provider, HasInventory) else JobOrigin.of(controller.books.home.path),
        created_at=now,
        start_by=now + timedelta(seconds=offer.boot_limit_s),
        deadline=now + timedelta(seconds=seconds),
        paid_until=now + timedelta(seconds=seconds + offer.margin_s),
    )
    return lease, exhausted


def _amount(controller: Controller, request: Request, offer: Offer, balance: Balance) -> tuple[Decimal, Limit | None]:
    """Gives what to reserve, and the limit that this uses up, if any."""
    accept_terms(controller.books, balance, request.budget)
    limits = limits_for(balance, request.run_id, request.target)
    needed_s = request.needs_s(offer) or request.max_runtime_s
    seconds = min(max(needed_s, offer.shortest_s), request.max_runtime_s)
    least = price_of(offer, min(offer.shortest_s, seconds))
    run_left = request.budget.run_cap - total(balance.charges, run_id=request.run_id)
    fair_share = max(run_left / request.side_by_side, least)
    wanted = min(price_of(offer, seconds), fair_share, run_left)

    # The poorest limit has the least left once others' holds are released, and the tightest has the least right now.
    poorest = min(limits, key=lambda limit: limit.unspent)
    if poorest.unspent < least:
        worthwhile_s = seconds if request.needs_s(offer) else min(seconds, max(WORTHWHILE_S, offer.shortest_s))
        raise poorest.refusal(
            f"No room for another lease: {poorest}. The shortest lease at {usd(offer.hourly_usd)} an hour needs "
            f"{usd(least)}.",
            next_lease_usd=price_of(offer, worthwhile_s),
        )
    tightest = min(limits, key=lambda limit: limit.room)
    # Leases that share a cap would otherwise wait for each other, over a cent that one of them has booked.
    worth_waiting = poorest.unspent >= wanted and request.side_by_side == 1
    if tightest.room < wanted and (worth_waiting or tightest.room < least):
        raise HeldByOthers(tightest)
    amount = min(wanted, tightest.room)
    if amount < wanted and request.side_by_side == 1:
        controller.warn(f"The lease is cut to {usd(amount)}, because {tightest}.")
    exhausted = poorest if amount == poorest.unspent else None
    return amount.quantize(MICRO, ROUND_DOWN), exhausted


def _worst_hourly(offer: Offer) -> Decimal:
    return offer.hourly_usd + offer.tolerance_usd + offer.storage_hourly_usd


def price_of(offer: Offer, seconds: float) -> Decimal:
    """Storage is billed for each hour begun, so the price has one hour more of it."""
    by_the_second = cost_of(_worst_hourly(offer), seconds + offer.margin_s)
    return by_the_second + offer.storage_hourly_usd + offer.set_aside_usd


def seconds_bought(offer: Offer, amount: Decimal) -> float:
    by_the_second = amount - offer.storage_hourly_usd - offer.set_aside_usd
    return float(by_the_second / _worst_hourly(offer) * 3600) - offer.margin_s
