"""`rungway exec` at a dollar a second: the money rules with real processes and signals."""

import json
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.providers.nvidia_driver import install_driver
from tests.support import DOLLAR_A_SECOND, free_port, wait_for, write_wheel

COUNTER = """
import os, pathlib, signal, sys, time
step = pathlib.Path(os.environ["RUNGWAY_CHECKPOINT_DIR"], "step")
done = int(step.read_text()) if step.exists() else 0
signal.signal(signal.SIGTERM, lambda *_: (step.write_text(str(done)), sys.exit()))
print("from", done)
while done < int(sys.argv[1]):
    time.sleep(0.1)
    done += 1
pathlib.Path(os.environ["RUNGWAY_OUTPUT_DIR"], "result").write_text(str(done))
print("finished")
"""
RANKS = """
import os, pathlib, signal, sys, time, torch
from torch import distributed
distributed.init_process_group("gloo")
distributed.all_reduce(total := torch.ones(1))
saved = pathlib.Path(os.environ["RUNGWAY_CHECKPOINT_DIR"], os.environ["RANK"])
seen = f"{total.item():.0f} {os.environ['RUNGWAY_GPU_COUNT']} {os.environ['CUDA_VISIBLE_DEVICES']}"
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
distributed.barrier()
print("from", os.environ["RANK"])
while not asked:
    time.sleep(0.1)
time.sleep(1)
saved.write_text(seen)
"""
STUBBORN = "trap '' TERM; echo saved > $RUNGWAY_OUTPUT_DIR/result; (setsid sleep 300 &); echo from; sleep 300"


@pytest.fixture
def paid(served):
    served.write("count.py", COUNTER)
    return served.configure(compute=DOLLAR_A_SECOND)


def count_to(steps):
    return "--", sys.executable, "count.py", steps


def start(project, *arguments):
    controller = project.start("exec", "--yes", *arguments)
    wait_for(lambda: any("from" in log.read_text() for log in project.root.glob("runs/*/leases/*/job.log")), "the job")
    return controller


def spent(project):
    return project.json("ledger", "check")["total_usd"]


def test_a_command_gets_its_arguments_files_and_named_secrets(paid):
    paid.write(".env", "KEY=1")
    paid.env.update(MY_TOKEN="planted-secret", OTHER_TOKEN="x")
    arguments = ["a b", "$HOME", "*", "", "--cap", "; rm -r x", "é\n'\""]
    script = (
        "import json, os, sys; env = {k: len(v) if 'TOKEN' in k else v for k, v in os.environ.items()}\n"
        "json.dump([sys.argv[1:], sorted(os.listdir()), env], open(env['RUNGWAY_OUTPUT_DIR'] + '/seen.json', 'w'))"
    )
    done = paid.run(
        "exec", "-y", "--cap", "60", "--secret", "MY_TOKEN", "--json", "--", "python", "-c", script, *arguments
    )
    result = json.loads(done.stdout)
    argv, files, env = json.loads(Path(result["outputs"], "seen.json").read_text())
    assert (argv, files) == (arguments, ["count.py", "data.csv", "rungway.yaml"])
    assert env["MY_TOKEN"] == 14
    assert "OTHER_TOKEN" not in env
    assert env["RUNGWAY_GPU_COUNT"] == "0"
    assert int(env["RUNGWAY_PER_DEVICE_BATCH"]) * int(env["RUNGWAY_GRAD_ACCUM"]) == 32
    [lease] = paid.books.leases()
    assert (lease.reserved_usd, int(env["RUNGWAY_DEADLINE"])) == (60, int(lease.deadline.timestamp()))
    assert "left out: .env" in done.stderr
    assert (result["status"], result["cost_usd"]) == ("completed", spent(paid))
    assert not any(b"planted-secret" in path.read_bytes() for path in paid.root.rglob("*") if path.is_file())


def test_requirements_are_installed_first(paid):
    paid.write("needs.txt", f"./{write_wheel(paid.root).name}")
    done = paid.run("exec", "-y", "--cap", "99", "--requirements", "needs.txt", "--", "python", "-m", "greeting")
    assert "hello from the wheel" in done.stderr


