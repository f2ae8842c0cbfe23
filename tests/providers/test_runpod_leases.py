"""The money rules over the real RunPod provider, against the stand-in and its own bill."""

import json
import os
import sys
import threading
import time
from datetime import timedelta
from decimal import Decimal

import pytest

from rungway.leasing.download import collect, recover
from rungway.leasing.errors import Cancelled, ResultsWaitingError, SoldOutError, StillBillingError
from rungway.leasing.events import Failover
from rungway.leasing.reap import abandon, reap
from rungway.leasing.reconcile import reconcile
from rungway.leasing.rental import Rental
from rungway.leasing.status import unsettled_leases
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.providers.errors import AccountError
from tests.providers.account import WRITES, Account
from tests.providers.rigs import LEAVES_SOON, runpod
from tests.standins.runpod import KEY, Answer
from tests.standins.runpod_pods import PLAIN_IMAGE, SERVER_IMAGE, Volume
from tests.support import wait_for

A100 = "NVIDIA A100-SXM4-80GB"


@pytest.fixture
def account(tmp_path):
    with runpod(tmp_path) as rig:
        yield Account(tmp_path / "project", rig)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("sold-out", "sold out"),
        ("500-before", "answered 500"),
        ("never-boots", "did not boot in time"),
        ("no-ssh", "no SSH address"),
        ("error", "reached ERROR"),
        ("dearer", r"costs $2.685 an hour"),
        ("broken-gpu", "Failed to initialize NVML"),
        ("old-driver", "supports CUDA 12.2"),
    ],
)
def test_a_bad_offer_is_ended_booked_and_passed_over(account, fault, reason):
    account.standin.next_creates.append(fault)
    lease = account.finish(account.rent(boot_limit_minutes=0.1 if fault in ("never-boots", "no-ssh") else 1))
    assert (lease.gpu, lease.outcome, account.model()) == (A100, "completed", "weights\n")
    assert lease.datacenter != "US-WA-1"
    assert reason in next(event.message for event in account.events if isinstance(event, Failover))
    account.assert_clean_and_booked()


@pytest.mark.parametrize("fault", ["500-after", "drop-after", "crashes-once"])
def test_a_pod_that_is_there_after_all_is_used_and_not_doubled(account, fault):
    account.standin.next_creates.append(fault)
    assert account.finish(account.rent()).outcome == "completed"
    assert len(account.standin.pods) == 1
    account.assert_clean_and_booked()


def test_stock_is_only_a_hint(account):
    account.standin.unlisted, account.standin.sold_out = {(A100, "US-MD-1")}, {(A100, "US-WA-1")}
    lease = account.finish(account.rent(gpu_order=[A100], datacenters=["US-MD-1", "US-WA-1"]))
    assert (lease.datacenter, account.outcomes()) == ("US-MD-1", ["no-capacity", "completed"])


def test_a_fault_that_every_pod_shares_does_not_eat_the_cap(account):
    account.standin.next_creates += ["error"] * 20
    account.controller.pause = lambda seconds: None
    with pytest.raises(SoldOutError, match="given up after 5") as raised:
        account.rent()
    assert (len(account.standin.pods), str(raised.value).count("reached ERROR")) == (5, 5)
    account.assert_clean_and_booked()


def test_a_cancellation_during_boot_leaves_nothing(account):
    account.standin.next_creates.append("never-boots")
    account.controller.cancelled = lambda: bool(account.standin.pods)
    with pytest.raises(Cancelled):
        account.rent()
    account.assert_clean_and_booked()


def test_no_secret_is_in_the_pods_visible_settings_and_no_key_reaches_the_job(account):
    rental = account.rent('env > "$RUNGWAY_OUTPUT_DIR/model"', job={"secrets": {"HF_TOKEN": "planted"}})
    account.finish(rental)
    [pod] = account.standin.pods.values()
    assert not any(secret in json.dumps(pod.body) for secret in ("planted", KEY))
    assert "HF_TOKEN=planted" in account.model()
    assert f"RUNPOD_POD_ID={pod.id}" in account.model()
    assert not any(key in account.model() for key in (KEY, pod.key))
    assert not any(KEY.encode() in path.read_bytes() for path in account.root.rglob("*") if path.is_file())
    assert not list(account.controller.books.home.path.glob("runpod/*/key"))


