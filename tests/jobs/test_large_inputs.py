"""What a command's run keeps of its inputs, and what is refused before anything is rented."""

import os
from dataclasses import replace
from decimal import Decimal

import fsspec
import pytest

from rungway.errors import ConfigError
from rungway.jobs.command import CommandWork
from rungway.jobs.plan import Plan
from rungway.jobs.run import Run
from rungway.jobs.series.series import SeriesWork
from rungway.leasing.controller import Controller
from rungway.providers.protocol import Offer
from rungway.providers.staging import Staging
from tests.providers.rigs import QUICK_RUNPOD
from tests.standins.runpod import serving_runpod
from tests.support import new_run

HERE = Offer(Decimal(0), rented=False, remote=False)


def draft(project, settings=None, **asked):
    return CommandWork.draft(new_run(project.root, **settings or {}), {"argv": ["true"], "include": [], **asked})


def sparse(project, name, size):
    os.truncate(path := project.write(name, ""), size)
    return path


def reopened(root):
    return CommandWork(Run.open(root).configure())


def test_a_large_input_is_not_copied_and_must_stay_as_it_was(project, tmp_path):
    large, small = sparse(project, "big/weights", 40 << 20), project.write("train.py", "first")
    draft(project).run.save()
    assert sorted(path.name for path in project.run_folder().glob("code/**/*")) == ["data.csv", "train.py"]
    small.write_text("second")
    large.touch()
    moved = project.root.rename(tmp_path / "moved")
    files = reopened(moved).job(HERE, []).files
    assert (files["code/train.py"].read_text(), files["code/big/weights"]) == ("first", moved / "big/weights")
    with (moved / "big/weights").open("r+b") as file:
        file.write(b"x")
    with pytest.raises(ConfigError, match="big/weights has changed since the run began"):
        reopened(moved).job(HERE, [])


def test_data_is_known_by_its_content_wherever_it_comes_from(project, monkeypatch):
    monkeypatch.chdir(project.root)
    bucket = fsspec.filesystem("memory")
    for name, text in {"a.txt": "one", "deep/b.txt": "two", ".env": "KEY=1"}.items():
        project.write(f"set/{name}", text)
        bucket.pipe(f"/bucket/set/{name}", text.encode())
    work = draft(project, data=["near=set", "far=memory://bucket/set/", "one=set/a.txt"])
    work.run.save()
    job = reopened(project.root).job(HERE, [])
    near, far, one = job.data.values()
    assert (list(far.files), far.digest, b"".join(far.read("deep/b.txt"))) == (
        ["a.txt", "deep/b.txt"],
        near.digest,
        b"two",
    )
    assert job.with_data_at(lambda folder: "/there").links == {"near": "/there", "far": "/there", "one": "/there/a.txt"}
    assert not any(name.startswith("code/set") for name in job.files)
    assert one.digest != near.digest

    project.write("set/a.txt", "eno")
    assert draft(project, data=["near=set"]).run.data["near"].digest != near.digest
    with pytest.raises(ConfigError, match=r"set/a\.txt has changed"):
        reopened(project.root).job(HERE, [])
    assert reopened(project.root).job(replace(HERE, remote=True, staging=Staging(0)), []).data == job.data


def test_a_map_goes_on_with_data_that_has_moved_and_not_with_data_that_has_changed(project):
    def run_id(source, new_id):
        asked = {"argv": ["echo", "{item}"], "include": [], "data": [f"d={project.root / source}"]}
        (run := SeriesWork.draft_map(new_run(project.root, new_id), asked, "2", fresh=False).run).save()
        return run.run_id

    project.write("set/a", "one")
    assert run_id("set", "first") == "first"
    (project.root / "set").rename(project.root / "moved")
    assert run_id("moved", "second") == "first"
    project.write("moved/a", "two")
    assert run_id("moved", "third") == "third"


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (["set"], "takes NAME=SOURCE"),
        (["../x=set"], "takes NAME=SOURCE"),
        (["x=set", "x=set"], "names x twice"),
        (["x=absent"], "absent cannot be read"),
        (["x=."], "holds the project and its runs"),
        (["data.csv=set"], "has its own data.csv"),
        (["x=keys"], "has no files, apart from keys/id_rsa"),
        (["x=memory://nothing/here"], "has no files"),
        (["x=nosuch://bucket"], "knows no protocol"),
        (["x=s3://me:planted@bucket"], "has credentials in its URL"),
    ],
)
def test_a_source_that_cannot_be_staged_is_refused(project, monkeypatch, typed, words):
    monkeypatch.chdir(project.root)
    project.write("set/a", "one")
    project.write("keys/id_rsa", "")
    with pytest.raises(ConfigError, match=words) as refusal:
        draft(project, data=typed)
    assert "planted" not in str(refusal.value)


def test_an_upload_that_cannot_fit_the_disk_or_the_lease_is_refused_beforehand(project, monkeypatch):
    sparse(project, "big/corpus", 64 * 10**9)
    with serving_runpod() as standin:
        project.configure(compute=[QUICK_RUNPOD]).env.update(standin.environment)
        refusal = project.json("exec", "-y", "--cap", "5", "--", "true", expect=2)["error"]
        assert "the upload of 64.0 GB does not fit its disk, which has 40.0 GB" in refusal
        assert (standin.pods, standin.volumes, (project.root / "runs").exists()) == ({}, {}, False)

        def plan(**more):
            settings = {"compute": [QUICK_RUNPOD | {"disk_gb": 100}], "budget": {"run_cap_usd": 1}, **more}
            return Plan(Controller(project.books), [draft(project, settings)])

        for name, value in standin.environment.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(ConfigError, match=r"takes 1h 46m at 10 MB a second, and the lease can last \d+m.*--cap"):
            plan(upload_mb_per_s=10)
        assert plan(upload_mb_per_s=100).taken
