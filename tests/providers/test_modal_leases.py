"""The money rules over the real Modal client and its stand-in."""

import json
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from decimal import Decimal

import pytest
from grpclib import Status

from rungway.errors import ConfigError
from rungway.leasing.download import collect
from rungway.leasing.errors import SoldOutError, StillBillingError
from rungway.leasing.reap import reap
from rungway.leasing.reconcile import reconcile
from rungway.leasing.teardown import tear_down
from rungway.providers.errors import AccountError, TooFewGpusError
from rungway.providers.machine.sandbox_entry import frame
from rungway.providers.modal.sandbox import Feed
from rungway.settings.loading import load_config
from tests.providers.account import WRITES, Account
from tests.providers.rigs import QUICK_MODAL, modal
from tests.support import REPOSITORY, wait_for

CHECKPOINTS = """trap 'echo 7 > "$RUNGWAY_CHECKPOINT_DIR/step"; exit' TERM; echo up; sleep 100 & wait"""
L4_USD = (0.000222 + 2 * 0.00003942 + 16 * 0.00000667) * 3600


@pytest.fixture
def account(tmp_path):
    with modal(tmp_path) as rig:
        yield Account(tmp_path / "project", rig)


def provider_of(account, **settings):
    return account.new_controller().provider(QUICK_MODAL | settings)


def wait_until_up(rental):
    wait_for(lambda: b"up" in (rental.read("job.log") or b""), "the job")


@pytest.mark.parametrize("version", [1, 2])
def test_one_bounded_sandbox_comes_after_the_build_and_the_upload(account, version):
    standin, data = account.standin, os.urandom(9_000_000)
    standin.volume_version, standin.commit_delay_s = version, 1.5
    job = {"files": {"code/big": data}, "packages": ["peft==0.22"], "secrets": {"HIDDEN": "hunter2"}}
    lease = account.finish(account.rent('cp big "$RUNGWAY_OUTPUT_DIR/model"', job=job))

    assert (account.root / "runs/run/command/model").read_bytes() == data
    [sandbox] = standin.sandboxes.values()
    assert (sandbox.name, sandbox.tags) == (lease.name, {"rungway": lease.owner, "lease": lease.name})
    assert 570 < sandbox.timeout_s < 600
    assert (sandbox.timeout_s + 3) * L4_USD / 3600 <= lease.reserved_usd
    resources = sandbox.request.resources
    assert (resources.milli_cpu_max, resources.memory_mb_max) == (2000, 16384)
    assert "hunter2" not in str(sandbox.args) + str(sandbox.request)
    assert "peft==0.22" in str(standin.images)
    later = standin.requests[standin.requests.index("SandboxCreate") :]
    assert not [name for name in later if name.startswith(("ImageGetOrCreate", "VolumePutFiles"))]
    account.assert_clean_and_booked()


def test_a_long_queue_is_given_up_and_not_booked_as_gpu_time(account):
    account.standin.sold_out = {"L4"}
    account.finish(account.rent())
    queued, served = account.controller.books.leases()
    assert [(lease.gpu, lease.outcome) for lease in (queued, served)] == [("L4", "no-capacity"), ("A10", "completed")]
    first, second = account.standin.sandboxes.values()
    assert (first.started_at, first.state, second.gpu) == (None, "terminated", "A10")
    assert queued.gone_at < served.created_at
    assert queued.seconds(queued.gone_at) < 2 < (queued.gone_at - queued.created_at).total_seconds()
    account.assert_clean_and_booked()


def test_the_final_error_lists_each_wait(account, monkeypatch):
    monkeypatch.setattr("rungway.leasing.failover.WAITS_BETWEEN_PASSES_S", ())
    account.standin.sold_out = {"L4", "A10"}
    with pytest.raises(SoldOutError, match=r"(?s)modal L4: still in the queue.*modal A10: still in the queue"):
        account.rent(gpu_order=["L4", "A10"], queue_minutes=0.01)
    account.assert_clean_and_booked()


