"""Nothing that befalls the project's folder brings money back, hides a machine or loses a result."""

import json
import os
import shlex
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from rungway.leasing.errors import SoldOutError
from rungway.leasing.reap import abandon, reap
from rungway.leasing.teardown import tear_down
from rungway.ledger.errors import BudgetError
from rungway.ledger.rollup import roll_up
from tests.providers.account import WRITES, on
from tests.standins.cloud import World
from tests.support import HEADER, booked, git, wait_for

pytestmark = pytest.mark.slow


def commit(root):
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "--allow-empty", "-m", "a commit")


def state_of(root):
    """The folders outside the working tree that name this project."""
    addresses = Path(os.environ["XDG_STATE_HOME"]).glob("rungway/projects/*/address.json")
    return [path.parent for path in addresses if json.loads(path.read_text())["path"] == str(root)]


def test_checking_out_an_older_branch_frees_no_money(served, world):
    served.configure(budget={"hard_cap_usd": 1}, compute=[{"provider": "local", "hourly_rate_usd": 360}])
    commit(served.root)
    world.finish(world.rent(hard_cap_usd=1))
    roll_up(world.books)
    commit(served.root)
    git(served.root, "checkout", "HEAD~")
    assert not (served.root / "ledger").exists()
    assert "$0.60 of it is spent" in served.run("exec", "--yes", "--cap", "1", "--", "true", expect=3).stderr


@pytest.mark.parametrize("command", ["reset --hard HEAD~", "revert --no-edit HEAD", "rm -r ledger"])
def test_git_takes_back_neither_a_lease_nor_a_typed_cost(project, world, command):
    project.configure()
    commit(project.root)
    project.spend(2)
    world.finish(world.rent())
    roll_up(world.books)
    commit(project.root)
    git(project.root, *command.split())
    assert World(project.root).balance().spent == Decimal("2.6")
    roll_up(World(project.root).books)
    assert booked(project.root) == pytest.approx(2.6)


@on("local")
def test_a_stash_does_not_reopen_a_lease_and_book_it_at_nothing(project, account):
    rental = account.rent("sleep 0.5", hourly_rate_usd=360)
    commit(project.root)
    cost = float(account.finish(rental).cost(rental.lease.deadline))
    git(project.root, "stash")
    project.run("reap")
    assert booked(project.root) == cost >= 0.05
    assert json.loads((project.books.lease_folder / f"{rental.name}.json").read_text())["gone_at"]


def git_clean(root):
    git(root, "init")
    git(root, "add", "rungway.yaml")
    git(root, "clean", "-xdf")


def truncate_the_lease(root):
    for path in root.glob("ledger/leases/*.json"):
        os.truncate(path, 100)


def providers_notes(root):
    """Wherever a release has kept them."""
    in_the_tree = [*root.glob(".rungway/runpod/*/pod.json"), *root.glob(".rungway/modal/*.json")]
    return [*in_the_tree, *(home / "journal.sqlite" for home in state_of(root))]


def delete_the_providers_notes(root):
    for path in providers_notes(root):
        path.unlink()


def empty_the_copys_id(root):
    (root / ".rungway" / "copy.json").write_text("")


def move_to_another_disk(root):
    moved = shutil.copytree(root, root.with_name("moved"))
    shutil.rmtree(root)
    return moved


def lose_every_file(root):
    for path in (*state_of(root), *root.iterdir()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    ("account", "accident"),
    [
        ("runpod", git_clean),
        ("runpod", truncate_the_lease),
        ("runpod", delete_the_providers_notes),
        ("modal", delete_the_providers_notes),
        ("runpod", empty_the_copys_id),
        ("runpod", move_to_another_disk),
        ("runpod", lose_every_file),
        ("modal", lose_every_file),
    ],
    indirect=["account"],
)
def test_reap_still_collects_ends_and_books_a_machine(project, account, accident):
    account.abandon_a_job()
    project.root = account.root = accident(project.root) or project.root
    assert [each["action"] for each in project.json("reap", "--now")["leases"]] == ["closed"]
    assert (account.rig.machines_alive(), account.rig.stored(), account.model()) == (0, [], "weights\n")
    assert account.standin.charged() <= booked(project.root) < account.standin.charged() + 0.005


@on("runpod")
def test_damaged_notes_keep_no_machine_up(project, account):
    for _ in range(2):
        account.abandon_a_job(seconds=300)
    providers_notes(project.root)[0].write_text("{" * 200)
    (done := project.start("reap", "--now")).wait()
    assert (account.rig.machines_alive(), account.rig.stored()) == (0, [])
    assert "move it away" in project.finish(done, expect=2).stderr
    delete_the_providers_notes(project.root)
    project.run("reap")
    assert account.standin.charged() <= booked(project.root) < account.standin.charged() + 0.005


