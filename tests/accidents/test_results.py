"""Results arrive whatever they are like, and are not thrown away when they cannot."""

import re
import signal
import threading
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest

from rungway.leasing.download import collect
from rungway.leasing.errors import DownloadError, StillBillingError
from rungway.leasing.events import Output
from rungway.leasing.reap import reap
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from tests.providers.account import WRITES, on
from tests.providers.rigs import QUICK_RUNPOD
from tests.standins.runpod import serving_runpod
from tests.support import booked, no_file_larger_than, wait_for

pytestmark = pytest.mark.slow

LONG = "n" * 250
IN_OUTPUTS = 'cd "$RUNGWAY_OUTPUT_DIR"'


def outputs(account):
    return account.root / "runs/run/command"


def checkpoints(account):
    return account.root / "runs/run/checkpoints/command"


def once_downloaded(path):
    return f"until [ -e {path} ]; do sleep 0.1; done"


@on("local", "runpod", "modal")
def test_a_long_name_costs_nothing(account):
    lease = account.finish(account.rent(f"{WRITES}; {IN_OUTPUTS}; echo long > {LONG}"))
    assert (lease.outcome, account.model(), (outputs(account) / LONG).read_text()) == (
        "completed",
        "weights\n",
        "long\n",
    )


@pytest.mark.skipif(not Path("/proc/self/mem").exists(), reason="no other file is unreadable for root too")
@on("local", "modal")
def test_an_unreadable_output_costs_only_itself_and_is_named(account):
    lease = account.finish(account.rent(f"{WRITES}; {IN_OUTPUTS}; ln -s /proc/self/mem awkward"))
    assert (lease.outcome, account.model()) == ("completed", "weights\n")
    assert "'outputs/awkward' is not among the results" in account.warnings()


@pytest.mark.parametrize(
    ("account", "variable", "place"),
    [("local", "OUTPUT", outputs), ("local", "CHECKPOINT", checkpoints), ("modal", "CHECKPOINT", checkpoints)],
    indirect=["account"],
)
def test_a_file_may_turn_into_a_folder(account, variable, place):
    script = f'cd "$RUNGWAY_{variable}_DIR"; echo 1 > last; {once_downloaded(place(account) / "last")}; '
    script += f"rm last; mkdir last; echo 2 > last/step; sleep 2; {WRITES}"
    assert (account.finish(account.rent(script)).outcome, account.model()) == ("completed", "weights\n")
    assert (place(account) / "last/step").read_text() == "2\n"


@on("ssh", "modal")
def test_modes_and_empty_folders_survive_both_ways(account, tmp_path):
    (tmp_path / "empty").mkdir()
    (tool := tmp_path / "tool").write_text('#!/bin/sh\ncp -pr tool empty "$RUNGWAY_OUTPUT_DIR"')
    tool.chmod(0o750)
    lease = account.finish(account.rent("./tool", job={"files": {"code/tool": tool, "code/empty": tmp_path / "empty"}}))
    assert (lease.outcome, (outputs(account) / "tool").stat().st_mode & 0o777) == ("completed", 0o750)
    assert (outputs(account) / "empty").is_dir()


@on("runpod")
def test_a_full_disk_keeps_the_only_copy_and_says_how_much_room_is_needed(account):
    rental = account.rent('head -c 40000000 /dev/zero > "$RUNGWAY_OUTPUT_DIR/model"', volume="none")
    wait_for(lambda: rental.read("manifest.json"), "the job to end")
    with no_file_larger_than(20 * 10**6):
        with pytest.raises(DownloadError, match="they need 42 MB"):
            collect(rental, patient=False)
        with pytest.raises(StillBillingError, match="only copy"):
            tear_down(rental, patient=False)
        assert [each.action for each in reap(account.controller, now=True)] == ["still-billing"]
    assert (account.rig.machines_alive(), list(account.root.rglob("*.partial"))) == (1, [])
    reap(account.controller)
    assert len(account.model()) == 40 * 10**6
    account.assert_clean_and_booked()