def test_a_request_that_starts_long_after_its_controller_died_runs_nothing(account, tmp_path):
    standin, witness = account.standin, tmp_path / "ran"
    standin.sold_out = {"L4"}
    code = (
        "import sys, pathlib, types; from tests.providers.account import Account; "
        "from rungway.providers.modal.settings import ModalSettings as S; "
        f"rig = types.SimpleNamespace(standin=None, provider=types.SimpleNamespace(settings=S(**{QUICK_MODAL!r}))); "
        f"Account(pathlib.Path(sys.argv[1]), rig).rent('touch {witness}', boot_limit_minutes=0.05)"
    )
    controller = subprocess.Popen([sys.executable, "-c", code, account.root], cwd=REPOSITORY)
    [sandbox] = wait_for(standin.live_sandboxes, "the request")
    controller.send_signal(signal.SIGKILL)
    controller.wait()
    assert [finding.action for finding in reap(account.new_controller())] == ["left"]
    assert account.controller.books.leases()[0].is_open

    time.sleep(max(json.loads(sandbox.args[-1])["start_by"] - time.time(), 0))
    standin.sold_out = set()
    wait_for(lambda: not standin.live_sandboxes(), "the Sandbox to leave")
    assert sandbox.started_at is not None
    assert not witness.exists()
    assert [finding.action for finding in reap(account.new_controller())] == ["closed"]
    assert account.outcomes() == ["never-started"]
    account.assert_clean_and_booked()


@pytest.mark.parametrize(
    ("fault", "value", "message"),
    [
        ("spend_limit", True, "spend limit"),
        ("build_fails", True, "build the image"),
        ("no_payment_method", Status.INVALID_ARGUMENT, "even if it has credits"),
        ("no_payment_method", Status.FAILED_PRECONDITION, "even if it has credits"),
    ],
)
def test_what_only_the_user_can_mend_is_no_stock_out(account, fault, value, message):
    setattr(account.standin, fault, value)
    with pytest.raises(AccountError, match=message):
        account.rent()
    assert account.outcomes() == ["never-started"]
    account.assert_clean_and_booked()


def test_a_lost_create_reply_makes_no_second_sandbox(account):
    account.standin.lost_create_replies = 1
    assert account.finish(account.rent()).outcome == "completed"
    assert len(account.standin.sandboxes) == 1
    account.assert_clean_and_booked()


def test_a_preempted_job_saves_its_checkpoint_and_counts_as_lost(account):
    account.standin.grace_s = 10
    wait_until_up(rental := account.rent(CHECKPOINTS))
    account.standin.preempt(*account.standin.live_sandboxes())
    assert account.finish(rental).outcome == "lost"
    assert (account.root / "runs/run/checkpoints/command/step").read_text() == "7\n"
    account.assert_clean_and_booked()


@pytest.mark.parametrize(("reason", "outcome"), [("preempted", "lost"), ("memory_limit", "out-of-memory")])
def test_a_hard_kill_keeps_what_was_committed(account, reason, outcome):
    rental = account.rent('echo 3 > "$RUNGWAY_CHECKPOINT_DIR/step"; sleep 100')
    wait_for(lambda: any(path.endswith("snapshot.json") for path in account.standin.stored()), "a commit")
    wait_for(lambda: b"step" in rental.read("snapshot.json"), "the checkpoint's commit")
    account.standin.kill(*account.standin.live_sandboxes(), reason)
    assert account.finish(rental).outcome == outcome
    assert (account.root / "runs/run/checkpoints/command/step").read_text() == "3\n"
    account.assert_clean_and_booked()


def test_an_upgrade_is_booked_as_requested_and_recorded_as_seen(account):
    account.standin.upgrades = {"H100": "NVIDIA H200"}
    lease = account.finish(account.rent(gpu_order=["h100"]))
    assert (lease.gpu, lease.gpu_seen) == ("H100", "NVIDIA H200")
    assert float(lease.hourly_usd) == pytest.approx(L4_USD + (0.001097 - 0.000222) * 3600, abs=1e-5)


