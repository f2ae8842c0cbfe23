"""No order of reserve, launch, crash, reap, rollup and reconcile passes a cap, or loses or doubles a cent."""

import os
import shutil
import tempfile
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from leasing.errors import PullError, SoldOutError, StillBillingError
from leasing.pull import collect
from leasing.reap import reap
from leasing.reconcile import reconcile
from leasing.reserve import Request, reserve
from leasing.teardown import tear_down
from ledger.errors import BudgetError
from ledger.rollup import roll_up
from ledger.settings import BudgetSettings
from tests.standins.cloud import World
from tests.support import read_csv

BUDGET = {"hard_cap_usd": 3, "run_cap_usd": 2, "rung_caps_usd": {"lora": 1}, "wait_minutes": 0}
ROUNDING = Decimal("0.0001")
runs, targets = st.sampled_from(["a", "b", "c"]), st.sampled_from(["lora", "command"])
needs = st.sampled_from([None, 100, 700])


class Money(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World(Path(tempfile.mkdtemp()), **BUDGET)
        self.cloud, self.held = self.world.cloud, []

    @rule(run=runs, rung=targets, needs_s=needs)
    def reserve_and_die_before_launch(self, run, rung, needs_s):
        request = Request(run, rung, BudgetSettings(**BUDGET), 86400, lambda _: needs_s)
        with suppress(BudgetError):
            reserve(self.world.controller, request, self.cloud, self.cloud.catalog[0]).release()

    @rule(
        run=runs,
        rung=targets,
        needs_s=needs,
        job_s=st.sampled_from([None, 30, 500]),
        faults=st.lists(st.sampled_from(["sold-out", "reply-lost", "request-lost", "never-boots"]), max_size=2),
    )
    def launch(self, run, rung, needs_s, job_s, faults):
        self.cloud.job_s = job_s
        self.cloud.next_launches += faults
        with suppress(BudgetError, SoldOutError, StillBillingError):
            self.held.append(self.world.rent(run, rung, needs_s))

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, 5), collected=st.booleans())
    def crash(self, which, collected):
        rental = self.held.pop(which % len(self.held))
        if collected:
            with suppress(PullError):
                collect(rental)
        rental.release()

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, 5))
    def finish(self, which):
        rental = self.held.pop(which % len(self.held))
        with suppress(PullError):
            collect(rental)
        with suppress(StillBillingError):
            tear_down(rental)

    @rule(seconds=st.sampled_from([1, 90, 800, 5000]))
    def time_passes(self, seconds):
        self.world.clock.sleep(seconds)

    @rule(seconds=st.sampled_from([10, 400]), kind=st.sampled_from(["down_until", "refuses_until"]))
    def outage(self, seconds, kind):
        setattr(self.cloud, kind, self.world.after(seconds))

    @rule(now=st.booleans())
    def reap(self, now):
        reap(self.world.controller, now=now)

    @rule()
    def rollup(self):
        before = self.world.balance().spent
        roll_up(self.world.books)
        assert self.world.balance().spent == before
        assert not roll_up(self.world.books)

    @rule()
    def reconcile(self):
        reconcile(self.world.controller)

    @invariant()
    def the_providers_charges_pass_no_cap(self):
        leases = self.world.books.leases()
        assert self.cloud.charged() <= 3
        for run in "abc":
            own = [lease for lease in leases if lease.run_id == run]
            assert self.cloud.charged({lease.name for lease in own}) <= 2
            assert self.cloud.charged({lease.name for lease in own if lease.target == "lora"}) <= 1

    @invariant()
    def closed_leases_are_booked_exactly_and_open_ones_are_held(self):
        balance = self.world.balance()
        closed = {lease.name for lease in balance.leases if not lease.is_open}
        assert not closed & set(self.cloud.alive())
        assert 0 <= balance.spent - self.cloud.charged(closed) < ROUNDING
        assert balance.spent + balance.held >= self.cloud.charged()

    def teardown(self):
        for rental in self.held:
            rental.release()
        self.cloud.down_until = self.cloud.refuses_until = self.world.clock.now()
        reap(self.world.controller, now=True)
        roll_up(self.world.books)
        booked = sum(Decimal(row["actual_cost_usd"] or row["est_cost_usd"]) for row in read_csv(self.world.books.csv))
        shutil.rmtree(self.world.books.root)
        assert not self.cloud.alive()
        assert 0 <= booked - self.cloud.charged() < ROUNDING


TestMoney = Money.TestCase
TestMoney.settings = settings(
    max_examples=int(os.environ.get("MONEY_EXAMPLES", "25")),
    stateful_step_count=30,
    deadline=None,
    derandomize=True,
    database=None,
)
