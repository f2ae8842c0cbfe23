"""What the machine lists and copies while the job is still writing."""

import hashlib
import json
import mmap

import pytest

from rungway.providers.machine.host import Host
from rungway.providers.machine.mirror import Mirror
from rungway.providers.machine.results import Lister


@pytest.fixture
def job(tmp_path):
    for name in ("checkpoints/step", "outputs/appended", "outputs/rewritten"):
        (tmp_path / "job" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "job" / name).write_bytes(b"old")
    return tmp_path / "job"


def with_a_snapshot(job):
    (lister := Lister(job))._publish(lister.survey(), set())
    return lister


def test_the_manifest_sees_a_write_that_left_no_trace_in_the_files_times(job):
    with (job / "checkpoints/step").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = b"mid"
        lister = with_a_snapshot(job)
        memory[:] = b"new"
        lister.write_manifest()
    listed = json.loads((job / "manifest.json").read_text())["files"]["checkpoints/step"]
    assert listed["sha256"] == hashlib.sha256(b"new").hexdigest()


def test_an_output_that_keeps_changing_does_not_keep_the_checkpoint_off_the_storage(job, tmp_path):
    with_a_snapshot(job)
    (job / "outputs/appended").write_bytes(b"old and more")
    (job / "outputs/rewritten").write_bytes(b"new")
    Mirror(job, tmp_path / "store").copy(over=False)
    stored = json.loads((tmp_path / "store/snapshot.json").read_text())["files"]
    assert sorted(stored) == ["checkpoints/step", "outputs/appended"]


def test_a_listed_file_that_has_become_a_folder_is_missing_and_not_an_outage(job):
    with pytest.raises(FileNotFoundError):
        Host(str(job.parent)).read("job", "outputs", 0, 1)