def test_a_block_padded_with_zeros_is_fetched_again(account):
    rental = account.rent()
    wait_for(lambda: not rental.provider.machine(rental.name).billing, "the job to end")
    account.standin.truncates, account.standin.truncated_downloads = "outputs/model", 1
    account.finish(rental)
    assert (account.model(), account.standin.truncated_downloads) == ("weights\n", 0)


def test_results_wait_on_the_volume_for_a_new_controller(account):
    account.rent(f"sleep 1; {WRITES}").release()
    wait_for(lambda: not account.standin.live_sandboxes(), "the Sandbox to end with its job")
    time.sleep(2)
    assert [finding.action for finding in reap(account.new_controller())] == ["closed"]
    assert (account.model(), account.outcomes()) == ("weights\n", ["completed"])
    [lease], [sandbox] = account.controller.books.leases(), account.standin.sandboxes.values()
    assert lease.gone_at.timestamp() == pytest.approx(sandbox.since, abs=0.5)
    account.assert_clean_and_booked()


def test_another_workspaces_login_cannot_call_the_sandbox_gone(account):
    wait_until_up(rental := account.rent(CHECKPOINTS))
    rental.release()
    account.standin.workspace = "other"
    [finding] = reap(account.new_controller(), now=True)
    assert finding.action == "still-billing"
    assert "this login is for another" in finding.reason


def test_a_refused_termination_keeps_the_lease_open(account):
    wait_until_up(rental := account.rent(CHECKPOINTS))
    account.standin.refuses_terminate = True
    with pytest.raises(StillBillingError):
        tear_down(rental, patient=False)
    account.standin.refuses_terminate = False
    assert [finding.action for finding in reap(account.new_controller(), now=True)] == ["closed"]
    account.assert_clean_and_booked()


def test_no_lease_outlasts_the_24_hours_of_a_sandbox(account):
    account.cap_usd = 100
    rental = account.rent(seconds=48 * 3600)
    assert (rental.lease.deadline - rental.lease.created_at, rental.exhausts) == (timedelta(hours=24), None)
    assert rental.lease.reserved_usd < 36
    collect(rental)
    tear_down(rental)


def test_the_rate_is_all_in_and_falls_back_to_the_padded_table(account):
    assert provider_of(account).check(None) == []
    rates = [float(provider_of(account, region=region).offers()[0].hourly_usd) for region in (None, "eu", "us-east")]
    assert rates == pytest.approx([L4_USD, 1.15 * L4_USD, 1.75 * L4_USD], abs=1e-5)
    assert [offer.gpu for offer in provider_of(account, max_hourly_usd=2).offers()] == ["L4", "A10"]
    account.standin.refuses_rates = True
    [note] = provider_of(account).check(None)
    assert "2026-10-19 are used, times 1.25" in note
    assert float(provider_of(account).offers()[0].hourly_usd) == pytest.approx(1.25 * L4_USD, abs=1e-5)


def test_reconcile_reads_closed_hours_where_the_plan_allows(account):
    lease = account.finish(account.rent(f"sleep 1; {WRITES}"))
    assert [line.billed_usd for line in reconcile(account.new_controller())] == [None]
    account.standin.backdate(7200)
    times = {name: getattr(lease, name) - timedelta(hours=2) for name in ("created_at", "started_at", "gone_at")}
    account.controller.books.save(lease.model_copy(update=times))
    account.standin.refuses_stats = True
    assert reconcile(account.new_controller())[0].state.startswith(
        "not reconciled: this Modal workspace gives no costs"
    )
    account.standin.refuses_stats = False
    [line] = reconcile(account.new_controller())
    assert line.billed_usd - lease.extra_usd == pytest.approx(Decimal(account.standin.charged()), abs=Decimal("2e-6"))