@on("local", "runpod")
def test_a_project_that_is_renamed_during_a_lease_gets_its_result_where_it_is_now(account, tmp_path):
    rate = {} if account.standin else {"hourly_rate_usd": 360}
    rental = account.rent(f"until [ -e {tmp_path}/renamed ]; do sleep 0.1; done; sleep 0.5; {WRITES}", **rate)
    old, account.root = account.root, account.root.rename(tmp_path / "renamed")
    assert (account.finish(rental).outcome, account.model(), old.exists()) == ("completed", "weights\n", False)
    assert account.spent() >= (account.standin.charged() if account.standin else 0.05)
    assert account.finish(account.rent()).outcome == "completed"


def test_results_that_arrive_while_the_project_is_on_its_way_to_another_disk_follow_it(project, world):
    rental = world.rent()
    moved = World(move_to_another_disk(project.root))
    world.finish(rental)
    assert not project.root.exists()
    reap(moved.controller)
    assert (moved.books.root / "runs/run/lora/model").read_bytes() == b"weights"
    assert moved.balance().spent == Decimal("0.6")


def test_a_lease_that_is_abandoned_unseen_is_booked_to_its_deadline(project, world):
    world.cloud.job_s = None
    (rental := world.rent(run_cap_usd=2)).release()
    shutil.rmtree(project.root / ".rungway")
    world.cloud.down_until = world.after(600)
    assert "unconfirmed" in abandon(world.controller, rental.name)
    world.clock.sleep(86400)
    assert world.cloud.charged() <= world.balance().spent == 2


def test_a_copy_is_another_renter_and_a_new_project_at_an_old_path_starts_at_nothing(project, world):
    project.configure()
    (rental := world.rent()).release()
    copy = shutil.copytree(project.root, project.root.with_name("copy"))
    assert project.json("reap", "--now", "--project", copy)["leases"][0]["reason"].startswith("another copy")
    tear_down(rental)
    shutil.rmtree(project.root)
    project.write("ledger/cost_ledger.csv", HEADER)
    done = project.configure().run("ledger", "check", "--json")
    assert json.loads(done.stdout)["total_usd"] == 0
    assert "is a new project, and starts at $0" in done.stderr


@on("runpod")
def test_the_machine_of_a_deleted_project_is_named_and_can_be_ended(project, account, tmp_path):
    account.abandon_a_job()
    shutil.rmtree(project.root)
    old, project.root = project.root, tmp_path
    [note] = (each for each in project.json("status")["unchecked"] if str(old) in each)
    project.run(*shlex.split(note.rpartition("rungway ")[2]))
    assert (account.rig.machines_alive(), account.rig.stored()) == (0, [])


def test_only_a_recorded_decision_starts_the_budget_afresh(project, world):
    world.finish(world.rent(hard_cap_usd="0.65"))
    shutil.rmtree(project.root / "ledger")
    with pytest.raises(BudgetError, match=r"\$0.60 of it is spent"):
        world.rent(hard_cap_usd="0.65")
    project.configure().run("ledger", "restart", "--reason", "a new grant")
    assert project.json("ledger", "check")["total_usd"] == 0
    assert "a new grant" in project.books.decisions.read_text()


@on("runpod")
def test_resume_collects_a_volume_after_the_runs_folder_was_cleaned_away(project, account):
    account.abandon_a_job(f"{WRITES}; echo up", collect_within_minutes=0.01)
    wait_for(lambda: not account.rig.machines_alive(), "the pod to remove itself")
    lose_every_file(project.root)
    project.configure(compute=[{"provider": "runpod"}])
    [lease] = project.json("status")["leases"]
    assert (lease["run_id"], lease["storage_daily_usd"] > 0) == ("run", True)
    project.run("reap")
    project.run("resume", "run", "--yes")
    assert (account.rig.machines_alive(), account.rig.stored(), account.model()) == (0, [], "weights\n")
    assert account.standin.charged() <= booked(project.root)


def test_with_every_record_lost_nothing_is_rented_until_the_cloud_has_said_what_it_runs(project, world):
    world.cloud.job_s = None
    (first := world.rent(hard_cap_usd=1)).release()
    lose_every_file(project.root)
    (again := World(project.root, wait_minutes=0, hard_cap_usd=1)).cloud = world.cloud
    world.cloud.down_until = world.after(1)  # only its lists: it still creates machines
    with pytest.raises(SoldOutError, match="connection refused"):
        again.rent()
    world.clock.sleep(2)
    with pytest.raises(BudgetError, match=first.name):
        again.rent()
    assert world.cloud.alive() == [first.name]