@pytest.mark.long
def test_torchrun_gets_the_gpus_that_were_asked_for_and_each_rank_saves_when_it_is_stopped(paid, tmp_path, monkeypatch):
    driver = install_driver(tmp_path, monkeypatch, "L4", "L4", "L4")
    paid.env |= {"PATH": f"{driver}:{paid.env['PATH']}", "CUDA_VISIBLE_DEVICES": "2,1,0", "GLOO_SOCKET_IFNAME": "lo"}
    paid.write("ranks.py", RANKS)
    assert "shows 3 (L4)" in paid.json("exec", "-y", "--cap", "99", "--gpus", "4", "--", "true", expect=2)["error"]
    torchrun = "torchrun", "--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", free_port()
    controller = start(paid, "--cap", "120", "--gpus", "2", "--allow-cpu", "--", *torchrun, "ranks.py")
    assert "local 2 x L4" in paid.run("status").stdout
    controller.send_signal(signal.SIGINT)
    said = paid.finish(controller, 130).stderr
    assert all(words in said for words in ("local 2 x L4 at", "cannot use the GPU"))
    assert [path.read_text() for path in paid.run_folder().glob("checkpoints/command/*")] == ["2 2 2,1"] * 2
    [row] = paid.ledger_rows()
    assert float(row["gpu_hours"]) * 3600 == pytest.approx(2 * float(row["est_cost_usd"]), rel=0.01)
    assert not paid.processes()


def test_a_failed_command_is_booked_and_not_run_again(paid):
    assert "exited with code 7" in paid.json("exec", "-y", "--cap", "60", "--", "sh", "-c", "exit 7", expect=1)["error"]
    assert "--resumable" in paid.json("resume", "-y", expect=1)["error"]
    assert [row["outcome"] for row in paid.ledger_rows()] == ["failed"]


def test_the_whole_tree_dies_at_the_cap_and_the_outputs_are_kept(paid):
    result = paid.json("exec", "-y", "--cap", "6", "--", "sh", "-c", STUBBORN, expect=3)
    assert not paid.processes()
    assert 3.9 < spent(paid) <= 6
    assert Path(result["outputs"], "result").read_text() == "saved\n"


def test_a_run_that_hits_its_cap_is_finished_by_resume_with_more(paid):
    first = paid.json("exec", "-y", "--cap", "6", "--resumable", *count_to(50), expect=3)
    step = int((paid.run_folder() / "checkpoints" / "command" / "step").read_text())
    assert 0 < step < 50
    assert first["cost_usd"] <= 6
    assert f"from {step}" in paid.run("resume", first["run_id"], "-y", "--cap", "60").stderr
    assert Path(first["outputs"], "result").read_text() == "50"


def test_an_expired_lease_is_followed_by_another_while_the_cap_has_room(paid, server):
    paid.configure(compute=DOLLAR_A_SECOND, max_runtime_hours=5 / 3600)
    paid.run("exec", "-y", "--cap", "60", "--resumable", *count_to(45))
    *earlier, last = (row["outcome"] for row in paid.ledger_rows())
    assert (set(earlier), last) == ({"expired"}, "completed")
    assert server.flow_runs(paid, "run-command")[0]["run_count"] == 1


def test_two_leases_without_progress_end_the_run(paid):
    options = "--cap", "60", "--resumable", "--no-progress-minutes", "0.02"
    assert "no progress in 2 leases" in paid.json("exec", "-y", *options, "--", "sleep", "300", expect=1)["error"]
    assert [row["outcome"] for row in paid.ledger_rows()] == ["stalled"] * 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_tears_down_and_more_signals_do_not_cut_that_short(paid, number):
    slow_to_save = "trap 'sleep 1; echo 1 > $RUNGWAY_CHECKPOINT_DIR/step; exit' TERM; echo from; sleep 300 & wait"
    controller = start(paid, "--cap", "99", "--", "sh", "-c", slow_to_save)
    while not paid.books.csv.exists() and controller.poll() is None:
        controller.send_signal(number)
        time.sleep(0.1)
    paid.finish(controller, expect=128 + number)
    assert not paid.processes()
    assert (paid.run_folder() / "checkpoints" / "command" / "step").exists()
    assert [row["outcome"] for row in paid.ledger_rows()] == ["cancelled"]


