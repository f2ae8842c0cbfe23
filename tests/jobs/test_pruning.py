"""What `prune` keeps because another run needs it."""

import shutil

import pytest

import rungway
from rungway.jobs.command import CommandWork
from rungway.trainer.spec import TUNED_FILE
from tests.ladder.helpers import draft, ship
from tests.support import labelled_rows, new_run

ROWS, BRIEFLY = labelled_rows(60), {"epochs": 1}
BASE, MIDDLE, PROBE = (f"2026010{day}-000000-aaaaaa" for day in (1, 2, 3))


@pytest.fixture(scope="module")
def lineage(tmp_path_factory, tiny_model):
    """Each run's base model is the fine-tuned encoder of the run before it, the first through its name."""
    root = tmp_path_factory.mktemp("lineage")
    _, base = ship(root, BASE, ROWS, model=str(tiny_model), rungs="full-ft", recipe=BRIEFLY)
    base.name_as("base")
    base.save()
    ship(root, MIDDLE, ROWS, model=f"{root}/runs/base/full-ft/model/encoder", rungs="lora,full-ft", recipe=BRIEFLY)
    ship(root, PROBE, ROWS, model=f"{root}/runs/{MIDDLE}/full-ft/model/encoder", rungs="frozen-probe")
    return root


@pytest.fixture
def moved(project, lineage):
    """The models name their base models where the project was, and it is no longer there."""
    shutil.copytree(lineage / "runs", project.root / "runs", symlinks=True)
    away = lineage.rename(lineage.with_name("away"))
    yield project
    away.rename(lineage)


def test_a_base_model_stays_until_the_last_model_that_needs_it_goes(moved):
    runs = moved.root / "runs"
    pruned = moved.json("prune", "base", "--whole", "--shipped", "--yes")
    assert (runs / "base/full-ft/model/encoder").exists()
    assert f"run {MIDDLE} needs" in pruned["kept"][0]

    assert f"run {PROBE} needs" in " ".join(moved.json("prune", "--yes")["kept"])
    assert not (runs / MIDDLE / "lora/model").exists()
    assert rungway.Classifier(runs / PROBE / "ship").predict(["rain cloud"])

    moved.run("prune", "base", MIDDLE, PROBE, "--whole", "--shipped", "--yes")
    assert [path.name for path in runs.iterdir()] == [".gitignore"]


def test_an_unfinished_run_keeps_its_base_model_and_its_data(moved):
    runs = moved.root / "runs"
    for run_id in (MIDDLE, PROBE):
        (runs / run_id).rename(moved.root.parent / run_id)
    draft(moved.root, "waiting", ROWS, model=f"{runs}/base/full-ft/model/encoder", rungs="lora").run.save()
    asked = {"argv": ["true"], "include": [], "data": [f"rows={runs}/base/data"]}
    CommandWork.draft(new_run(moved.root, "reading"), asked).run.save()
    before = set((runs / BASE).rglob("*.safetensors")) - {runs / BASE / "full-ft" / TUNED_FILE}
    [kept] = moved.json("prune", "base", "--yes")["kept"]
    assert ("run waiting needs" in kept, "run reading needs" in kept) == (True, True)
    assert set((runs / BASE).rglob("*.safetensors")) == before
