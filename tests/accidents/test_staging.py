"""Staged data and large inputs under the money rules, on the real providers."""

import hashlib
import math
import os
import shlex
import shutil
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from rungway.jobs.command import CommandWork
from rungway.jobs.data_sources import read_source
from rungway.jobs.run import Run
from rungway.jobs.upload import COPIED_BYTES
from rungway.leasing.controller import Clock
from rungway.leasing.failover import rent
from rungway.leasing.rescue import rescue
from rungway.leasing.staged import accrue_staged, staged_on, unstage
from rungway.providers.errors import AccountError
from rungway.providers.job import Job
from tests.providers.account import on
from tests.providers.rigs import LEAVES_SOON
from tests.support import new_run, read_csv, wait_for

COPIES = 'cat set/a set/b > "$RUNGWAY_OUTPUT_DIR/model"'


@pytest.fixture
def data(project):
    project.write("set/a", "one ")
    project.write("set/b", "two")
    return {"set": read_source(Run(project.root), "set", str(project.root / "set"))}


class Bucket(LocalFileSystem):
    """Its files are what s3fs, gcsfs and adlfs hand out: fetched in ranges, with no descriptor and no buffer."""

    protocol, cachable, readable_bytes = "bucket", False, math.inf

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("bucket://")

    def _open(self, path, mode="rb", **_):
        return AbstractBufferedFile(self, path, mode)

    def cat_file(self, path, start, end):
        if end > self.readable_bytes:
            raise ConnectionResetError("https://bucket/set?Signature=planted")
        return Path(path).read_bytes()[start:end]


def provider_of(account, **settings):
    return account.controller.provider(account.rig.provider.settings.model_dump(mode="json") | settings)


def rent_with(account, data, script=COPIES, **settings):
    job, provider = Job(["one"], ["sh", "-c", script], data=data), provider_of(account, **settings)
    return rent(
        account.controller, account.request(), [provider], lambda _: job, lambda own: own.with_data(own.offers(), data)
    )


def missing(account, data):
    provider = provider_of(account)
    return provider.with_data(provider.offers(), data)[0].staging.missing_bytes


@on("ssh")
def test_a_host_keeps_it_and_gets_again_only_what_a_job_spoilt(project, account, data):
    assert missing(account, data) == 7
    account.finish(rent_with(account, data, f"{COPIES}; printf TWO > set/b"))
    assert (account.model(), missing(account, data)) == ("one two", 3)
    (project.root / "set" / "a").unlink()
    account.finish(rent_with(account, data))
    assert (account.model(), missing(account, data)) == ("one two", 0)
    assert [item["bytes"] for item in project.json("prune", "--yes")["items"]] == [7]
    assert missing(account, data) == 7


@on("ssh", "runpod", "modal")
def test_a_file_that_changes_before_its_upload_is_never_kept_under_the_old_hash(project, account, data):
    project.write("set/b", "owt")
    with pytest.raises(AccountError, match="set/b has changed since the run began"):
        rent_with(account, data)
    assert missing(account, data) >= 3
    assert all(lease.is_settled for lease in account.controller.books.leases())


@on("ssh", "runpod", "modal")
def test_a_bucket_is_staged_and_a_read_that_breaks_off_ends_the_machine(project, account, data, monkeypatch):
    fsspec.register_implementation("bucket", Bucket, clobber=True)
    os.truncate(project.write("set/large", ""), 20 << 20)
    data = {"set": read_source(Run(project.root), "set", f"bucket://{project.root}/set")}
    monkeypatch.setattr(Bucket, "readable_bytes", 15 << 20)
    with pytest.raises(AccountError, match=r"large cannot be read \(ConnectionResetError\)\.$"):
        rent_with(account, data)
    monkeypatch.setattr(Bucket, "readable_bytes", math.inf)
    assert (account.outcomes(), account.rig.machines_alive()) == (["never-started"], 0)
    account.finish(rent_with(account, data))
    assert (account.model(), missing(account, data)) == ("one two", 0)


@on("modal")
@pytest.mark.parametrize("scheme", ["", "bucket://"])
def test_a_file_of_many_blocks_arrives_whole_on_a_v2_volume(project, account, scheme):
    fsspec.register_implementation("bucket", Bucket, clobber=True)
    account.standin.volume_version = 2
    project.write("set/large", "").write_bytes(content := os.urandom(40 << 20))
    data = {"set": read_source(Run(project.root), "set", f"{scheme}{project.root}/set")}
    account.finish(rent_with(account, data, 'sha256sum < set/large > "$RUNGWAY_OUTPUT_DIR/model"'))
    assert account.model().split()[0] == hashlib.sha256(content).hexdigest()