def test_resume_reattaches_to_the_job_of_a_killed_controller(paid):
    gated = f"echo from; until [ -e {paid.root}/go ]; do sleep 0.1; done; echo finished"
    controller = start(paid, "--cap", "120", "--", "sh", "-c", gated)
    assert "live controller" in paid.run("resume", expect=2).stderr
    controller.kill()
    controller.communicate()
    [lease] = paid.json("status")["leases"]
    assert (lease["state"], lease["hourly_usd"]) == ("running, no controller", 3600)
    assert [lease["action"] for lease in paid.json("reap")["leases"]] == ["left"]
    following, resumed = paid.start("logs", "-f"), paid.start("resume")
    wait_for(lambda: paid.books.is_locked(lease["lease"]), "the new controller")
    paid.write("go", "")
    assert "reattached" in paid.finish(resumed).stderr
    assert paid.finish(following).stdout == "from\nfinished\n"
    assert [row["outcome"] for row in paid.ledger_rows()] == ["completed"]


def test_the_next_run_begins_by_collecting_what_a_killed_controller_left(paid):
    controller = start(paid, "--cap", "99", *count_to(15))
    controller.kill()
    controller.communicate()
    first = paid.run_folder()
    wait_for(lambda: not paid.processes(), "the job to finish")
    lived = time.time() - paid.books.leases()[0].created_at.timestamp()
    paid.run("exec", "-y", "--cap", "99", "--", "true")
    assert (first / "command" / "result").read_text() == "15"
    assert 1.5 < paid.json("resume", first.name)["cost_usd"] <= lived
    assert len(paid.ledger_rows()) == 2


def test_a_controller_that_sleeps_past_the_deadline_books_only_the_machines_life(paid):
    controller = start(paid, "--cap", "9", "--json", *count_to(20))
    controller.send_signal(signal.SIGSTOP)
    wait_for(lambda: not paid.job_processes(), "the job to finish")
    [lease] = paid.books.leases()
    lived = time.time() - lease.created_at.timestamp()
    wait_for(lambda: time.time() > lease.deadline.timestamp() + 3, "the deadline to pass")
    controller.send_signal(signal.SIGCONT)
    result = json.loads(paid.finish(controller).stdout)
    assert 2 < result["cost_usd"] <= lived
    assert Path(result["outputs"], "result").read_text() == "20"


def test_a_detached_run_goes_on_alone(paid):
    result = paid.json("exec", "-y", "--cap", "60", "--detach", *count_to(5))
    assert result["status"] == "detached"
    assert paid.run("logs", "-f", result["run_id"]).stdout == "from 0\nfinished\n"
    wait_for(lambda: not paid.processes(), "the controller to end")
    assert [row["outcome"] for row in paid.ledger_rows()] == ["completed"]


def test_a_script_that_knows_no_output_folder_does_not_lose_its_model(served):
    done = served.run("exec", "--", "sh", "-c", "mkdir out; echo weights > out/model")
    assert "left $RUNGWAY_OUTPUT_DIR empty" in done.stderr
    assert [path.name for path in (served.run_folder() / "command").rglob("*")] == ["out", "model"]


def test_a_closed_pipe_does_not_cancel_the_job(served):
    chatty = "for n in $(seq 20); do echo $n; sleep 0.1; done"
    controller = served.start("exec", "--", "sh", "-c", chatty)
    controller.stderr.readline()
    controller.stderr.close()
    controller.stdout.close()
    assert controller.wait(120) == 0
    assert [row["outcome"] for row in served.ledger_rows()] == ["completed"]


def test_resume_asks_before_a_new_lease_may_follow(paid):
    controller = start(paid, "--cap", "99", "--resumable", *count_to(9999))
    controller.kill()
    controller.communicate()
    assert "Pass --yes" in paid.run("resume", expect=2).stderr


def test_reap_in_a_copy_of_the_project_leaves_the_originals_job_alone(paid, tmp_path):
    start(paid, "--cap", "99", *count_to(9999))
    shutil.copytree(paid.root, tmp_path / "copy", ignore=shutil.ignore_patterns("*.partial"))
    [finding] = paid.json("reap", "--now", "--project", tmp_path / "copy")["leases"]
    assert finding["action"] == "left"
    assert "another copy" in finding["reason"]
    assert "unconfirmed" in paid.run("reap", "--abandon", finding["lease"], "--project", tmp_path / "copy").stderr
    assert paid.job_process("count.py").is_running()
