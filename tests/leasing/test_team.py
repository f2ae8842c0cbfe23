"""One budget in a real PostgreSQL, for members that share no folder and no state folder."""

import multiprocessing
import os
import shutil
import sys
import time
from datetime import timedelta
from decimal import Decimal

import pytest

from rungway.leasing.controller import Controller
from rungway.leasing.inventory import take_inventory
from rungway.leasing.reap import reap, reap_and_book
from rungway.leasing.reserve import Request, reserve
from rungway.leasing.teardown import tear_down
from rungway.ledger.books import Books
from rungway.ledger.decisions import approve, restart
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.ledger.outside import OutsideCost, book
from rungway.ledger.settings import BudgetSettings
from tests.providers.rigs import QUICK_RUNPOD
from tests.standins.cloud import World
from tests.standins.postgres import PASSWORD, PASSWORD_VARIABLE, execute
from tests.standins.runpod import serving_runpod
from tests.support import DOLLAR_A_SECOND, Project, read_csv, wait_for


def let_claims_run_out(store):
    """As if their holders had been silent for minutes."""
    execute(store, "UPDATE rungway_facts SET value = split_part(value, ' ', 1) || ' 1' WHERE name LIKE 'hold:%'")


def actions(findings):
    return [finding.action for finding in findings]


def test_members_reserve_against_each_others_holds_costs_and_decisions(member):
    one, other = member("one"), member("other")
    rental = one.rent(run_cap_usd="1.99")
    with pytest.raises(BudgetError, match=rental.name):
        other.rent("b")
    one.finish(rental)
    book(one.books, [OutsideCost(one.clock.now(), "judge", Decimal(1))])
    assert other.finish(other.rent("b")).reserved_usd == Decimal("0.4")
    with pytest.raises(BudgetError, match="without a decision"):
        other.rent("c", hard_cap_usd=5)
    approve(one.books, Decimal(5), "more", one.clock.now())
    other.finish(other.rent("c", hard_cap_usd=5))
    assert one.balance().spent == other.balance().spent == 1 + one.cloud.charged()


def test_a_member_reaps_anothers_dead_lease_and_leaves_a_live_one(member):
    one, other = member("one"), member("other")
    live, dead = one.rent("live", run_cap_usd=1), one.rent("dead", run_cap_usd=1)
    dead.release()
    one.clock.sleep(700)
    assert sorted(actions(reap_and_book(other.controller, now=True)[0])) == ["closed", "left"]
    assert one.cloud.alive() == [live.name]
    assert (other.books.root / "runs/dead/lora/model").read_bytes() == b"weights"
    one.finish(live)
    assert one.books.lease(dead.name).results_in.endswith("other/runs/dead")
    for world in (one, other):
        reap_and_book(world.controller)
        assert [row["est_cost_usd"] for row in read_csv(world.books.csv)] == ["0.70", "0.70"]


def test_a_database_that_is_down_blocks_renting_and_never_teardown(member, postgres):
    one = member("one")
    finishing, dead = one.rent("a", run_cap_usd="0.7"), one.rent("b", run_cap_usd="0.7")
    dead.release()
    member("other").balance()
    with postgres.down():
        with pytest.raises(LedgerError, match=r"budget store .* cannot be used"):
            one.rent("c")
        assert actions(reap(member("other").controller, now=True)) == ["left", "left"]
        one.finish(finishing)
        assert actions(reap(member("one").controller, now=True)) == ["closed"]
        assert one.cloud.alive() == []
    assert member("other").balance().held == Decimal("1.4")
    reap(member("one").controller)
    balance = member("other").balance()
    assert (balance.held, balance.spent) == (0, one.cloud.charged())


def test_a_member_whose_computer_is_gone_leaves_nothing_that_another_cannot_end(member, tmp_path):
    one = member("one")
    one.rent().release()
    shutil.rmtree(one.books.root)
    shutil.rmtree(one.books.home.path)
    take_inventory((other := member("other")).controller, [other.cloud])
    assert (actions(reap(other.controller, now=True)), other.cloud.alive()) == (["closed"], [])


def test_what_was_spent_alone_counts_once_and_a_branch_without_the_store_does_not_leave_the_team(member, tmp_path):
    alone = World(tmp_path / "one")
    alone.finish(alone.rent(hard_cap_usd=2))
    reap_and_book(alone.controller)
    shutil.copytree(tmp_path / "one/ledger", tmp_path / "other/ledger")
    assert member("one").balance().spent == member("other").balance().spent == Decimal("0.6")
    (other := member("other")).finish(other.rent("b"))
    assert World(tmp_path / "one").balance().spent == Decimal("1.2")


def test_a_newcomers_own_restart_does_not_free_what_the_team_spent(member, tmp_path):
    (one := member("one")).finish(one.rent())
    restart(World(tmp_path / "newcomer").books, "alone", one.clock.now() + timedelta(seconds=1))
    assert member("newcomer").balance().spent == member("one").balance().spent == Decimal("0.6")
    restart(member("newcomer").books, "together", one.clock.now() + timedelta(seconds=2))
    assert member("one").balance().spent == 0


