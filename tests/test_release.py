"""The release before the journal kept a lease's notes in the project. Its open leases must still be taken over.

A live machine cannot be stored as a fixture, so these tests run that release's code from the repository's history.
"""

import json
import sys

import pytest

from tests.providers.rigs import QUICK_RUNPOD
from tests.standins.runpod import serving_runpod
from tests.support import read_lines, unpack_commit, wait_for

RELEASE = "33338cf"


@pytest.fixture(scope="module")
def released():
    return unpack_commit(RELEASE)


def start_the_release(project, released, *arguments):
    usual = project.env
    project.env = usual | {"PYTHONPATH": str(released)}
    try:
        imported = project.run("-c", "import rungway; print(rungway.__file__)", program=[sys.executable]).stdout
        assert imported.startswith(str(released))
        return project.start(*arguments)
    finally:
        project.env = usual


def test_a_ladder_that_it_left_training_is_reattached_to_and_finished(served, released, tiny_model):
    served.configure(model=str(tiny_model), rungs="lora,full-ft", recipe={"epochs": 40})
    controller = start_the_release(served, released, "run", "data.csv")
    wait_for(lambda: list(served.root.glob("runs/*/leases/*/events.jsonl")), "the job")
    controller.kill()
    controller.communicate()
    [lease] = served.books.leases()
    assert lease.is_open
    assert served.job_processes()
    done = served.run("resume", "--json")
    assert f"reattached to {lease.name}" in done.stderr
    assert [rung["status"] for rung in json.loads(done.stdout)["rungs"]] == ["completed", "completed"]
    assert [row["outcome"] for row in served.ledger_rows()] == ["completed", "completed"]
    log = read_lines(served.run_folder() / "lora/cells/seed-42/log.jsonl")
    assert [line["step"] for line in log if line["event"] == "step"] == list(range(1, 121))


def test_a_map_that_it_left_on_a_pod_is_collected_and_the_pod_removed(served, released):
    served.configure(compute=[QUICK_RUNPOD])
    script = f'until [ -e {served.root}/go ]; do sleep 0.1; done; echo "$0" > "$RUNGWAY_OUTPUT_DIR/out"'
    words = "map", "--items", "3", "--cap", "5", "--yes", "--", "sh", "-c", script, "{item}"
    with serving_runpod() as runpod:
        runpod.longest_command = 20_000  # that release sent the whole watchdog as the command
        served.env.update(runpod.environment)
        controller = start_the_release(served, released, *words)
        wait_for(lambda: list(served.root.glob("runs/*/leases/*/events.jsonl")), "the job")
        controller.kill()
        controller.communicate()
        again = served.start(*words)
        wait_for(lambda: served.books.is_locked(served.books.leases()[0].name), "the new controller")
        served.write("go", "")
        served.finish(again)
        assert (runpod.live_pods(), runpod.live_volumes(), len(runpod.pods)) == ([], [], 1)
    assert sorted(path.read_text() for path in served.run_folder().glob("outputs/*/out")) == ["0\n", "1\n", "2\n"]
