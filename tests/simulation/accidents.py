"""What befalls a project. Each function is one accident, done to real files or to the cloud."""

import os
import shutil
from datetime import timedelta

from tests.simulation.cloud import LARGE_BYTES, NOTHING_FITS
from tests.support import git


def kill(history):
    for process in history.some_process():
        process.kill()


def kill_between_two_actions(history):
    for process in history.some_process():
        process.fuse = history.rng.randrange(25)


def signal(history):
    for process in history.some_process():
        process.signalled = True


def outage(history):
    history.cloud.down_until = history.after(history.rng.choice([15, 200, 2500]))


def termination_refused(history):
    history.cloud.refuses_until = history.after(history.rng.choice([30, 900]))


def bad_launch(history):
    faults = ["sold-out", "reply-lost", "request-lost", "never-boots", "no-watchdog", "no-watchdog"]
    history.cloud.next_launches.append(history.rng.choice(faults))


def machine_lost(history):
    for name in history.cloud.alive()[:1]:
        history.cloud.pods[name].dies_at = history.after(0)


def slow_transfers(history):
    history.cloud.bytes_per_s = history.rng.choice([2000, 4000, 20_000])


def corrupt_transfer(history):
    history.cloud.corrupt_reads += history.rng.randint(1, 4)


def clock_step(history):
    history.scheduler.skew = timedelta(seconds=history.rng.choice([-3600, -90, 0, 90, 3600, 40 * 86400]))
    history.scheduler.after(history.rng.choice([100, 1000]), lambda: setattr(history.scheduler, "skew", timedelta(0)))


def full_disk(history):
    """Either the results do not fit, or not even the books do."""
    history.scheduler.largest_file = history.rng.choice([LARGE_BYTES - 1, NOTHING_FITS])
    history.scheduler.after(history.rng.choice([60, 1500]), lambda: setattr(history.scheduler, "largest_file", None))


def rename(history):
    history.root = history.root.rename(history.new_place())


def move_to_another_disk(history):
    """As `mv` does it: a copy, and then the original is deleted."""
    old, history.root = history.root, shutil.copytree(history.root, history.new_place())
    shutil.rmtree(old)


def commit(history):
    (history.root / "ledger").mkdir(exist_ok=True)
    git(history.root, "add", "ledger")
    git(history.root, "commit", "--allow-empty", "-m", "the books")
    history.commits += 1


def _git_accident(name, *arguments):
    def accident(history):
        if not history.commits:
            commit(history)
        git(history.root, *arguments)
        history.commits -= "HEAD~" in arguments

    accident.__name__ = name
    return accident


def damage_a_file(history):
    files = sorted(history.root.glob("ledger/leases/*.json")) + sorted(history.root.glob(".rungway/copy.json"))
    for path in history.rng.sample(files, min(len(files), 1)):
        os.truncate(path, history.rng.choice([0, 40]))


def lose_files(history):
    path = history.root / history.rng.choice(["ledger", "ledger/leases", "ledger/cost_ledger.csv", ".rungway", "runs"])
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def lose_the_journal(history):
    for path in history.state.glob("rungway/projects/*/journal.sqlite*"):
        path.unlink()


def damage_the_journal(history):
    for path in history.state.glob("rungway/projects/*/journal.sqlite"):
        path.write_bytes(b"not a database" * 100)
    history.scheduler.after(history.rng.choice([100, 1000]), lambda: move_a_damaged_journal_away(history))


def move_a_damaged_journal_away(history):
    """As its error message says to."""
    for path in history.state.glob("rungway/projects/*/journal.sqlite"):
        if path.read_bytes().startswith(b"not"):
            path.unlink()


def lose_every_file(history):
    """While the cloud still has something of each machine. Of one that is gone, or of calls, nothing would tell."""
    if all(map(history.cloud.has_storage, history.cloud.pods.values())) and not history.host.is_used:
        for process in history.scheduler.running():
            process.kill()
        for path in [*history.root.iterdir(), *history.state.iterdir()]:
            shutil.rmtree(path)


ANYWHERE = [
    *[kill, kill_between_two_actions, bad_launch] * 2,
    *(signal, outage, termination_refused, machine_lost, slow_transfers, corrupt_transfer, clock_step, full_disk),
    rename,
]
TO_THE_TREE = [
    _git_accident("git_checkout", "checkout", "--force", "HEAD~"),
    _git_accident("git_reset", "reset", "--hard", "HEAD~"),
    _git_accident("git_stash", "stash", "--include-untracked"),
    _git_accident("git_clean", "clean", "-xdff"),
    *(commit, damage_a_file, lose_files, move_to_another_disk),
]
TO_THE_JOURNAL = [lose_the_journal, damage_the_journal] * 2
# The journal and the tree each make good the other, so a history that destroys one leaves the other alone.
FAMILIES = [
    *[ANYWHERE + TO_THE_TREE * 2] * 7,
    *[[each for each in ANYWHERE if each is not full_disk] + TO_THE_JOURNAL] * 2,
    [*ANYWHERE, *[lose_every_file] * 5],
]