def test_the_machine_of_a_member_who_left_is_not_the_teams(member):
    member("leaver").balance()
    leaver, other = member("leaver"), member("other")
    rental = leaver.rent(store="none")
    take_inventory(other.controller, [other.cloud])
    assert (reap(other.controller, now=True), other.cloud.alive()) == ([], [rental.name])


def test_an_outage_of_the_database_does_not_make_a_live_lease_look_dead(member, postgres, store, monkeypatch):
    """The controller does nothing meanwhile, as in a long call to its provider."""
    monkeypatch.setattr("rungway.ledger.claims.RENEW_EVERY_S", 0.2)
    monkeypatch.setattr("rungway.ledger.claims.SECOND_CHANCE_S", 5)
    rental = member("one").rent()
    with postgres.down():
        pass
    let_claims_run_out(store)
    other = member("other")
    assert (actions(reap(other.controller, now=True)), other.cloud.alive()) == (["left"], [rental.name])


def test_a_new_database_is_filled_again_by_its_members(member, postgres, tmp_path):
    (one := member("one")).finish(one.rent())
    replacement = postgres.new_database()
    assert [World(tmp_path / name, store=replacement).balance().spent for name in ("one", "new")] == [
        Decimal("0.6")
    ] * 2


def race(folder, store, start, holding, most):
    os.environ.update({"XDG_STATE_HOME": str(folder / "state"), PASSWORD_VARIABLE: PASSWORD})
    controller = Controller(Books(folder / "project"))
    provider = controller.provider(DOLLAR_A_SECOND[0])
    request = Request(folder.name, "command", BudgetSettings(store=store, hard_cap_usd=35, run_cap_usd=10), 600)
    start.wait()
    rental = reserve(controller, request, provider, provider.offers()[0])
    with holding.get_lock():
        holding.value += 1
        most.value = max(most.value, holding.value)
    wait_for(lambda: most.value >= 3, "three holders")
    time.sleep(0.3)
    with holding.get_lock():
        holding.value -= 1
    rental.record(collected=True, outcome="never-started")
    tear_down(rental)


def test_twenty_processes_race_through_a_pooler_for_a_budget_that_fits_three(store, pooled, tmp_path):
    store, context = pooled(store), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    shared = context.Barrier(20), context.Value("i"), context.Value("i")
    racers = [context.Process(target=race, args=(tmp_path / f"host-{n}", store, *shared)) for n in range(20)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert ([racer.exitcode for racer in racers], shared[2].value) == ([0] * 20, 3)
    assert len(World(tmp_path / "latecomer", store=store).balance().charges) == 20


def test_the_real_command_on_one_host_reaps_the_pod_of_another(store, server, tmp_path):
    with serving_runpod() as runpod, Project(tmp_path / "one") as one, Project(tmp_path / "other") as other:
        for project in (one, other):
            project.env.update(runpod.environment, PREFECT_API_URL=server.url, XDG_STATE_HOME=f"{project.root}-state")
            project.configure(compute=[QUICK_RUNPOD], budget={"store": store, "store_block": "store"})
        save = f"from prefect.blocks.system import Secret; Secret(value={PASSWORD!r}).save('store', overwrite=True)"
        one.run("-c", save, program=[sys.executable])
        del one.env[PASSWORD_VARIABLE]
        script = 'echo weights > "$RUNGWAY_OUTPUT_DIR/model"; echo up; sleep 600'
        controller = one.start("exec", "--yes", "--cap", "1", "--", "sh", "-c", script)
        wait_for(lambda: controller.poll() or list(one.root.glob("runs/*/leases/*/job.log")), "the job")
        assert other.json("ledger", "check")["held_usd"] == pytest.approx(1, abs=0.01)
        assert [each["action"] for each in other.json("reap", "--now")["leases"]] == ["left"]
        controller.kill()
        controller.communicate()
        let_claims_run_out(store)
        assert [each["action"] for each in other.json("reap", "--now")["leases"]] == ["closed"]
        assert (runpod.live_pods(), runpod.live_volumes()) == ([], [])
        assert (other.run_folder() / "command/model").read_text() == "weights\n"
        assert runpod.charged() <= one.json("ledger", "check")["total_usd"] < runpod.charged() + 0.005


@pytest.mark.parametrize(
    ("address", "message"), [("postgresql://me:hunter2@host/db", "holds a password"), ("mysql://host/db", "should be")]
)
def test_a_bad_address_is_refused_and_not_repeated(project, address, message):
    project.spend(1)
    error = project.configure(budget={"store": address}).run("ledger", "check", expect=2).stderr
    assert (message in error, "hunter2" in error) == (True, False)