def test_a_full_disk_does_not_end_a_healthy_job_and_the_controller_waits_for_room(world):
    world.cloud.storage, world.cloud.poll_s = "none", 30
    rental = world.rent()
    world.cloud.pods[rental.name].files = {"checkpoints/step": bytes(2 * 10**6)}
    with no_file_larger_than(10**6):
        watch(rental)
        assert world.cloud.has_finished(world.cloud.pods[rental.name])
    room_at = world.after(100)
    with no_file_larger_than(10**6) as make_room:
        world.clock.on_sleep = lambda: world.clock.now() >= room_at and make_room()
        collect(rental)
    assert (rental.lease.outcome, world.clock.now() >= room_at) == ("completed", True)


def downloads_a_whole_checkpoint(account, rental):
    """Every version is one byte over and over."""
    done = threading.Event()
    account.controller.cancelled = done.is_set
    (watcher := threading.Thread(target=watch, args=[rental])).start()

    def downloaded():
        with suppress(FileNotFoundError):
            return (checkpoints(account) / "step").read_bytes()

    try:
        return len(set(wait_for(downloaded, "a checkpoint", 60))) == 1
    finally:
        done.set()
        watcher.join()
        account.controller.cancelled = bool
        collect(rental)
        tear_down(rental)


def replacing_a_checkpoint(size, every_s):
    code = (
        "import itertools, os, time\nfor n in itertools.count():\n"
        f"    with open('step.partial', 'wb') as file: file.write(bytes([n % 256]) * {size})\n"
        f"    os.rename('step.partial', 'step'); time.sleep({every_s})"
    )
    return f'cd "$RUNGWAY_CHECKPOINT_DIR"; exec "$RUNGWAY_PYTHON" -c "{code}"'


@on("local", "runpod")
def test_a_checkpoint_that_is_never_at_rest_is_downloaded(account):
    assert downloads_a_whole_checkpoint(account, account.rent(replacing_a_checkpoint(1000, 0.1)))


@on("local")
def test_a_checkpoint_that_is_replaced_faster_than_it_travels_is_downloaded(account):
    rental = account.rent(replacing_a_checkpoint(12 * 10**6, 1))
    call = rental.provider.link.call

    def over_a_slow_link(*arguments, **options):
        if isinstance(reply := call(*arguments, **options), bytes):
            time.sleep(len(reply) / 4e6)
        return reply

    rental.provider.link.call = over_a_slow_link
    assert downloads_a_whole_checkpoint(account, rental)


@on("ssh")
def test_small_files_travel_together_both_ways(account):
    provider = account.controller.provider(account.rig.provider.settings.model_dump(mode="json"))
    call, calls = provider.link.call, []
    provider.link.call = lambda *arguments, **options: calls.append(arguments) or call(*arguments, **options)
    files = {f"code/in/{number}": b"%d" % number for number in range(1000)}
    rental = account.rent('mv in "$RUNGWAY_OUTPUT_DIR"', job={"files": files})
    account.finish(rental)
    assert {f"code/in/{path.name}": path.read_bytes() for path in outputs(account).glob("in/*")} == files
    assert sum(each[0] == "write" or (each[0] == "read" and "/" in each[2]) for each in calls) < 10


@on("local")
def test_a_large_log_is_streamed_in_bounded_memory(account):
    rental = account.rent("yes $(seq 100 | tr -d '\\n') | head -c 100000000")
    wait_for(lambda: rental.read("manifest.json"), "the job to end")
    tracemalloc.start()
    try:
        account.finish(rental)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ((rental.logs / "job.log").stat().st_size, peak < 30 * 10**6) == (10**8, True)


@on("local")
def test_a_character_that_is_written_in_two_parts_is_shown_whole(account):
    half = f"until [ -s {account.root}/runs/run/leases/*/job.log ]; do sleep 0.1; done"
    account.finish(account.rent(f"printf 'caf\\303'; {half}; printf '\\251'"))
    assert "".join(event.text for event in account.events if isinstance(event, Output)) == "café"


