"""Which request goes on with an earlier sweep or map, and what a new one takes over from it."""

import shutil

import pytest

from rungway.events import listening
from rungway.jobs.series.series import SeriesWork
from rungway.jobs.series.store import Batch
from rungway.jobs.series.units import settings_in
from rungway.leasing.controller import Controller
from tests.support import REPOSITORY, new_run


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write("work.py", "print(1)")
    return project


def mapped(project, run_id, items, **settings):
    asked = {"argv": ["python", "work.py", "{item}"], "include": []}
    work = SeriesWork.draft_map(new_run(project.root, run_id, **settings), asked, items, fresh=False)
    work.run.save()
    return work


def finish(work, seconds=1.0):
    """Leaves what a batch of all its units would."""
    store = work.store
    store.save_batch(batch := Batch("map-0001", list(store.units()), 1))
    for unit in batch.units:
        store.outputs(unit).mkdir(parents=True)
        (store.outputs(unit) / "out").write_text(unit)
    results = [{"id": unit, "seconds": seconds, "error": None} for unit in batch.units]
    store.save_results(batch, "pack", {"memory_gb": None, "results": results})
    work.conclude()
    return work


def files_of(run):
    return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


def test_other_items_make_another_run_which_takes_over_what_is_still_there(here):
    first = finish(mapped(here, "1-first", "3"))
    shutil.rmtree(first.store.outputs("2"))
    before = files_of(first.run)
    second = mapped(here, "2-second", "1:5")
    assert (second.run.run_id, second.store.finished(), files_of(first.run)) == ("2-second", {"1"}, before)
    shutil.rmtree(first.run.path)
    reopened = SeriesWork(second.run)
    assert (reopened.store.finished(), (reopened.store.outputs("1") / "out").read_text()) == ({"1"}, "1")


def test_other_code_makes_another_run_and_the_changed_file_is_named(here):
    finish(mapped(here, "1-first", "3"))
    here.write("work.py", "print(2)")
    lines = []
    with listening(lambda event, _: lines.append(getattr(event, "message", ""))):
        second = mapped(here, "2-second", "3")
    assert (second.run.run_id, second.store.finished()) == ("2-second", set())
    assert any("work.py" in line and "1-first" in line for line in lines)


def test_the_same_request_goes_on_under_its_cap_whatever_the_settings_and_logs_have_become(here):
    here.write("items.txt", "a\nb\n")
    first = finish(mapped(here, "1-first", "items.txt", budget={"run_cap_usd": 2}))
    shutil.rmtree(first.run.path / "code")  # as `prune` does
    here.configure(budget={"hard_cap_usd": 1000}).write("nohup.out", "Run 1-first")
    again = mapped(here, "2-second", "items.txt")
    assert (again.run.run_id, again.run.config.budget.run_cap) == ("1-first", 2)
    here.write("items.txt", "a\nb\nc\n")
    wider = mapped(here, "3-third", "items.txt")
    assert (wider.run.run_id, len(wider.store.finished())) == ("3-third", 2)


def test_a_map_of_the_first_release_is_found_by_its_own_copy_of_the_code(project, monkeypatch):
    shutil.copytree(REPOSITORY / "tests/fixtures/project-v1/runs", project.root / "runs")
    stored = SeriesWork(new_run(project.root, max(path.name for path in (project.root / "runs").iterdir())).load())
    shutil.copytree(stored.run.path / "code", project.root, dirs_exist_ok=True)
    project.configure()
    monkeypatch.chdir(project.root)
    asked = {"argv": stored.run.record.command.argv, "include": []}
    assert SeriesWork.draft_map(new_run(project.root), asked, "3", fresh=False).run.run_id == stored.run.run_id


def test_a_lease_must_last_for_one_unit(here):
    work = finish(mapped(here, "run", "3"), seconds=40)
    target = work.target(Batch("map-0002", ["0"], 1))
    [offer] = target.offers_of(Controller(here.books).provider(target.compute[0]))
    assert 50 <= offer.shortest_s < 60


def test_values_may_have_spaces_around_their_marks():
    assert settings_in("tfidf_c=0.1, 10  lora_r = 4 .. 8") == ["tfidf_c=0.1,10", "lora_r=4..8"]