def test_a_transfer_resumes_where_its_connection_dropped(account):
    rental = account.rent('head -c 20000000 /dev/urandom > "$RUNGWAY_OUTPUT_DIR/big"')
    [pod] = account.standin.pods.values()
    (pod.home / "drop-after-bytes").write_text("9000000")  # so no single connection can carry the file
    account.finish(rental)
    assert (account.root / "runs/run/command/big").read_bytes() == (
        pod.home / "rungway" / rental.name / "outputs/big"
    ).read_bytes()


@pytest.mark.parametrize(
    ("allowed", "status"), [("delete", "TERMINATED"), ("terminate", "TERMINATED"), ("stop", "EXITED")]
)
def test_the_watchdog_tries_each_way_and_holds_its_deadline_across_restarts(account, allowed, status):
    account.standin.pod_key_may = {allowed}
    rental = account.rent("sleep 600", seconds=12, volume="none")
    rental.release()
    [pod] = account.standin.pods.values()
    pod.kill_container()
    wait_for(lambda: pod.ended_at, "the pod to end", 30)
    assert (pod.status, pod.starts) == (status, 2)
    assert rental.lease.deadline.timestamp() <= pod.ended_at <= rental.lease.paid_until.timestamp()
    time.sleep(max(rental.lease.paid_until.timestamp() + 1 - time.time(), 0))
    reap(account.new_controller())
    assert not account.standin.live_pods()
    assert account.controller.books.lease(rental.name).gone_at <= rental.lease.paid_until + timedelta(milliseconds=1)


def test_a_pod_that_nobody_ever_connects_to_removes_itself(account):
    account.standin.next_creates.append("no-ssh")
    # The controller hangs as soon as it has created the pod.
    account.controller.notify = lambda _: wait_for(lambda: not account.standin.live_pods(), "the pod to go", 30)
    account.controller.cancelled = lambda: bool(account.standin.pods)
    asked_at = time.time()
    with pytest.raises(Cancelled):
        account.rent(boot_limit_minutes=0.05)
    [pod] = account.standin.pods.values()
    assert account.standin.requests.count(("DELETE", f"/v2/pods/{pod.id}")) == 1
    assert 3 <= pod.ended_at - asked_at < 15


def test_a_pod_whose_key_rest_refuses_removes_itself_through_graphql(account):
    account.standin.pod_key_may = {"podTerminate", "stop"}
    account.rent(collect_within_minutes=0.01).release()
    [pod] = account.standin.pods.values()
    wait_for(lambda: pod.ended_at, "the pod to end", 30)
    assert pod.status == "TERMINATED"


def leave_uncollected(account, **settings):
    account.rent(**LEAVES_SOON | settings).release()
    wait_for(lambda: not account.standin.live_pods(), "the pod to remove itself", 30)
    time.sleep(2)
    account.controller = account.new_controller()
    [finding] = reap(account.controller, now=True)
    assert finding.action == "left"
    assert "rungway resume run" in finding.reason
    return finding.lease


def test_results_that_nobody_collects_wait_on_the_volume_and_are_fetched_through_the_cheapest_pod(account):
    name = leave_uncollected(account)
    [status], _ = unsettled_leases(account.controller)
    assert (status.state, status.storage_daily_usd) == ("gone, results waiting", Decimal("0.023352"))
    booked_blind = account.controller.books.lease(name).gone_at

    rental = Rental.adopt(account.controller, account.controller.books.lease(name))
    with pytest.raises(ResultsWaitingError):
        collect(rental)
    recover(rental, account.request())
    tear_down(rental)
    assert account.model() == "weights\n"
    assert rental.lease.gone_at < booked_blind
    assert [(lease.target, lease.gpu) for lease in account.controller.books.leases()][1] == (
        "recovery",
        "NVIDIA RTX A4000",
    )
    account.assert_clean_and_booked()


def test_uncollected_results_are_deleted_only_when_asked(account):
    name = leave_uncollected(account)
    assert len(account.standin.live_volumes()) == 1
    abandon(account.controller, name)
    assert (account.standin.live_volumes(), unsettled_leases(account.controller)) == ([], ([], []))


