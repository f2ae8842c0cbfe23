"""No member's settings loosen what a team is under, and no new state folder loosens a project's."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from rungway.ledger import balance
from rungway.ledger.errors import BudgetError
from rungway.ledger.outside import OutsideCost, book
from rungway.ledger.settings import BudgetSettings
from tests.standins.cloud import World
from tests.standins.postgres import PASSWORD, PASSWORD_VARIABLE


def spend(world, amount, when):
    book(world.books, [OutsideCost(when, "judge", Decimal(amount))])
    world.balance()


def approve(world, up_to):
    balance.approve_with_settings(world.books, BudgetSettings(**world.budget), Decimal(up_to), "why", world.clock.now())


@pytest.mark.parametrize(
    ("team", "newcomer"),
    [
        ({}, {"period": "month"}),
        ({}, {"hard_cap_usd": None}),
        ({"soft_cap_usd": 2, "hard_cap_usd": 9}, {"hard_cap_usd": 9}),
        ({"soft_cap_usd": 2, "hard_cap_usd": 9}, {"soft_cap_usd": 9, "hard_cap_usd": 9}),
    ],
    ids=str,
)
def test_a_newcomers_settings_loosen_nothing(member, team, newcomer):
    spend(one := member("one", **team), "1.99", one.after(-10 * 86400))
    with pytest.raises(BudgetError, match=r"is \$2.00, and \$1.99 of it is spent"):
        member("newcomer", **newcomer).rent()


def test_a_cap_that_one_member_lowers_holds_for_a_checkout_that_is_behind(member):
    (behind := member("behind", hard_cap_usd=9)).finish(behind.rent())
    member("one", hard_cap_usd=1).balance()
    assert behind.rent("b").lease.reserved_usd == Decimal("0.4")


def test_an_approval_puts_the_team_under_its_authors_settings_up_to_its_amount(member):
    strict = {"review_usd": 1, "soft_cap_usd": 2}
    loose = {"review_usd": 3, "soft_cap_usd": 8, "hard_cap_usd": 9, "period": "month"}

    def terms_of(name, settings):
        budget = member(name, **settings).balance().budget
        return budget.review_usd, budget.soft_cap_usd, budget.hard_cap_usd, budget.period

    assert terms_of("one", strict) == terms_of("other", loose) == (1, 2, 2, "project")
    approve(member("one", **strict), 4)
    assert terms_of("other", loose) == (1, 2, 4, "project")
    approve(member("other", **loose), 5)
    assert terms_of("old-clone", strict) == (1, 2, 2, "project")
    assert terms_of("other", loose) == terms_of("one", loose) == (3, 5, 5, "month")
    approve(member("unset", hard_cap_usd=None), 7)
    assert terms_of("other", loose) == (3, 5, 7, "project")


def test_a_member_brings_no_terms_from_another_team(member, postgres):
    approve(member("mover", store=postgres.new_database(), hard_cap_usd=9), 9)
    member("one").balance()
    assert member("mover", hard_cap_usd=9).balance().budget.hard_cap_usd == 2


def test_the_check_the_plan_and_the_gate_go_by_the_teams_terms(served, member, store):
    spend(member("one", hard_cap_usd=3), "3.29", datetime.now(UTC) - timedelta(days=40))
    served.env[PASSWORD_VARIABLE] = PASSWORD
    served.configure(budget={"store": store, "period": "month"}, compute={"provider": "local", "hourly_rate_usd": 36})
    check = served.json("ledger", "check", expect=3)
    assert (check["total_usd"], check["hard_cap_usd"], check["period"]) == (3.29, 3, "project")
    plan = served.json("plan", "data.csv", "--rungs", "classical-floor")
    assert plan["room_usd"] == 0
    assert "hard_cap_usd $3.00 and period project" in plan["notes"][0]
    served.configure(budget={"store": store, "period": "month"})
    assert "over the hard cap of $3.00" in served.run("exec", "--", "true", expect=3).stderr
    served.run("ledger", "approve", "--up-to", "3", "--reason", "monthly from now on")
    assert member("one", period="month").balance().budget.period == "month"


def test_a_new_state_folder_does_not_let_the_period_change_without_a_decision(project, tmp_path, monkeypatch):
    (world := World(project.root, hard_cap_usd="0.65")).finish(world.rent())
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "new"))
    (later := World(project.root, hard_cap_usd="0.65", period="month")).clock.sleep(31 * 86400)
    with pytest.raises(BudgetError, match="changed to month without a decision"):
        later.rent()


def test_an_empty_store_in_a_new_state_folder_does_not_leave_the_team(member, tmp_path, monkeypatch):
    (one := member("one")).finish(one.rent())
    spend(member("other"), "1.39", one.clock.now())
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "new"))
    with pytest.raises(BudgetError, match=r"\$1.99 of it is spent"):
        member("one", store=None).rent()
