"""What every provider must do. A new provider adds a rig to `RIGS`."""

import hashlib
import json
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from providers.job import Job
from providers.protocol import Launch
from providers.registry import PROVIDERS
from tests.providers.rigs import RIGS
from tests.support import wait_for


@pytest.fixture(params=sorted(PROVIDERS))
def rig(request, tmp_path):
    with RIGS[request.param](tmp_path) as rig:
        yield rig


class Launched:
    def __init__(self, rig, script, seconds=120, **job):
        self.provider, self.name = rig.provider, f"rungway-test-{secrets.token_hex(4)}"
        offer = self.provider.offers()[0]
        self.deadline = datetime.now(UTC) + timedelta(seconds=seconds)
        job = Job(units=["one"], command=["sh", "-c", script], **job)
        self.provider.launch(Launch(self.name, offer, job, self.deadline))

    def read(self, path, offset=0):
        return b"".join(self.provider.read(self.name, path, offset))

    def wait_until_logged(self, text):
        def logged():
            with suppress(FileNotFoundError):
                return text in self.read("job.log")

        wait_for(logged, text)

    def manifest(self):
        wait_for(lambda: self.provider.machine(self.name).state != "running", "the job to end")
        return json.loads(self.read("manifest.json"))

    def terminate(self):
        self.provider.terminate(self.name)
        wait_for(lambda: not self.provider.machine(self.name).billing, "the machine to go")


def test_a_job_gets_its_files_and_secrets_and_leaves_a_manifest(rig):
    script = 'cat a.txt "$RUNGWAY_INPUT_DIR/b.txt" > "$RUNGWAY_OUTPUT_DIR/out"; echo "$PLAIN ${#HIDDEN}"'
    script += '; cp "$RUNGWAY_JOB_DIR/job.json" "$RUNGWAY_OUTPUT_DIR/spec"'
    files = {"code/a.txt": b"one ", "inputs/b.txt": b"two"}
    job = Launched(rig, script, files=files, env={"PLAIN": "seen"}, secrets={"HIDDEN": "hunter2"})
    manifest = job.manifest()
    assert manifest["outcome"] == "completed"
    assert manifest["files"]["outputs/out"] == {"size": 7, "sha256": hashlib.sha256(b"one two").hexdigest()}
    assert sorted(manifest["files"]) == ["outputs/out", "outputs/spec"]
    assert (job.read("outputs/out", 4), job.read("job.log")) == (b"two", b"seen 7\n")
    assert b"hunter2" not in job.read("outputs/spec") + json.dumps(rig.provider.settings()).encode()
    with pytest.raises(FileNotFoundError):
        job.read("outputs/other")


def test_stop_lets_the_job_checkpoint(rig):
    job = Launched(rig, """trap 'echo 7 > "$RUNGWAY_CHECKPOINT_DIR/step"; exit' TERM; echo up; sleep 100 & wait""")
    job.wait_until_logged(b"up")
    job.provider.stop(job.name)
    manifest = job.manifest()
    assert (manifest["outcome"], list(manifest["files"])) == ("cancelled", ["checkpoints/step"])


def test_terminate_leaves_no_process_and_can_be_repeated(rig):
    job = Launched(rig, "trap '' TERM; setsid sleep 100 & echo up; sleep 100")
    job.wait_until_logged(b"up")
    assert rig.machines_alive() == 1
    job.terminate()
    job.terminate()
    assert rig.machines_alive() == 0
    job.provider.discard(job.name)
    job.provider.discard(job.name)
    assert rig.stored() == []


def test_the_machine_keeps_its_deadline_with_no_help(rig):
    job = Launched(
        rig, "trap '' TERM; (setsid env -i STARTED_BY_TEST=$STARTED_BY_TEST sleep 100 &); sleep 100", rig.short_s
    )
    wait_for(rig.machines_alive, "the machine to start")
    wait_for(lambda: not rig.machines_alive(), "the machine to go", rig.short_s + 30)
    assert time.time() < job.deadline.timestamp() + job.provider.offers()[0].margin_s
    wait_for(lambda: not job.provider.machine(job.name).billing, "the provider to say so", 5)


def test_a_name_that_was_never_launched(rig):
    assert not rig.provider.machine("rungway-test-none").billing
    rig.provider.terminate("rungway-test-none")
    rig.provider.discard("rungway-test-none")
