"""Paid calls under the caps. A tab is a lease without a machine, whose reservation is renewed as calls are made.

Its record always covers every call that may have been sent: those that are settled at their cost, and the others at
their bound. So whoever finds it without a controller books its reservation, and is never too low.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import accumulate

from rungway.leasing.controller import Controller
from rungway.leasing.limits import Limit, accept_terms, least_unspent, limits_for
from rungway.leasing.rental import Hold, hold_abandoned
from rungway.leasing.reserve import HeldByOthers, wait_for_room
from rungway.ledger.balance import Balance, read_balance
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.ledger.lease_files import record_of
from rungway.ledger.leases import API, Calls, Lease, Outcome, new_name
from rungway.ledger.money import rounded_up, usd
from rungway.ledger.settings import BudgetSettings

NOTHING = Decimal(0)


class NoRoomForCallError(BudgetError):
    """A cap has less left than the bound of one call."""


class Tab:
    """It has no lease until its first reservation. One thread uses it."""

    def __init__(self, controller: Controller, budget: BudgetSettings, run_id: str, target: str, calls: Calls) -> None:
        self.share_usd: Decimal | None = None
        """The most that it may spend, where the run needs the rest of its cap for something else."""
        self.settled_usd = NOTHING
        self.settled_calls = 0
        self._controller = controller
        self._books = controller.books
        self._budget = budget
        self._run_id = run_id
        self._target = target
        self._calls = calls
        self._bounds: list[Decimal] = []
        """These are of the calls that are reserved for, and not yet settled."""
        self._lease: Lease | None = None
        self._hold: Hold | None = None
        self._books.join(budget)

    def unspent(self) -> Decimal:
        """Gives what the caps leave, which includes what other leases may yet give back."""
        return least_unspent(self._limits(self._balance()))

    def reserve(self, bounds: Sequence[Decimal]) -> int:
        """Reserves for the first calls, as many as fit, and counts them.

        That may be none while earlier calls are unsettled, since those will cost less than their bounds. Otherwise it
        waits for money that other leases hold, or raises BudgetError.
        """
        return wait_for_room(self._controller, self._budget, lambda: self._try_to_reserve(bounds))

    def settle(self, bound: Decimal, cost: Decimal) -> None:
        """Only a cost over its bound is written at once, since the record covers any other."""
        self._bounds.remove(bound)
        self.settled_usd += cost
        self.settled_calls += 1
        if cost > bound and self._lease:
            self._lease = self._books.save(self._lease, **self._figures())

    def release(self, bound: Decimal) -> None:
        """Takes back a call that was never sent, or that its host clearly refused."""
        self._bounds.remove(bound)

    def close(self, outcome: Outcome) -> None:
        """Books each call that is still unsettled at its bound. It needs neither the CSV nor a team's database."""
        if self._lease is None or self._hold is None:
            return
        for bound in list(self._bounds):
            self.settle(bound, bound)
        figures = self._figures()
        del figures["reserved_usd"]  # what was last reserved shows whether a host went past it
        _close(self._controller, self._lease, self._hold, outcome=outcome, **figures)
        self._lease = None

    def _try_to_reserve(self, bounds: Sequence[Decimal]) -> int:
        is_paid = any(bounds)
        with self._books.reserving(paid=is_paid):
            # We read the balance for free calls too, so that damaged books stop every lease.
            balance = self._balance()
            limits = self._limits(balance)
            tightest = min(limits, key=lambda limit: limit.room)
            count = len(bounds)
            if is_paid:
                accept_terms(self._books, balance, self._budget)
                sums = accumulate(bounds, initial=sum(self._bounds, NOTHING))
                count = sum(rounded_up(held) <= tightest.room for held in list(sums)[1:])
            if count or (self._lease and not self._bounds):  # a tab that is about to wait gives back what it holds
                self._write(balance, bounds[:count])
        self._bounds += bounds[:count]
        if count or self._bounds:
            return count
        poorest = min(limits, key=lambda limit: limit.unspent)
        if rounded_up(bounds[0]) <= poorest.unspent:
            raise HeldByOthers(tightest)
        refusal = poorest.refusal(f"No room for another call: {poorest}. It could cost {usd(bounds[0])}.")
        raise NoRoomForCallError(str(refusal), refusal.run_cap_advice)

    def _balance(self) -> Balance:
        return read_balance(self._books, self._budget, self._controller.clock.now())

    def _limits(self, balance: Balance) -> list[Limit]:
        """Our own lease counts at what is settled by now, and holds nothing."""
        name = self._lease.name if self._lease else ""
        others = [lease for lease in balance.unsettled if lease.name != name]
        if self._lease and len(others) == len(balance.unsettled):
            raise LedgerError(f"Lease {name} was closed by somebody who took its controller for dead. Resume the run.")
        charges = [
            charge._replace(usd=rounded_up(self.settled_usd)) if charge.lease == name else charge
            for charge in balance.charges
        ]
        limits = limits_for(replace(balance, charges=charges, unsettled=others), self._run_id, self._target)
        if self.share_usd is not None:
            run_cap = next(limit for limit in limits if limit.is_run_cap)
            name = f"the {self._target}'s share of the cap"
            limits.append(
                replace(run_cap, name=name, cap=self.share_usd, spent=rounded_up(self.settled_usd), holders={})
            )
        return limits

    def _figures(self, new_bounds: Sequence[Decimal] = ()) -> dict[str, object]:
        bounds = [*self._bounds, *new_bounds]
        settled = rounded_up(self.settled_usd)
        return {
            "extra_usd": settled,
            "reserved_usd": settled + rounded_up(sum(bounds, NOTHING)),
            "calls": self._calls.model_copy(update={"count": self.settled_calls + len(bounds)}),
        }

    def _write(self, balance: Balance, new_bounds: Sequence[Decimal]) -> None:
        """Raises unless the record has reached the journal, since calls come next."""
        if self._lease:
            self._lease = self._books.save(self._lease, **self._figures(new_bounds))
            self._books.journal.merge([record_of(self._lease)])
            return
        owner, now = self._books.home.id, balance.now
        lease = Lease.model_validate(
            {
                "name": new_name(owner, now),
                "owner": owner,
                "run_id": self._run_id,
                "target": self._target,
                "compute": {"provider": API},
                "hourly_usd": NOTHING,
                "hard_cap_usd": balance.budget.hard_cap_usd,
                "period": (balance.budget.period, balance.decided.count) if any(new_bounds) else None,
                "store": self._books.store,
                "staged": {},
                **dict.fromkeys(("created_at", "start_by", "deadline", "paid_until"), now),
                **self._figures(new_bounds),
            }
        )
        # The hold comes before the record, so that `reap` never sees the lease without a controller.
        hold = Hold(self._books, lease.name)
        hold.take(is_ours=True)
        try:
            self._books.create(lease)
        except BaseException:
            hold.release()
            raise
        self._lease, self._hold = lease, hold


def close_abandoned(controller: Controller, lease: Lease) -> bool:
    """Books a tab at all that it had reserved. Says False if it has a controller, or that cannot be told."""
    taken = hold_abandoned(controller.books, lease)
    if taken is None:
        return False
    hold, lease = taken
    try:
        if lease.is_open:
            _close(controller, lease, hold, outcome="lost", extra_usd=lease.reserved_usd)
    finally:
        hold.release()
    return True


def _close(controller: Controller, lease: Lease, hold: Hold, **changes: object) -> None:
    now = max(controller.clock.now(), lease.created_at)
    try:
        controller.books.save(lease, gone_at=now, cleared_at=now, collected=True, **changes)
    finally:
        hold.release()
    with suppress(OSError):
        hold.lock.remove()
