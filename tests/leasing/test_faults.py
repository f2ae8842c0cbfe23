"""Faults that other tools shipped, and their kin."""

import json
import shutil
from decimal import Decimal

import pytest

from rungway.leasing.errors import DownloadError, StillBillingError
from rungway.leasing.manifest import parse_manifest
from rungway.leasing.reap import abandon, reap, reap_and_book
from rungway.leasing.reconcile import reconcile
from rungway.leasing.status import unsettled_leases
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.ledger.rollup import roll_up
from rungway.providers.errors import ProviderError
from tests.standins.cloud import Pod
from tests.support import read_csv


def actions(findings):
    return [finding.action for finding in findings]


def test_a_delete_that_fails_for_an_hour_keeps_the_lease_open_and_accruing(world):
    world.cloud.next_launches.append("no-watchdog")
    rental = world.rent(run_cap_usd=1)
    world.cloud.refuses_until = world.after(3600)
    with pytest.raises(StillBillingError, match="HTTP 500"):
        world.finish(rental)
    assert actions(reap(world.controller)) == ["still-billing"]
    [status], _ = unsettled_leases(world.controller)
    assert status.state == "teardown pending, no controller"
    world.clock.time = world.cloud.refuses_until
    assert world.balance().held == Decimal("3.6")
    assert actions(reap(world.controller)) == ["closed"]
    assert not world.cloud.alive()
    assert world.balance().spent == world.cloud.charged() == Decimal("3.6")


def test_a_lost_network_is_not_taken_for_a_machine_that_is_gone(world):
    rental = world.rent()
    world.clock.sleep(600)
    watch(rental)
    world.cloud.down_until = world.after(3600)
    with pytest.raises(StillBillingError):
        tear_down(rental)
    assert world.books.lease(rental.name).is_open


@pytest.mark.parametrize("fault", ["reply-lost", "request-lost"])
def test_an_unclear_create_is_looked_up_and_never_doubled(world, fault):
    world.cloud.next_launches.append(fault)
    assert world.finish(world.rent()).outcome == "completed"
    assert (len(world.cloud.pods), world.cloud.alive()) == (1, [])
    assert world.balance().spent == world.cloud.charged()