def test_the_users_own_volume_is_used_and_left_as_it_was(account):
    volume = account.standin.create_volume({"name": "mine", "size": 50, "dataCenter": "US-CA-2"})
    (volume.folder / "theirs").write_text("")
    lease = account.finish(account.rent(volume="mine"))
    assert (lease.datacenter, lease.storage_hourly_usd, account.standin.live_volumes()) == ("US-CA-2", 0, [volume])
    assert [path.name for path in volume.folder.rglob("*") if path.is_file()] == ["theirs"]


def test_without_a_volume_a_finished_pod_waits_for_its_controller(account):
    account.standin.refuses_volumes = True
    rental = account.rent(collect_within_minutes=0.01)
    assert any("must be downloaded by" in str(event) for event in account.events)
    rental.release()
    time.sleep(3)
    assert [finding.action for finding in reap(account.new_controller())] == ["closed"]
    assert (account.model(), account.standin.live_pods()) == ("weights\n", [])


def test_a_failing_delete_keeps_the_lease_open(account):
    rental = account.rent()
    watch(rental)
    collect(rental)
    account.standin.next_answers += [("DELETE", "/v2/pods/.*", Answer(403, "access denied"))]
    account.standin.key_lacks = {"graphql"}
    with pytest.raises(StillBillingError, match="403"):
        tear_down(rental, patient=False)
    assert [finding.action for finding in reap(account.new_controller())] == ["closed"]
    account.assert_clean_and_booked()


@pytest.mark.parametrize(
    ("key", "action"), [("", "still-billing"), ("another-accounts-key", "still-billing"), ("our-new-key", "closed")]
)
def test_only_our_own_account_can_confirm_that_a_pod_is_gone(account, monkeypatch, tmp_path, key, action):
    account.rent("sleep 600").release()
    monkeypatch.setenv("HOME", str(tmp_path))
    os.environ["RUNPOD_API_KEY"] = key
    assert [finding.action for finding in reap(account.new_controller(), now=True)] == [action]
    assert len(account.standin.live_pods()) == (action != "closed") == account.controller.books.leases()[0].is_open


def test_the_bill_counts_only_once_its_hours_have_closed_and_been_published(account):
    account.finish(account.rent())
    for account.standin.hours_ahead in (0, 1):
        account.standin.bill_delay_hours = 2
        assert reconcile(account.controller)[0].state.startswith("not reconciled")
    account.standin.hours_ahead = 4
    [line] = reconcile(account.controller)
    assert float(line.billed_usd) == pytest.approx(account.standin.charged(), abs=1e-5)


def test_an_outage_during_the_last_download_does_not_cost_the_only_copy(account):
    rental = account.rent(volume="none")
    watch(rental)
    [pod] = account.standin.pods.values()
    (outage := pod.home / "drop-after-bytes").write_text("0")
    threading.Timer(6, outage.unlink).start()
    collect(rental)
    tear_down(rental)
    assert account.model() == "weights\n"


def test_a_volume_that_got_ahead_of_us_is_not_deleted_when_its_pod_is_lost(account):
    rental = account.rent(f"until [ -e ~/go ]; do sleep 0.1; done; {WRITES}")
    [pod] = account.standin.pods.values()
    assert rental.provider.machine(rental.name).state == "running"
    (pod.home / "drop-after-bytes").write_text("0")
    assert rental.provider.machine(rental.name).state == "running"
    (pod.home / "go").touch()
    wait_for(lambda: list(pod.volume.folder.rglob("manifest.json")), "the mirror")
    pod.end()
    with pytest.raises(ResultsWaitingError):
        collect(rental)
    tear_down(rental)
    assert account.standin.live_volumes() == [pod.volume]


def test_the_account_key_is_refused_as_a_secret(account):
    with pytest.raises(AccountError, match="never goes to a pod"):
        account.rent(job={"secrets": {"ANY_NAME": KEY}})
    assert (account.standin.pods, account.standin.volumes) == ({}, {})


def test_a_volume_that_is_still_attached_is_deleted_a_moment_later(account):
    account.standin.next_answers.append(("DELETE", "/v2/network-volumes/.*", Answer(400, "in use")))
    account.finish(account.rent())
    account.assert_clean_and_booked()


