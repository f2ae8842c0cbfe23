"""Paid calls under the caps that machines have."""

import json
from decimal import Decimal

import pytest

from rungway.leasing.reap import abandon, reap, reap_and_book
from rungway.leasing.reconcile import reconcile
from rungway.leasing.status import unsettled_leases
from rungway.leasing.tab import NoRoomForCallError, Tab
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.ledger.leases import Calls
from rungway.ledger.settings import BudgetSettings
from tests.leasing.test_team import let_claims_run_out
from tests.support import read_csv

DIME, CENT = Decimal("0.1"), Decimal("0.01")


def tab_of(world, run_id="run", **budget):
    settings = BudgetSettings(**world.budget | budget)
    return Tab(world.controller, settings, run_id, "teacher", Calls(host="example.invalid", model="a-model"))


def kill(tab):
    tab._hold.release()


def test_only_the_bounds_that_fit_are_reserved_and_settling_makes_room(world):
    tab = tab_of(world, run_cap_usd="0.35")
    assert tab.reserve([DIME] * 5) == 3
    assert tab.reserve([DIME]) == 0
    tab.settle(DIME, CENT)
    tab.release(DIME)
    assert tab.reserve([DIME] * 5) == 2
    assert (world.balance().spent, world.balance().held) == (CENT, 3 * DIME)
    for _ in range(3):
        tab.settle(DIME, DIME)
    with pytest.raises(NoRoomForCallError, match=r"the run's cap is \$0.35, and \$0.31 of it is spent"):
        tab.reserve([DIME])
    tab.close("completed")
    reap_and_book(world.controller)
    [row] = read_csv(world.books.csv)
    assert (row["target"], row["est_cost_usd"], row["api_calls"], row["gpu_hours"]) == ("teacher", "0.31", "4", "0.00")
    assert [check.billed_usd for check in reconcile(world.controller)] == [None]


def test_calls_and_machines_share_a_cap(world):
    tab = tab_of(world, run_cap_usd=1)
    tab.reserve([Decimal("0.3")])
    tab.settle(Decimal("0.3"), Decimal("0.3"))
    tab.close("completed")
    rental = world.rent(run_cap_usd=1)
    assert rental.lease.reserved_usd == Decimal("0.7")
    with pytest.raises(BudgetError, match=f"Other leases hold .* by {rental.name}"):
        tab_of(world, run_cap_usd=1).reserve([CENT])
    world.finish(rental)
    assert tab_of(world, run_cap_usd=1).reserve([CENT] * 50) == 10


@pytest.mark.parametrize(
    "close", [lambda world, name: reap(world.controller), lambda world, name: abandon(world.controller, name)]
)
def test_a_dead_controllers_tab_is_booked_at_its_reservation_and_a_live_one_is_left(world, close):
    tab = tab_of(world)
    tab.reserve([DIME] * 2)
    tab.settle(DIME, CENT)
    tab.reserve([DIME])
    assert [finding.action for finding in reap(world.controller, now=True)] == ["left"]
    kill(tab)
    [status], _ = unsettled_leases(world.controller)
    assert (status.state, status.billing, status.api_calls) == ("stopped, no controller", False, 3)
    assert [finding.action for finding in reap(world.controller, dry_run=True)] == ["would-close"]
    close(world, status.lease)
    assert (world.balance().spent, world.balance().held) == (Decimal("0.21"), 0)


def test_a_cost_past_its_bound_is_written_before_anything_else_can_happen(world):
    tab = tab_of(world)
    tab.reserve([DIME])
    tab.settle(DIME, Decimal(5))
    kill(tab)
    reap(world.controller)
    assert world.balance().spent == 5


def test_a_cap_that_calls_were_made_under_is_not_raised_without_a_decision(world):
    tab = tab_of(world, hard_cap_usd=1)
    tab.reserve([DIME])
    tab.close("cancelled")
    with pytest.raises(BudgetError, match="without a decision"):
        tab_of(world, hard_cap_usd=2).reserve([DIME])


def test_only_a_tab_needs_the_newer_format(world):
    tab_of(world).reserve([DIME])
    world.rent("other", run_cap_usd=1)
    records = [json.loads(path.read_text()) for path in world.books.lease_folder.glob("*.json")]
    assert sorted((record["format_version"], "calls" in record) for record in records) == [(1, False), (2, True)]


def test_a_teams_members_reserve_against_each_others_calls(member, store):
    one, other = member("one"), member("other")
    ours = tab_of(one)
    assert ours.reserve([DIME] * 15) == 15
    theirs = tab_of(other, "b")
    assert theirs.reserve([DIME] * 15) == 5
    theirs.close("cancelled")
    assert [finding.action for finding in reap(other.controller)] == ["left"]

    ours._hold._claim._claims._held.clear()  # as if its host had lost the network
    let_claims_run_out(store)
    assert [finding.action for finding in reap(other.controller)] == ["closed"]
    assert other.balance().spent == 2
    for _ in range(15):
        ours.settle(DIME, CENT)
    with pytest.raises(LedgerError, match="took its controller for dead"):
        ours.reserve([DIME])
    ours.close("failed")
    assert other.balance().spent == Decimal("0.65")


def test_no_call_is_reserved_while_the_teams_database_is_down(member, postgres):
    one = member("one")
    tab = tab_of(one)
    tab.reserve([DIME])
    with postgres.down():
        with pytest.raises(LedgerError, match="budget store"):
            tab.reserve([DIME])
        tab.settle(DIME, CENT)
        tab.close("failed")
    again = member("one")
    assert (again.balance().spent, member("other").balance().spent) == (CENT, CENT)
