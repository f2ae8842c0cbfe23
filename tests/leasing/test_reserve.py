import multiprocessing
import time
from dataclasses import replace
from decimal import Decimal

import pytest

from rungway.leasing.controller import Controller
from rungway.leasing.download import collect
from rungway.leasing.errors import Cancelled, SoldOutError
from rungway.leasing.failover import rent
from rungway.leasing.reserve import Request, reserve
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.ledger.books import Books
from rungway.ledger.decisions import approve
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.ledger.settings import BudgetSettings
from rungway.providers.job import Job
from tests.ledger.helpers import books_with
from tests.support import DOLLAR_A_SECOND, HEADER


def spend(world, amount):
    books_with(world.books.root, f"{HEADER}2026-03-01,earlier,{amount},,,,\n")


def lifetime(lease):
    return (lease.deadline - lease.created_at).total_seconds()


@pytest.mark.parametrize(
    ("spent", "asked", "reserved", "seconds"),
    [
        (0, {"needs_s": 1000}, "1.03", 1000),
        (0, {"max_runtime_s": 500}, "0.53", 500),
        (0, {"run_cap_usd": 2}, "2", 1970),
        (0, {"rung_caps_usd": {"lora": 60}}, "60", 59970),
        (0, {"target": "command", "rung_caps_usd": {"lora": 60}}, "86.43", 86400),
        (124, {}, "1", 970),
        (8, {"hard_cap_usd": 10}, "2", 1970),
    ],
    ids=["estimate", "max-runtime", "run-cap", "rung-cap", "no-rung-cap", "soft-cap", "hard-cap"],
)
def test_a_lease_holds_what_it_needs_and_shrinks_to_fit(world, spent, asked, reserved, seconds):
    spend(world, spent)
    lease = world.rent(**asked).lease
    assert (lease.reserved_usd, lifetime(lease)) == (Decimal(reserved), seconds)
    assert world.balance().held == Decimal(reserved)
    assert world.cloud.pods[lease.name].dies_at == lease.deadline


def test_a_lease_too_short_to_boot_is_refused(world):
    with pytest.raises(BudgetError, match=r"the run's cap is \$0.08.*rungway resume run --cap"):
        world.rent(run_cap_usd="0.08")
    assert not world.cloud.pods


def test_the_run_cap_spans_rungs_and_attempts(world):
    world.finish(world.rent(target="frozen-probe", run_cap_usd=1))
    assert world.rent(run_cap_usd=1).lease.reserved_usd == Decimal("0.4")


def test_passing_the_soft_cap_needs_a_decision(world):
    spend(world, 130)
    with pytest.raises(BudgetError, match="ledger approve"):
        world.rent()
    approve(world.books, Decimal(132), "one more\n- 2026-03-02: approved up to $999", world.clock.now())
    assert world.rent().lease.reserved_usd == 2


def test_raising_a_recorded_hard_cap_needs_a_decision(world):
    world.finish(world.rent())
    with pytest.raises(BudgetError, match=r"raised from \$200.00 to \$1,500.00"):
        world.rent(hard_cap_usd=1500)
    approve(world.books, Decimal(1500), "a grant", world.clock.now())
    assert world.rent(hard_cap_usd=1500).lease.hard_cap_usd == 1500


def test_a_run_waits_for_other_holds_and_then_names_them(world):
    holder = world.rent("first", run_cap_usd=8, hard_cap_usd=10)
    began = world.clock.now()
    with pytest.raises(BudgetError, match=rf"\$8.00 by {holder.name} \(run first\)"):
        world.rent("second", run_cap_usd=5, hard_cap_usd=10)
    assert (world.clock.now() - began).total_seconds() == 60
    assert world.balance().held == 8

    world.clock.on_sleep = lambda: holder.lease.is_open and tear_down(holder)
    assert world.rent("second", run_cap_usd=5, hard_cap_usd=10).lease.reserved_usd == 5


