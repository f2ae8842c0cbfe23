"""What every provider must do. A new provider adds a rig to `RIGS`."""

import hashlib
import json
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from rungway.providers.errors import StorageOfflineError
from rungway.providers.job import Job
from rungway.providers.protocol import HasBills, HasCatalog, HasOfflineStorage, Launch
from rungway.providers.registry import CLOUDS, PROVIDERS
from tests.providers.rigs import RIGS
from tests.standins.runpod_spec import SPEC_FILE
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
        job = Job(**{"units": ["one"], "command": ["sh", "-c", script], **job})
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
    assert b"hunter2" not in job.read("outputs/spec") + rig.provider.settings.model_dump_json().encode()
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


def test_a_cloud_and_only_a_cloud_has_a_catalog_and_bills(rig):
    is_cloud = rig.provider.name in CLOUDS
    assert isinstance(rig.provider, HasCatalog) == is_cloud
    assert isinstance(rig.provider, HasBills) == is_cloud


@pytest.mark.parametrize("rig", CLOUDS, indirect=True)
def test_the_catalog_agrees_with_the_offers_and_rents_nothing(rig):
    provider, offers = rig.provider, rig.provider.offers()
    assert all(isinstance(note, str) for note in provider.check(None))
    listed, everything = provider.stock(False).gpus, provider.stock(True).gpus
    assert {(line.gpu, line.hourly_usd) for line in listed} == {(offer.gpu, offer.hourly_usd) for offer in offers}
    assert {line.gpu for line in listed} < {line.gpu for line in everything}
    dated, date = provider.dated_offers()
    assert date.startswith("20")
    assert (dated[0].gpu, dated[0].memory_gb) == (offers[0].gpu, offers[0].memory_gb)
    assert all(offer.hourly_usd > 0 and offer.memory_gb for offer in dated)
    assert (rig.machines_alive(), rig.stored()) == (0, [])


@pytest.mark.parametrize("rig", CLOUDS, indirect=True)
def test_an_hour_that_has_not_closed_has_no_bill(rig):
    began, job = datetime.now(UTC), Launched(rig, "true")
    job.manifest()
    job.terminate()
    assert rig.provider.bill(job.name, began, began + timedelta(minutes=10)) is None


@pytest.mark.parametrize(
    "rig", [name for name, each in PROVIDERS.items() if issubclass(each.build, HasOfflineStorage)], indirect=True
)
def test_offline_results_are_read_through_a_recovery_offer_until_they_are_discarded(rig):
    provider, job = rig.provider, Launched(rig, 'echo kept > "$RUNGWAY_OUTPUT_DIR/out"')
    job.manifest()
    wait_for(lambda: provider.is_mirrored(job.name), "the copy")
    job.terminate()
    with pytest.raises(StorageOfflineError):
        job.read("outputs/out")
    offers = provider.recovery_offers(job.name)
    assert [offer.hourly_usd for offer in offers] == sorted(offer.hourly_usd for offer in offers)
    provider.launch(Launch("rungway-test-reader", offers[0], Job(["one"], ["true"]), job.deadline))
    assert job.read("outputs/out") == b"kept\n"
    provider.acknowledge(job.name)
    with pytest.raises(StorageOfflineError):  # the reader has been let go
        job.read("outputs/out")
    provider.terminate("rungway-test-reader")
    provider.discard(job.name)
    assert (rig.machines_alive(), rig.stored()) == (0, [])


@pytest.mark.skipif(
    not SPEC_FILE.exists(), reason="with no copy of its OpenAPI document, RunPod's stand-in is unchecked"
)
@pytest.mark.parametrize("rig", ["runpod"], indirect=True)
def test_the_runpod_stand_in_is_held_to_the_published_api(rig):
    Launched(rig, "true").terminate()
    assert rig.standin.violations == []
    assert rig.standin.spec.violations("POST", "/v2/pods", {}, {"gpu": 7}, 201, {})
