"""Ways past a cap that need neither a lost file nor a wrong clock."""

import sys
import time
from datetime import timedelta
from decimal import Decimal

import pytest

from rungway.leasing.download import collect
from rungway.leasing.errors import DownloadError
from rungway.leasing.reap import reap
from rungway.leasing.reconcile import reconcile
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.trainer.job import diagnose
from tests.providers.account import on
from tests.support import booked, read_csv

pytestmark = pytest.mark.slow


def with_a_slow_download(world, area, **budget):
    """One that takes 2,000 s."""
    world.cloud.next_launches.append("no-watchdog")
    world.cloud.bytes_per_s = 5000
    rental = world.rent(**budget)
    world.cloud.pods[rental.name].files = {area: bytes(10**7)}
    return rental


@pytest.mark.parametrize("area", ["outputs/model", "checkpoints/step"])
def test_a_live_controller_keeps_the_deadline_in_the_middle_of_a_download(world, area):
    assert world.finish(with_a_slow_download(world, area, run_cap_usd=1)).collected
    assert world.balance().spent == pytest.approx(world.cloud.charged(), abs=Decimal("0.00001"))
    assert world.cloud.charged() <= 1


def test_a_signal_stops_a_download_and_the_results_are_kept(world):
    rental = with_a_slow_download(world, "outputs/model")
    watch(rental)
    signalled_at = world.after(100)
    world.controller.cancelled = lambda: world.clock.now() >= signalled_at
    with pytest.raises(DownloadError, match="resume run"):
        collect(rental)
    tear_down(rental)
    assert world.clock.now() < signalled_at + timedelta(seconds=30)
    assert (world.cloud.alive(), world.cloud.pods[rental.name].stored) == ([], True)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("mat1 and mat2 shapes cannot be multiplied", "fatal"),
        ("CUDA error: device-side assert triggered", "fatal"),
        ("CUDA error: uncorrectable ECC error encountered", "transient"),
        ("torch cannot use this machine's GPU", "transient"),
    ],
)
def test_only_a_runtime_error_of_the_machine_is_worth_another_machine(text, kind):
    assert diagnose(RuntimeError(text))[0] == kind


@pytest.mark.parametrize(
    ("error", "said"),
    [("'OSError: no route to 10.0.0.%d' % os.getpid()", "failed the same way"), ("new", "no progress")],
)
def test_two_machines_that_fail_alike_or_get_nothing_done_end_the_run_across_retries(served, server, error, said):
    """The trainer's interpreter reports an error that might have passed: the same each time, or another."""
    served.write(
        "site/sitecustomize.py",
        "import json, os, random, sys\nif sys.orig_argv[-2:] == ['-m', 'trainer']:\n"
        "    new = ''.join(random.choices('abcdef', k=20))\n"
        f"    event = {{'event': 'error', 'kind': 'transient', 'message': {error}}}\n"
        "    print(json.dumps(event), file=open(os.environ['RUNGWAY_EVENTS'], 'a'), flush=True)\n    os._exit(1)\n",
    )
    served.env["PYTHONPATH"] = f"{served.root}/site:{served.env.get('PYTHONPATH', '')}".rstrip(":")
    result = served.json("run", "data.csv", "--rungs", "classical-floor", expect=1)
    assert [row["outcome"] for row in served.ledger_rows()] == ["failed", "failed"]
    assert said in result["error"]
    assert server.flow_runs(served, "train-rung")[0]["run_count"] > 1


def test_an_approval_with_a_decimal_comma_is_not_read_as_a_hundred_times_more(project, world):
    project.spend(160)
    project.write("ledger/cost_decisions.md", "- 2026-03-01: approved up to $150,50. Reason: typed by hand\n")
    with pytest.raises((BudgetError, LedgerError), match=r"150[.,]50"):
        world.rent()


def test_changing_the_period_frees_no_money_without_a_decision(project, world):
    world.finish(world.rent(hard_cap_usd="0.65"))
    world.clock.sleep(31 * 86400)
    with pytest.raises(BudgetError, match="changed to month without a decision"):
        world.rent(hard_cap_usd="0.65", period="month")
    project.configure(budget={"hard_cap_usd": 0.65}).run("ledger", "approve", "--up-to", "0.65", "--reason", "monthly")
    assert world.finish(world.rent(hard_cap_usd="0.65", period="month")).outcome == "completed"


@on("modal")
def test_modals_model_cache_is_booked_and_goes_once_the_hard_cap_is_reached(project, account):
    account.finish(account.rent('mkdir -p "$HF_HUB_CACHE"; head -c 5000000 /dev/zero > "$HF_HUB_CACHE/weights"'))
    project.run("reap")
    [row] = (row for row in read_csv(project.books.csv) if row["target"] == "model-cache")
    assert float(row["est_cost_usd"]) == pytest.approx(5e6 / 2**30 * 0.09 / 720, abs=1e-6)
    assert float(row["est_cost_usd"]) > 0
    assert account.standin.stored("cache")
    project.run("ledger", "add", "other", "200")
    project.run("reap")
    assert not account.standin.stored("cache")


@on("runpod")
def test_a_pod_that_is_listed_after_its_lease_was_closed_is_ended_and_booked(project, account, monkeypatch):
    create = account.standin._create

    def listed_after_an_hour(body):
        try:
            return create(body)
        finally:
            next(iter(account.standin.pods.values())).listed_at = time.time() + 3600

    monkeypatch.setattr(account.standin, "_create", listed_after_an_hour)
    account.standin.next_creates.append("500-after")
    account.finish(account.rent(volume="none"))
    [late] = account.standin.live_pods()
    late.listed_at = 0
    project.run("reap")
    assert not account.standin.live_pods()
    assert account.standin.charged() <= booked(project.root)


def test_a_machine_that_outlives_its_deadline_and_then_goes_unseen_is_booked_from_its_bill(world):
    world.cloud.tells_gone_at = False
    world.cloud.next_launches.append("no-watchdog")
    (rental := world.rent(run_cap_usd=1)).release()
    world.cloud.pods[rental.name].dies_at = world.after(3 * 3600)
    world.clock.sleep(86400)
    reap(world.controller)
    assert world.balance().spent == 1
    reconcile(world.controller)
    assert world.balance().spent == world.cloud.charged() == Decimal("10.8")


def test_a_reaper_that_dies_as_it_ends_a_late_machine_leaves_none_of_it_unbooked(world):
    world.cloud.tells_gone_at = False
    world.cloud.next_launches.append("no-watchdog")
    world.rent(run_cap_usd=1).release()
    world.clock.sleep(3600)
    terminate = world.cloud.terminate
    world.cloud.terminate = lambda name: terminate(name) or sys.exit()
    with pytest.raises(SystemExit):
        reap(world.controller)
    world.cloud.terminate = terminate
    reap(world.controller)
    assert world.balance().spent == world.cloud.charged() == Decimal("3.6")
