"""One project, seen from a second state folder: another user's, a container's, or one that replaces a lost one."""

import json
import shutil
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest

from rungway.doctor import free_checks
from rungway.jobs.upkeep import look_around, staged_data
from rungway.leasing.controller import Clock
from rungway.leasing.reap import abandon, reap
from rungway.leasing.rescue import rescue
from rungway.leasing.staged import unstage
from rungway.ledger.errors import LedgerError
from rungway.ledger.rollup import roll_up
from rungway.settings.loading import load_config
from tests.accidents.test_staging import data, rent_with  # noqa: F401
from tests.providers.account import WRITES, on
from tests.support import read_csv, wait_for


@pytest.fixture
def elsewhere(account, tmp_path, monkeypatch):
    """Gives a new controller of the account's project, in the state folder so named."""

    def controller(name="second"):
        with monkeypatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(tmp_path / name))
            found = account.new_controller()
            assert found.books.home.id == account.controller.books.home.id
            return found

    return controller


def start_a_job(account, tmp_path):
    """Gives its lease, and what lets it finish."""
    script = f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.1; done; {WRITES}"
    lease = account.abandon_a_job(script, hourly_rate_usd=3.6)

    def finish():
        (tmp_path / "go").touch()
        wait_for(lambda: not account.rig.machines_alive(), "the job to end")

    return lease, finish


def edit_file(account, lease, edit):
    path = account.controller.books.lease_folder / f"{lease.name}.json"
    edit(record := json.loads(path.read_text()))
    path.write_text(json.dumps(record))


def as_an_earlier_release_wrote_it(record):
    for name in ("origin", "period", "staged"):
        record.pop(name, None)


def as_seen_from_a_container(record):
    record["origin"]["path"] = f"/nowhere{record['origin']['path']}"


@on("local", "ssh")
def test_it_finds_the_job_leaves_it_running_and_then_collects_it(account, elsewhere, tmp_path):
    _, finish = start_a_job(account, tmp_path)
    [finding] = reap(elsewhere())
    assert (finding.action, "healthy" in finding.reason, account.rig.machines_alive()) == ("left", True, 1)
    finish()
    assert [each.action for each in reap(elsewhere())] == ["closed"]
    assert (account.outcomes(), account.model()) == (["completed"], "weights\n")


@on("local")
@pytest.mark.parametrize("edit", [as_an_earlier_release_wrote_it, as_seen_from_a_container])
def test_a_job_that_it_cannot_see_is_left_to_the_state_folder_that_can(account, elsewhere, tmp_path, edit):
    lease, finish = start_a_job(account, tmp_path)
    edit_file(account, lease, edit)
    [finding] = reap(elsewhere(), now=True)
    assert (finding.action, account.rig.machines_alive()) == ("left", 1)
    assert "XDG_STATE_HOME" in finding.reason
    with pytest.raises(LedgerError, match=f"reap --abandon {lease.name}"):
        rescue(elsewhere(), account.request())
    finish()

    class Later(Clock):
        def now(self):
            return super().now() + timedelta(days=1)

    assert [each.action for each in reap(replace(elsewhere(), clock=Later()))] == ["left"]
    assert elsewhere().books.lease(lease.name).gone_at == lease.paid_until
    assert [each.action for each in reap(account.new_controller())] == ["closed"]
    assert (account.outcomes(), account.model()) == (["completed"], "weights\n")
    assert account.controller.books.lease(lease.name).gone_at < lease.deadline


@on("local")
def test_a_job_whose_state_folder_is_gone_can_be_abandoned(account, elsewhere, tmp_path):
    lease, _ = start_a_job(account, tmp_path)
    second = elsewhere()
    shutil.rmtree(account.controller.books.home.path)
    assert "unconfirmed" in abandon(second, lease.name)
    assert (account.rig.machines_alive(), second.books.lease(lease.name).is_settled) == (0, True)


@on("ssh")
def test_only_the_state_folder_that_started_a_job_takes_its_missing_folder_for_its_end(account, elsewhere, tmp_path):
    """From another, the host's name may lead to another machine or another user."""
    _, finish = start_a_job(account, tmp_path)
    finish()
    shutil.rmtree(*account.rig.stored())
    assert [each.action for each in reap(elsewhere())] == ["left"]
    assert [each.action for each in reap(account.new_controller())] == ["closed"]


@on("runpod", "modal")
def test_staged_data_and_the_cache_are_found_booked_once_and_deleted(project, account, data, elsewhere):  # noqa: F811
    def booked(controller, target):
        roll_up(controller.books)
        return sum(Decimal(row["est_cost_usd"]) for row in read_csv(project.books.csv) if row["target"] == target)

    account.finish(rent_with(account, data, 'mkdir -p "${HF_HUB_CACHE:-cache}"; date > "${HF_HUB_CACHE:-cache}/model"'))
    first_hour = {target: booked(account.controller, target) for target in ("staged-data", "model-cache")}
    settings = (project.root / "rungway.yaml").read_text()

    project.configure()
    [found], unchecked = staged_data(by_files := elsewhere("by-files"))
    assert (found.names, found.last_used is not None, unchecked) == ("set", True, [])
    assert {target: booked(by_files, target) for target in first_hour} == first_hour

    shutil.rmtree(project.root / "ledger")
    project.write("rungway.yaml", settings)
    by_settings = elsewhere("by-settings")
    assert look_around(by_settings, tidy=True) == []
    assert {target: booked(by_settings, target) for target in first_hour} == first_hour
    assert any("keeps staged data" in each.detail for each in free_checks(by_settings, load_config(project.root)))
    [found], _ = staged_data(by_settings)
    assert unstage(by_settings, found)
    assert staged_data(by_settings) == ([], [])


@on("runpod")
def test_data_is_not_pruned_under_a_pod_that_no_record_explains(project, account, data, elsewhere):  # noqa: F811
    rental = rent_with(account, data, "sleep 600")
    rental.release()
    shutil.rmtree(project.root / "ledger")
    [found], _ = staged_data(elsewhere())
    assert found.needed_by == [rental.name]
    rental.provider.terminate(rental.name)