@pytest.mark.parametrize(("line", "built"), [("six==1.17  # see a/b", True), ("./wheels/mine.whl", False)])
def test_requirements_are_built_into_the_image_unless_they_name_local_files(account, tmp_path, line, built):
    (path := tmp_path / "requirements.txt").write_text(line)
    lease = account.finish(account.rent(job={"requirements": path, "env": {"PIP_NO_INDEX": "1"}}))
    assert ("requirements.txt" in str(account.standin.images), lease.outcome) == (
        built,
        "completed" if built else "failed",
    )


@pytest.mark.parametrize(
    ("entry", "message"), [({"gpu_order": ["A10G!"]}, "Did you mean A10"), ({"spot": True}, "no spot tier")]
)
def test_wrong_settings_are_refused_before_any_call(tmp_path, entry, message):
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path, None, {"compute": [{"provider": "modal", **entry}]})


def test_the_feed_drops_repeats_and_sends_a_reader_to_the_volume_for_gaps():
    lines = [frame("a", 0, b"\xffone"), frame("a", 0, b"\xffone"), "noise", frame("a", 4, "é\n".encode()[:1])]
    lines += [frame("b", 0, b"x"), frame("b", 9, b"late")]

    def replay():
        yield from lines
        time.sleep(60)

    feed = Feed(replay)
    assert (feed.read("a", 0), feed.read("b", 0)) == (None, None)
    wait_for(lambda: feed.read("b", 9) == b"late", "the replay")
    assert (feed.read("a", 1), feed.read("b", 1)) == (b"one\xc3", None)


def test_a_commit_that_is_later_than_the_margin_is_not_taken_for_a_lost_job(account):
    account.standin.commit_delay_s = 7
    rental = account.rent(margin_seconds=0.5)
    wait_for(lambda: not account.standin.live_sandboxes(), "the job to end")
    rental.release()
    assert [finding.action for finding in reap(account.new_controller(), now=True)] == ["uncollected"]
    wait_for(lambda: any(path.endswith("manifest.json") for path in account.standin.stored()), "the commit")
    reap(account.new_controller())
    assert (account.model(), account.outcomes()) == ("weights\n", ["completed"])


def test_a_sandbox_has_its_cores_and_memory_for_each_gpu(account):
    lease = account.finish(account.rent('nvidia-smi --query-gpu=name > "$RUNGWAY_OUTPUT_DIR/model"', gpus=2))
    [sandbox] = account.standin.sandboxes.values()
    assert (sandbox.request.resources.milli_cpu_max, sandbox.request.resources.memory_mb_max) == (4000, 32768)
    assert (lease.gpu, lease.gpu_count, account.model()) == ("L4", 2, "NVIDIA L4\n" * 2)
    assert float(lease.hourly_usd) == pytest.approx(3600 * sum(sandbox.prices.values()), abs=1e-5)

    eight = provider_of(account, gpus=8, max_hourly_usd=15, gpu_order=["L4", "A10", "L40S"])
    assert [(offer.gpu, offer.gpu_count) for offer in eight.offers()] == [("L4", 8)]
    assert eight.check(None) == [
        "Modal has no Sandbox with 8 of these, so they are skipped: A10 (at most 4).",
        "Over max_hourly_usd, and skipped: L40S.",
    ]
    with pytest.raises(TooFewGpusError, match="no Sandbox has 9"):
        provider_of(account, gpus=9).offers()


def test_an_interrupted_build_is_tried_again_and_then_passed_over(account):
    account.standin.interrupted_builds = 5
    assert account.finish(account.rent()).gpu == "A10"
    assert (account.outcomes(), len(account.standin.sandboxes)) == (["never-started", "completed"], 1)


def test_the_rate_limit_on_listing_is_waited_out_and_waiting_for_a_commit_lists_nothing(account):
    standin = account.standin
    standin.listing_limit, standin.commit_delay_s = (1, 0.5), 1
    rental = account.rent()
    assert standin.requests.count("VolumeListFiles") > len(standin.listed_at)
    before = len(standin.listed_at)
    account.finish(rental)
    assert (account.model(), len(standin.listed_at) - before <= 2) == ("weights\n", True)
    account.assert_clean_and_booked()