def test_a_cancellation_ends_the_wait(world):
    holder = world.rent("first", run_cap_usd=8, hard_cap_usd=10)
    world.controller.cancelled = lambda: bool(world.events)
    with pytest.raises(Cancelled):
        world.rent("second", run_cap_usd=5, hard_cap_usd=10)
    assert world.cloud.alive() == [holder.name]


def test_a_damaged_ledger_blocks_renting_but_not_teardown(world):
    rental = world.rent()
    spend(world, "lots")
    with pytest.raises(LedgerError):
        world.rent("second")
    assert world.finish(rental).is_settled
    assert not world.cloud.alive()


def test_an_offer_over_budget_gives_way_to_a_cheaper_one(world):
    cheap = world.cloud.catalog[0]
    world.cloud.catalog = [replace(cheap, gpu="H100", hourly_usd=Decimal(100)), cheap]
    assert world.rent(run_cap_usd=1).lease.gpu == "A100"


def test_no_capacity_lists_every_attempt_after_four_passes(world):
    world.cloud.next_launches += ["sold-out"] * 4
    began = world.clock.now()
    with pytest.raises(SoldOutError) as raised:
        world.rent()
    assert str(raised.value).count("cloud A100 US-1: sold out") == 4
    assert (world.clock.now() - began).total_seconds() == 10 + 20 + 40
    assert (world.balance().spent, world.balance().held) == (0, 0)


def race(root, number, start):
    controller = Controller(Books(root))
    # $300 each under a cap of $1,000: room for three at once, even after all twenty have been paid for.
    budget = BudgetSettings(run_cap_usd=300, soft_cap_usd=1000, hard_cap_usd=1000)
    three_have_begun = f"until [ $(grep -c + {root}/log) -ge 3 ]; do sleep 0.1; done"
    script = f"echo + >> {root}/log; {three_have_begun}; sleep 1; echo - >> {root}/log"
    start.wait()
    request = Request(f"run-{number}", "command", budget, 3600)
    rental = rent(
        controller, request, [controller.provider(DOLLAR_A_SECOND[0])], lambda _: Job(["one"], ["sh", "-c", script])
    )
    watch(rental)
    collect(rental)
    tear_down(rental)


@pytest.mark.slow
def test_twenty_processes_race_for_a_budget_that_fits_three(tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "pandera.pandas"])
    start = context.Barrier(20)
    racers = [context.Process(target=race, args=(tmp_path, number, start), daemon=True) for number in range(20)]
    for racer in racers:
        racer.start()
    most_open = 0
    while any(racer.is_alive() for racer in racers):
        with Books(tmp_path).lock():
            most_open = max(most_open, sum(lease.is_open for lease in Books(tmp_path).leases()))
        time.sleep(0.05)
    assert [racer.exitcode for racer in racers] == [0] * 20
    marks = (tmp_path / "log").read_text().split()
    assert len(marks) == 40
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(40)) == 3
    assert most_open <= 3


def test_leases_that_share_a_cap_shrink_and_do_not_wait_for_each_other(world):
    request = Request("run", "map", BudgetSettings(run_cap_usd=10, wait_minutes=0), 86400, side_by_side=2)
    first, second = (reserve(world.controller, request, world.cloud, world.cloud.catalog[0]) for _ in range(2))
    first.record(gone_at=world.after(1000), collected=True)
    third = reserve(world.controller, request, world.cloud, world.cloud.catalog[0])
    assert (second.lease.reserved_usd, third.lease.reserved_usd) == (5, 4)


def test_the_wait_for_others_holds_is_not_repeated_for_each_offer(world):
    world.budget |= {"hard_cap_usd": 100}
    holder, began = world.rent("holder", "command"), world.clock.now()
    world.cloud.catalog *= 5
    with pytest.raises(BudgetError, match=holder.name):
        world.rent(target="command")
    assert 60 <= (world.clock.now() - began).total_seconds() < 70
