"""The team's database behind PgBouncer, in a schema of its own, and as other versions leave it."""

import re
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from rungway.leasing.reap import reap
from rungway.leasing.rental import Rental, has_controller
from rungway.ledger.errors import BudgetError, LedgerError
from tests.leasing.test_team import actions, let_claims_run_out
from tests.standins.cloud import World
from tests.standins.postgres import execute, serving_pgbouncer

IN_SCHEMA = "?options=-csearch_path%3D"
EARLIER_MEMBER = """
import sys
from pathlib import Path
from leasing.rental import Rental
from tests.standins.cloud import World

world = World(Path(sys.argv[1]), store=sys.argv[2], hard_cap_usd=2, period="month")
world.finish(world.rent())
live = world.rent("live", run_cap_usd="0.7")
print(live.name)
for name in map(str.strip, sys.stdin):
    world.books.scan()
    print(Rental.adopt(world.controller, world.books.lease(name)), world.books.share())
"""


def killed(rental):
    """The kernel frees its file lock. Its claim is neither released nor renewed."""
    rental.hold.lock.release()
    del rental.hold
    return rental.lease


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_behind_a_pooler_a_claim_excludes_others_for_just_as_long_as_it_is_held(member, store, postgres, mode):
    with serving_pgbouncer(postgres, pool_mode=mode, default_pool_size=1) as through:
        one, other = (member(name, store=through(store)) for name in ("one", "other"))
        rental = one.rent(run_cap_usd=1)
        assert actions(reap(other.controller, now=True)) == ["left"]
        assert has_controller(other.books, rental.lease)
        rental.release()
        assert not has_controller(other.books, rental.lease)
        assert actions(reap(other.controller, now=True)) == ["closed"]
        other.finish(other.rent("b"))
        assert one.balance().spent == one.cloud.charged()
        left_in_the_session = "SELECT current_setting('lock_timeout'), count(*) FROM pg_prepared_statements"
        assert execute(through(store), left_in_the_session) == [("0", 0)]


def test_a_pooler_whose_database_is_down_does_not_hold_up_teardown(member, store, pooled, postgres, monkeypatch):
    rental = (one := member("one", store=pooled(store))).rent()
    monkeypatch.setattr("rungway.ledger.store.FIRST_ANSWER_S", 0.5)
    with postgres.down():
        assert one.finish(rental).is_settled
        assert "cannot be used" in one.books.team.problem


def test_a_claim_that_nobody_renews_passes_to_one_other_member(member, store, monkeypatch):
    monkeypatch.setattr("rungway.ledger.claims.SECOND_CHANCE_S", 0)
    lease, other, third = killed(member("one").rent()), member("other"), member("third")
    assert Rental.adopt(other.controller, lease) is None
    let_claims_run_out(store)
    adopted = Rental.adopt(other.controller, lease)
    assert adopted.name == lease.name
    assert [Rental.adopt(world.controller, lease) for world in (third, member("one"))] == [None, None]


def test_a_member_takes_its_own_dead_controllers_lease_at_once(member):
    lease = killed(member("one").rent())
    assert not has_controller(member("one").books, lease)
    assert actions(reap(member("one").controller, now=True)) == ["closed"]


def test_teams_in_schemas_of_one_database_have_a_budget_each(member, store, pooled):
    execute(store, "CREATE SCHEMA ours; CREATE SCHEMA theirs")
    for name, address in [("public", store), ("one", f"{store}{IN_SCHEMA}ours")]:
        (world := member(name, store=address)).finish(world.rent())
    addresses = {"other": f"{store}{IN_SCHEMA}ours", "stranger": f"{store}{IN_SCHEMA}theirs", "plain": store}
    spent = [member(name, store=pooled(address)).balance().spent for name, address in addresses.items()]
    assert spent == [Decimal("0.6"), 0, Decimal("0.6")]
    with pytest.raises(LedgerError, match="has no schema typo"):
        member("typist", store=f"{store}{IN_SCHEMA}typo").rent()