@on("ssh", "runpod", "modal")
def test_a_large_input_that_changes_while_the_machine_boots_never_reaches_the_command(project, account, monkeypatch):
    monkeypatch.chdir(project.root)
    os.truncate(large := project.write("weights", ""), COPIED_BYTES + 1)
    run = new_run(project.root, budget={"run_cap_usd": 1})
    (work := CommandWork.draft(run, {"argv": ["true"], "include": []})).run.save()

    def job_then_edit(offer):
        job = work.job(offer, [])
        large.write_text("newer")
        return job

    with pytest.raises(AccountError, match="weights has changed since the run began"):
        rent(account.controller, account.request(), [provider_of(account)], job_then_edit)
    assert (account.outcomes(), account.rig.machines_alive(), account.rig.stored()) == (["never-started"], 0, [])


@on("runpod")
def test_a_datacenter_without_a_machine_keeps_no_volume_and_the_one_with_the_data_comes_first(account, data):
    account.standin.next_creates += ["sold-out"]
    account.finish(rent_with(account, data))
    assert [volume.body["dataCenter"] for volume in account.standin.live_volumes()] == ["US-CA-2"]
    assert account.finish(rent_with(account, data)).datacenter == "US-CA-2"
    assert (account.outcomes(), len(account.standin.volumes)) == (["no-capacity", "completed", "completed"], 2)
    provider = provider_of(account, volume_gb=50)
    assert (missing(account, data), provider.with_data(provider.offers(), data)[0].staging.missing_bytes) == (0, 7)
    assert [path.name for path in account.standin.live_volumes()[0].folder.glob("*/*")] == ["staged"]
    assert account.standin.charged() <= account.spent() < account.standin.charged() + 0.002


@on("runpod")
def test_a_volume_is_not_pruned_while_results_wait_on_it(project, account, data):
    rental = rent_with(account, data, **LEAVES_SOON)
    rental.release()
    wait_for(lambda: not account.standin.live_pods(), "the pod to remove itself")
    project.configure(compute=[account.rig.provider.settings.model_dump(mode="json")], keep_data_days=1e-9).run("reap")
    assert f"{rental.name} needs it" in project.json("prune", "--yes")["kept"][0]
    [held] = staged_on(account.controller, rental.provider)
    assert not unstage(account.controller, replace(held, needed_by=[]))

    account.controller = account.new_controller()
    rescue(account.controller, account.request())
    assert account.model() == "one two"
    account.standin.key_lacks = {"volumes:read"}
    for command in ("status", "reap"):
        assert "could not be asked what it runs and stores" in project.json(command)["unchecked"][-1]
    account.standin.key_lacks = {"volumes:write"}
    assert "The staged data set keeps billing on runpod" in project.run("reap").stderr
    account.standin.key_lacks = set()
    assert "The staged data set was deleted" in project.run("reap").stderr
    assert account.standin.live_volumes() == []


@on("runpod")
def test_results_on_a_volume_of_data_are_found_without_the_journal(project, account, data):
    (rental := rent_with(account, data, **LEAVES_SOON)).release()
    wait_for(lambda: not account.standin.live_pods(), "the pod to remove itself")
    for path in project.books.home.journal.parent.glob("journal.sqlite*"):
        path.unlink()
    name = account.standin.live_volumes()[0].body["name"].replace("-data-", "-data-other")
    other = account.standin.create_volume({"name": name, "size": 10, "dataCenter": "US-WA-1"})
    assert "on any of the volumes" in project.run("reap", expect=5).stdout
    assert project.json("prune", "--yes")["items"] == []
    other.deleted_at = other.created_at
    rescue(account.new_controller(), account.request())
    assert (account.model(), project.books.lease(rental.name).outcome) == ("one two", "completed")


@on("runpod")
def test_the_data_of_a_project_that_was_deleted_is_named_and_can_be_pruned(project, account, data, tmp_path):
    account.finish(rent_with(account, data))
    shutil.rmtree(project.root)
    (other := tmp_path / "other").mkdir()
    [message] = project.run("status", cwd=other).stderr.splitlines()
    assert "staged data that keeps billing" in message
    project.run(*shlex.split(message.rpartition(": rungway ")[2]), "--yes", cwd=other)
    assert (account.standin.live_volumes(), project.run("status", cwd=other).stderr) == ([], "")


@on("modal")
def test_it_counts_against_the_caps_as_time_passes_and_goes_at_the_hard_cap(project, account):
    project.write("set/a", "x" * 50_000_000)
    account.finish(
        rent_with(account, {"set": read_source(Run(project.root), "set", str(project.root / "set"))}, "true")
    )
    hourly = Decimal(50_000_000) / 2**30 * Decimal("0.09") / 720

    class Later(Clock):
        def now(self):
            return super().now() + timedelta(hours=100)

    def booked():
        assert "older figure" not in project.run("reap").stderr
        return sum(float(row["est_cost_usd"]) for row in read_csv(project.books.csv) if row["target"] == "staged-data")

    assert booked() == pytest.approx(float(hourly), rel=0.05)
    accrue_staged(replace(account.controller, clock=Later()))
    assert booked() == pytest.approx(101 * float(hourly), rel=0.05)
    assert account.standin.stored("staged/")
    project.run("ledger", "add", "other", "200")
    assert booked() == pytest.approx((101 + 96) * float(hourly), rel=0.05)  # Modal bills four days more
    assert not account.standin.stored("staged/")