@pytest.mark.parametrize("fault", [RuntimeError, KeyboardInterrupt, "kill"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("call", ["launch", "machine", "read", "terminate", "discard"])
def test_a_fault_at_any_call_leaves_no_pod_of_ours_and_spares_a_strangers(world, call, when, fault):
    cloud, real, frozen = world.cloud, getattr(world.cloud, call), world.books.root / "as-the-kill-left-it"
    cloud.job_s = 5
    cloud.pods["a-strangers"] = Pod(Decimal(0), world.clock.now(), None, None)

    def faulty(*arguments):
        setattr(cloud, call, real)
        if when == "after":
            real(*arguments)
        if fault == "kill":  # nothing that the dying controller does from here on takes effect
            shutil.copytree(world.books.lease_folder, frozen)
            cloud.down_until = world.after(10**6)
        raise SystemExit if fault == "kill" else fault

    setattr(cloud, call, faulty)
    rentals = []
    with pytest.raises((RuntimeError, KeyboardInterrupt, SystemExit, StillBillingError)):  # noqa: PT012
        rentals.append(world.rent())
        world.finish(rentals[0])
    for rental in rentals:
        rental.release()
    if fault == "kill":
        shutil.copytree(frozen, world.books.lease_folder, dirs_exist_ok=True)
        cloud.down_until = world.clock.now()
    reap(world.controller, now=True)
    assert cloud.alive() == ["a-strangers"]
    assert len(cloud.pods) <= 2
    assert all(lease.is_settled for lease in world.books.leases())
    assert world.balance().spent == pytest.approx(cloud.charged(), abs=Decimal("0.00001"))


def test_a_hung_job_with_a_dead_controller_ends_within_its_cap(world):
    world.cloud.job_s = None
    world.rent(run_cap_usd=1).release()
    world.clock.sleep(86400)
    assert not world.cloud.alive()
    reap(world.controller)
    assert world.balance().spent == world.cloud.charged() < 1


def test_a_live_controller_keeps_the_deadline_when_the_machine_does_not(world):
    world.cloud.job_s = None
    world.cloud.next_launches.append("no-watchdog")
    assert world.finish(world.rent(run_cap_usd=1)).outcome == "expired"
    assert world.balance().spent == world.cloud.charged() < 1


def test_an_unknown_end_is_booked_at_the_most_that_the_deadline_allowed(world):
    world.cloud.tells_gone_at = False
    world.rent(run_cap_usd=1).release()
    world.clock.sleep(86400)
    reap(world.controller)
    assert world.cloud.charged() < world.balance().spent == 1


def test_a_machine_that_never_boots_is_given_up_and_its_boot_time_booked(world):
    world.cloud.next_launches.append("never-boots")
    rental = world.rent()
    deadline = rental.lease.deadline
    lease = world.finish(rental)
    assert (lease.outcome, lease.deadline, world.cloud.alive()) == ("never-started", deadline, [])
    assert world.balance().spent == Decimal("0.12")


@pytest.mark.parametrize("ending", ["success", "crash", "cap"])
def test_nothing_of_ours_remains(world, ending):
    rental = world.rent(run_cap_usd="0.2" if ending == "cap" else 5)
    if ending == "crash":
        rental.release()
        reap(world.controller, now=True)
    else:
        world.finish(rental)
    assert world.cloud.alive() == []
    assert not world.cloud.pods[rental.name].stored
    assert unsettled_leases(world.controller) == ([], [])


def test_stock_outs_cost_nothing_and_a_closed_lease_stops_changing(world):
    world.cloud.next_launches += ["sold-out"] * 3
    world.finish(world.rent())
    world.clock.sleep(86400)
    reconcile(world.controller)
    rows = read_csv(world.books.csv)
    assert [row["outcome"] for row in rows] == ["no-capacity"] * 3 + ["completed"]
    assert sum(float(row["gpu_hours"]) for row in rows) == pytest.approx(10 / 60, abs=1e-6)
    before = world.books.csv.read_bytes()
    reconcile(world.controller)
    assert (world.books.csv.read_bytes(), world.balance().spent) == (before, Decimal("0.6"))


def test_a_pod_removed_during_boot_and_during_training_counts_against_one_cap(world):
    world.cloud.next_launches.append("never-boots")
    outcomes = []
    for seconds in (50, 300):
        rental = world.rent(run_cap_usd=1)
        pod = world.cloud.pods[rental.name]
        pod.dies_at, pod.files = world.after(seconds), {"checkpoints/step": b"7"}
        world.clock.on_sleep = lambda pod=pod: setattr(pod, "stored", world.clock.now() < pod.dies_at)
        outcomes.append(world.finish(rental).outcome)
        assert (world.clock.now() - pod.dies_at).total_seconds() < 2
    assert outcomes == ["never-started", "lost"]
    assert (rental.folder.checkpoints("lora") / "step").read_bytes() == b"7"
    assert world.rent(run_cap_usd=1).lease.reserved_usd == Decimal("0.65")


def test_a_corrupt_download_is_fetched_again(world):
    world.cloud.corrupt_reads = 2
    rental = world.rent()
    world.finish(rental)
    assert (rental.folder.outputs("lora") / "model").read_bytes() == b"weights"


def test_results_that_cannot_be_downloaded_outlive_the_machine_until_they_can(world):
    world.cloud.corrupt_reads = 3
    rental = world.rent()
    with pytest.raises(DownloadError, match="does not match its SHA-256"):
        world.finish(rental)
    model = rental.folder.outputs("lora") / "model"
    assert world.cloud.alive() == []
    assert not model.exists()
    assert unsettled_leases(world.controller)[0][0].state == "gone, results waiting"
    assert actions(reap(world.controller)) == ["closed"]
    assert model.read_bytes() == b"weights"


@pytest.mark.parametrize("name", ["outputs/../../x", "/etc/x", "outputs//etc/x", "code/x", "outputs"])
def test_a_manifest_cannot_name_a_file_outside_the_run(name):
    files = {name: {"size": 0, "sha256": "0" * 64}}
    with pytest.raises(DownloadError, match="outside"):
        parse_manifest(json.dumps({"format_version": 1, "areas": [], "files": files}).encode())


def test_reap_leaves_what_is_not_its_to_end(world):
    controlled, healthy, foreign = (world.rent(name, run_cap_usd=5) for name in ("a", "b", "c"))
    foreign.record(owner="another-copy")
    healthy.release()
    foreign.release()
    assert actions(reap(world.controller)) == ["left"] * 3
    assert sorted(actions(reap(world.controller, now=True, dry_run=True))) == ["left", "left", "would-close"]
    assert len(world.cloud.alive()) == 3
    reap(world.controller, now=True)
    assert world.cloud.alive() == [controlled.name, foreign.name]


def test_reap_works_past_a_damaged_ledger_and_a_damaged_record(world):
    world.rent().release()
    world.clock.sleep(700)
    world.books.csv.write_text("junk")
    (world.books.lease_folder / "a-damaged.json").write_text("{")
    findings, problem = reap_and_book(world.controller)
    assert (actions(findings), world.cloud.alive()) == (["still-billing", "closed"], [])
    assert "a-damaged.json" in problem
    abandon(world.controller, "a-damaged")
    assert "cost_ledger.csv" in reap_and_book(world.controller)[1]


@pytest.mark.parametrize(("factor", "at_first", "settled"), [("1.1", "0.66", "0.66"), ("0.5", "", "0.30")])
def test_a_higher_bill_counts_at_once_and_a_lower_one_when_it_has_settled(world, factor, at_first, settled):
    world.finish(world.rent())
    roll_up(world.books)
    world.cloud.bill_factor = Decimal(factor)
    for expected in (at_first, settled):
        [line] = reconcile(world.controller)
        [row] = read_csv(world.books.csv)
        assert (row["est_cost_usd"], row["actual_cost_usd"], line.billed_usd) == ("0.60", expected, Decimal(settled))
        assert world.balance().spent == Decimal(expected or "0.6")
        world.clock.sleep(3600)


def test_a_lost_reply_and_a_failed_lookup_do_not_pay_twice(world):
    world.cloud.next_launches.append("reply-lost")
    world.cloud.down_until = world.after(30)
    assert (world.finish(world.rent()).outcome, len(world.cloud.pods)) == ("completed", 1)


def test_the_last_snapshot_of_a_lost_machine_is_fetched_again_when_it_arrives_corrupt(world):
    rental = world.rent()
    pod = world.cloud.pods[rental.name]
    pod.dies_at, pod.files, world.cloud.corrupt_reads = world.clock.now(), {"checkpoints/step": b"7"}, 1
    assert world.finish(rental).outcome == "lost"
    assert (rental.folder.checkpoints("lora") / "step").read_bytes() == b"7"


def test_a_machine_that_is_listed_but_never_answers_is_given_up(world):
    world.cloud.job_s = None
    rental = world.rent()
    reachable = world.cloud.read

    def read(name, path, offset=0):
        if world.cloud.alive():
            raise ProviderError("no route to host")
        return reachable(name, path, offset)

    world.cloud.read, world.cloud.poll_s = read, 30
    assert (world.finish(rental).outcome, world.cloud.alive()) == ("lost", [])
    assert 1800 <= rental.lease.seconds(world.clock.now()) < 1900