def test_a_store_of_version_1_opens_whole_and_neither_release_takes_the_others_live_lease(
    member, store, tmp_path, start_earlier_release, monkeypatch
):
    monkeypatch.setattr("rungway.ledger.claims.SECOND_CHANCE_S", 0)
    execute(store, "CREATE SCHEMA ours; CREATE SCHEMA theirs")
    with start_earlier_release(EARLIER_MEMBER, tmp_path / "earlier", f"{store}{IN_SCHEMA}ours") as earlier:
        assert earlier.stdout.readline().startswith("rungway-")

        def advice_in(schema):
            with pytest.raises(LedgerError, match="but one in public") as refusal:
                member(f"in-{schema}", store=f"{store}{IN_SCHEMA}{schema}").rent()
            return re.findall(r": ((?:ALTER|CREATE) .*)", str(refusal.value))

        execute(store, advice_in("theirs")[1])
        assert member("in-theirs", store=f"{store}{IN_SCHEMA}theirs").balance().spent == 0

        today = member("today")
        assert (today.balance().spent, today.balance().held) == (Decimal("0.6"), Decimal("0.7"))
        assert [each.reason for each in reap(today.controller, now=True)] == ["its controller is alive"]
        rental = today.rent("today", run_cap_usd="0.5")
        shutil.copytree(today.books.lease_folder, tmp_path / "earlier/ledger/leases", dirs_exist_ok=True)
        assert re.match("None .* newer Rungway", earlier.communicate(rental.name)[0])

    execute(store, advice_in("ours")[0])
    assert member("in-ours", store=f"{store}{IN_SCHEMA}ours").balance().held == Decimal("1.2")


def test_a_store_of_version_1_keeps_its_cap_and_its_period_when_a_newcomer_opens_it_first(
    member, store, tmp_path, start_earlier_release
):
    with start_earlier_release(EARLIER_MEMBER, tmp_path / "earlier", store) as earlier:
        earlier.communicate()
    newcomer = member("newcomer", period="month", hard_cap_usd=None)
    newcomer.clock.sleep(31 * 86400)
    with pytest.raises(BudgetError, match=r"hard cap is \$2.00, and \$0.60 of it is spent"):
        newcomer.rent()


def test_a_monthly_team_stays_monthly_when_one_of_its_members_upgrades(member, store, tmp_path, start_earlier_release):
    with start_earlier_release(EARLIER_MEMBER, tmp_path / "earlier", store) as earlier:
        earlier.communicate()
    (upgraded := member("earlier", period="month")).clock.sleep(31 * 86400)
    assert upgraded.balance().spent == 0


def test_a_journal_from_a_newer_release_is_refused_and_left_as_it_is(member, store, tmp_path):
    member("one").balance()
    execute(store, "UPDATE rungway_head SET version = 99")
    with pytest.raises(LedgerError, match="newer Rungway"):
        member("one").rent()
    assert execute(store, "SELECT version FROM rungway_head") == [(99,)]

    (alone := World(tmp_path / "alone")).balance()
    newer = shutil.copy(member("one").books.home.journal, tmp_path / "newer")
    with closing(sqlite3.connect(newer)) as journal, journal:
        journal.execute("UPDATE rungway_head SET version = 99")
    content = newer.read_bytes()
    newer.replace(alone.books.home.journal)
    with pytest.raises(LedgerError, match="newer Rungway"):
        alone.rent()
    assert alone.books.home.journal.read_bytes() == content


def test_an_address_from_a_newer_release_is_not_written_over(tmp_path):
    (address := World(tmp_path).books.home.path / "address.json").write_text('{"format_version": 99}')
    with pytest.raises(LedgerError, match="newer Rungway"):
        World(tmp_path).rent()
    assert address.read_text() == '{"format_version": 99}'