def test_a_pod_has_every_gpu_that_is_paid_for_and_is_recovered_through_one(account):
    account.standin.next_creates.append("gpu-short")
    rental = account.rent('nvidia-smi --query-gpu=name > "$RUNGWAY_OUTPUT_DIR/model"', gpus=2)
    reader = rental.provider.recovery_offers(rental.name)[0]
    lease = account.finish(rental)
    assert "shows 1 of the 2 GPUs" in next(event.message for event in account.events if isinstance(event, Failover))
    assert (lease.gpu_count, lease.hourly_usd, account.model()) == (2, Decimal("3.585556"), f"{A100}\n" * 2)
    assert (reader.gpu_count, reader.hourly_usd) == (1, Decimal("0.255556"))
    assert account.standin.charged() <= account.spent() < account.standin.charged() + 0.004


@pytest.mark.parametrize(("image", "cuda"), [(SERVER_IMAGE, "12.8"), ("runpod/pytorch:1.4-cu1300-ubuntu2204", "13.0")])
def test_another_image_runs_the_watchdog_and_its_python_that_has_torch(account, image, cuda):
    account.finish(account.rent('echo "$RUNGWAY_PYTHON" > "$RUNGWAY_OUTPUT_DIR/model"', job={"image": image}))
    [pod] = account.standin.pods.values()
    assert (account.model(), pod.body["gpu"]["minCudaVersion"]) == (f"{sys.executable}\n", cuda)


def test_an_image_without_a_start_script_costs_one_short_boot(account):
    with pytest.raises(AccountError, match=r"example/plain:1 has no /start\.sh"):
        account.rent(image=PLAIN_IMAGE)
    [pod] = account.standin.pods.values()
    assert pod.ended_at - pod.created_at < 15
    account.assert_clean_and_booked()


def test_the_volume_is_of_the_tier_that_is_booked(account):
    account.standin.volume_types["US-WA-1"] = ["HIGH_PERFORMANCE"]
    account.standin.next_creates.append("sold-out")
    account.finish(account.rent(volume_gb=72))
    assert [volume.body["type"] for volume in account.standin.volumes.values()] == ["HIGH_PERFORMANCE", "STANDARD"]
    account.assert_clean_and_booked()


def test_a_key_that_is_denied_every_gpu_is_no_stock_out(account):
    account.standin.next_answers += [("POST", "/v2/pods", Answer(403, "access denied"))] * 2
    account.standin.balance = 4
    with pytest.raises(AccountError, match="Every GPU in gpu_order is denied"):
        account.rent(gpu_order=[A100, "L4"], datacenters="US-WA-1")
    assert "You must have at least $5" in account.warnings()
    assert (account.outcomes(), account.spent()) == (["no-capacity", "never-started"], pytest.approx(0, abs=0.002))


def test_with_rest_down_a_new_controller_still_collects_and_ends_the_pod(account):
    account.abandon_a_job(volume="none")
    account.standin.rest_answer = Answer(410, "gone")
    assert [finding.action for finding in reap(account.new_controller(), now=True)] == ["closed"]
    assert account.model() == "weights\n"
    account.assert_clean_and_booked()


def block(volume):
    [folder] = volume.folder.glob("rungway/*")
    (folder / "manifest.json").mkdir()


@pytest.mark.parametrize(
    ("damage", "then", "message"),
    [(Volume.fill, "until [ -e ~/end ]; do sleep 0.1; done", "volume is full"), (block, "true", "are not reaching")],
    ids=["full-during-the-job", "failing-after-it"],
)
def test_a_volume_that_takes_no_more_is_warned_of_once(account, damage, then, message):
    script = f"echo up; until [ -e ~/go ]; do sleep 0.1; done; echo more; {WRITES}; {then}"
    rental = account.rent(script, margin_seconds=0.5)
    [pod] = account.standin.pods.values()
    wait_for(lambda: list(pod.volume.folder.rglob("job.log")), "the mirror")
    damage(pod.volume)
    (pod.home / "go").touch()
    wait_for(lambda: message.encode() in (rental.read("events.jsonl") or b""), "the warning")
    (pod.home / "end").touch()
    time.sleep(0.6)  # for the mirror to fail again
    account.finish(rental)
    assert (account.warnings().count(message), account.model()) == (1, "weights\n")
