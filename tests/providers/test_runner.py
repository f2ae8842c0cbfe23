import ast
import json
import sys
import time
from pathlib import Path

import pytest

from rungway.providers.machine import runner
from tests.providers.rigs import local
from tests.providers.test_contract import Launched
from tests.support import wait_for

# Each shell saves on SIGTERM, unless the end of its child lets it leave first. The subshells spread the process ids.
NESTED_SHELLS = """
trap ': > "$RUNGWAY_CHECKPOINT_DIR/$1"; exit' TERM
for _ in 1 2 3 4 5 6 7 8 9; do (:); done
if [ "$1" = 0 ]; then echo up; sleep 100 & else sh nested.sh $(($1 - 1)) & fi
wait
"""
LOADER = """
import os, pathlib, signal, time, torch
batches = iter(torch.utils.data.DataLoader(range(100), num_workers=1))
next(batches)
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
print("up")
while not asked:
    time.sleep(0.01)
time.sleep(1)
pathlib.Path(os.environ["RUNGWAY_CHECKPOINT_DIR"], "step").write_text(str(next(batches)))
"""


@pytest.fixture
def rig(tmp_path):
    with local(tmp_path) as rig:
        yield rig


@pytest.mark.parametrize("path", sorted(Path(runner.__file__).parent.glob("[a-z]*.py")), ids=lambda path: path.stem)
def test_what_runs_on_the_machine_needs_only_the_standard_library(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.split(".")[0] for name in set(imported) - {"rungway.providers.machine"}} <= sys.stdlib_module_names
    ours = {
        each.name
        for node in nodes
        if getattr(node, "module", None) == "rungway.providers.machine"
        for each in node.names
    }
    assert ours <= {each.stem for each in path.parent.glob("*.py")}


def test_events_are_numbered_and_junk_is_dropped(rig):
    lines = ['{"event": "a"}', "junk", "[1]", '{"event": "error", "kind": "fatal", "message": "no", "seq": 99}']
    job = Launched(rig, "".join(f"echo '{line}' >> \"$RUNGWAY_EVENTS\"; " for line in lines) + "exit 7")
    manifest = job.manifest()
    assert (manifest["outcome"], manifest["exit_code"], manifest["error"]["message"]) == ("failed", 7, "no")
    events = [json.loads(line) for line in job.read("events.jsonl").splitlines()]
    assert [(event["seq"], event["event"]) for event in events] == list(
        enumerate(["job_started", "a", "error", "job_ended"], 1)
    )


def test_a_silent_job_is_stopped_and_a_talking_one_is_not(rig):
    silent = Launched(rig, "sleep 100", no_progress_s=4)
    talking = Launched(rig, "for n in $(seq 30); do echo $n; sleep 0.2; done", no_progress_s=4)
    assert (silent.manifest()["outcome"], talking.manifest()["outcome"]) == ("stalled", "completed")


def stopped(job):
    job.wait_until_logged(b"up")
    job.provider.stop(job.name)
    return job.manifest()


def test_a_process_is_asked_to_stop_before_the_child_that_it_waits_for(rig):
    job = Launched(rig, "exec sh nested.sh 59", files={"code/nested.sh": NESTED_SHELLS.encode()})
    assert set(stopped(job)["files"]) == {f"checkpoints/{level}" for level in range(60)}


def test_parents_come_first_when_process_ids_have_wrapped_round():
    table = {32767: (1, 0), 300: (32767, 0), 7: (300, 0), 8: (9, 0), 9: (8, 0)}
    ordered = runner.parents_first(set(table), table)
    assert (ordered[:3], sorted(ordered[3:])) == ([32767, 300, 7], [8, 9])


@pytest.mark.skipif(sys.platform != "linux", reason="its workers are told by their name, which only Linux shows")
def test_a_training_loop_keeps_its_data_loader_while_it_saves(rig):
    job = Launched(rig, 'exec "$RUNGWAY_PYTHON" train.py', files={"code/train.py": LOADER.encode()})
    assert list(stopped(job)["files"]) == ["checkpoints/step"], job.read("job.log")


def test_what_a_finished_command_left_running_is_ended(rig):
    assert Launched(rig, "(setsid sleep 100 &); true").manifest()["outcome"] == "completed"
    wait_for(lambda: not rig.machines_alive(), "the processes to go", 5)


def test_half_written_files_are_in_no_manifest(rig):
    job = Launched(rig, 'cd "$RUNGWAY_OUTPUT_DIR"; mkdir b.partial; touch a a.partial b.partial/c; mkfifo pipe')
    assert list(job.manifest()["files"]) == ["outputs/a"]


def test_a_job_that_is_launched_past_its_deadline_never_runs(rig):
    job = Launched(rig, "echo ran", seconds=-1)
    assert (job.manifest()["outcome"], job.read("job.log")) == ("expired", b"")
    assert rig.provider.machine(job.name).state == "absent"


def test_credentials_reach_a_local_job_only_by_name(rig, monkeypatch):
    for name in ("RUNPOD_API_KEY", "PREFECT_API_AUTH_STRING", "AWS_SECRET_ACCESS_KEY", "TOKENIZERS_PARALLELISM"):
        monkeypatch.setenv(name, "planted")
    job = Launched(rig, "env | grep planted")
    job.manifest()
    assert job.read("job.log") == b"TOKENIZERS_PARALLELISM=planted\n"


def test_linked_folders_and_oddly_named_files_are_results_too(rig):
    script = 'mkdir ck; echo 1 > ck/w; cd "$RUNGWAY_OUTPUT_DIR"; ln -s "$OLDPWD/ck" best; ln -s . loop; '
    script += "touch $(printf 'caf\\351')"
    assert sorted(Launched(rig, script).manifest()["files"]) == ["outputs/best/w", "outputs/caf\\xe9"]


def test_a_command_that_leaves_at_its_stop_time_has_not_finished(rig):
    script = "trap '' TERM; while [ $(date +%s) -lt $RUNGWAY_STOP_AT ]; do :; done"
    assert Launched(rig, script, seconds=4).manifest()["outcome"] == "expired"


def test_a_short_lease_leaves_a_fifth_of_its_time_to_save_in(tmp_path):
    (tmp_path / "job.json").write_text('{"secrets": []}')
    for seconds in (2 + tenths / 10 for tenths in range(20)):
        deadline = time.time() + seconds
        stop_at = runner.Runner(tmp_path, deadline).stop_at
        assert 0 <= deadline - stop_at - (deadline - time.time()) / 5 < 2


def test_a_job_that_finished_stays_finished_when_its_runner_is_killed_while_hashing(rig):
    job = Launched(rig, 'truncate -s 1G "$RUNGWAY_OUTPUT_DIR/big"')
    wait_for(lambda: rig.stored()[0].joinpath("ending.json").exists(), "its end")
    job.terminate()
    assert job.manifest()["outcome"] == "completed"