def test_a_recovered_lease_is_shown_with_its_ending_and_counted_once(served):
    with serving_runpod(price_factor=20) as runpod:
        served.env.update(runpod.environment)
        served.configure(compute=[QUICK_RUNPOD | {"collect_within_minutes": 0.02}])
        script = f"echo up; until [ -e {served.root}/go ]; do sleep 0.1; done; {WRITES}"
        controller = served.start("exec", "--yes", "--cap", "5", "--", "sh", "-c", script)
        wait_for(lambda: list(served.root.glob("runs/*/leases/*/job.log")), "the job")
        controller.send_signal(signal.SIGSTOP)
        served.write("go", "")
        wait_for(lambda: not runpod.live_pods(), "the pod to remove itself")
        time.sleep(1)
        controller.send_signal(signal.SIGCONT)
        said = served.finish(controller).stderr
    assert "None after" not in said
    assert float(re.findall(r"\$([\d.]+) so far", said)[-1]) < booked(served.root) * 1.3


def test_a_map_does_not_flush_every_disk_of_the_host(served):
    served.write("site/sitecustomize.py", "import os\ndel os.sync\n")
    served.env["PYTHONPATH"] = f"{served.root}/site:{served.env.get('PYTHONPATH', '')}".rstrip(":")
    script = 'cd "$RUNGWAY_OUTPUT_DIR"; mkdir empty; touch tool; chmod 750 tool'
    outputs = Path(served.json("map", "--items", "1", "--", "sh", "-c", script, "{item}")["outputs"])
    assert ((outputs / "0/tool").stat().st_mode & 0o777, (outputs / "0/empty").is_dir()) == (0o750, True)


def test_a_lost_machines_outputs_that_still_match_are_kept(world):
    rental = world.rent()
    pod = world.cloud.pods[rental.name]
    pod.dies_at, pod.files = world.clock.now(), {"checkpoints/step": b"7", "outputs/good": b"1", "outputs/moved": b"2"}
    read = world.cloud.read
    world.cloud.read = lambda name, path, *rest: iter([b"3"]) if path == "outputs/moved" else read(name, path, *rest)
    assert world.finish(rental).outcome == "lost"
    assert [path.name for path in rental.folder.outputs("lora").iterdir()] == ["good"]


@on("runpod")
def test_a_controller_that_has_downloaded_nothing_does_not_delete_a_lost_pods_volume(account):
    lease = account.abandon_a_job('echo 7 > "$RUNGWAY_CHECKPOINT_DIR/step"; echo up; sleep 600')
    wait_for(lambda: list(account.standin.live_volumes()[0].folder.rglob("snapshot.json")), "the volume's copy")
    controller = account.new_controller()
    assert controller.provider(lease.compute).machine(lease.name).state == "running"
    account.standin.live_pods()[0].end()
    [finding] = reap(controller)
    assert ("rungway resume" in finding.reason, len(account.rig.stored())) == (True, 1)


@pytest.mark.parametrize(("bytes_per_s", "arrives"), [(None, True), (1000, False)])
def test_a_machine_that_outlived_its_deadline_has_two_minutes_to_give_up_the_only_copy(world, bytes_per_s, arrives):
    world.cloud.storage, world.cloud.bytes_per_s = "none", bytes_per_s
    world.cloud.next_launches.append("no-watchdog")
    (rental := world.rent(run_cap_usd=1)).release()
    world.cloud.pods[rental.name].files = {"outputs/model": bytes(10**6)}
    world.clock.sleep(3600)
    reap(world.controller)
    assert ((rental.folder.outputs("lora") / "model").exists(), world.cloud.alive()) == (arrives, [])
    assert world.cloud.charged() <= world.balance().spent < 3.6 + 0.18
