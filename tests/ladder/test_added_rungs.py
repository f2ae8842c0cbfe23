"""One more rung for a ladder that an earlier release finished, in a project that has moved since."""

import shutil
import tarfile

import pytest

from rungway.errors import ConfigError
from rungway.jobs.run import Run
from rungway.ladder.record import training_of
from rungway.ladder.work import LadderWork
from rungway.settings.loading import flag_layer
from tests.support import REPOSITORY

FIXTURES = REPOSITORY / "tests" / "fixtures"


@pytest.fixture
def stored(project):
    with tarfile.open(FIXTURES / "project-v2.tar.gz") as archive:
        archive.extractall(project.root.parent, filter="data")
    return project


def resumed(root, given, **flags):
    """Does what `rungway resume` does before its flow, and opens the run anew."""
    work = LadderWork(Run.open(root, given).configure(None, layer := flag_layer(root, **flags)))
    work.admit(layer)
    work.run.save()
    return LadderWork(Run.open(root, given).configure())


def inputs_of(run_folder):
    return {path.name: path.is_file() and path.read_bytes() for path in (run_folder / "data").iterdir()}


@pytest.mark.parametrize(
    ("name", "rung", "flags", "new_inputs"),
    [
        ("abstains", "lora", {"model": "base"}, 2),  # the tokens and the dense layer
        ("pairs", "frozen-probe", {}, 1),  # the tokens of each half of a pair
        ("probe", "full-ft", {"data": "data.csv"}, 1),  # the tokenizer
        ("tags", "classical-floor", {}, 0),
    ],
)
def test_only_the_added_rung_is_left_to_train_and_it_has_its_inputs(stored, name, rung, flags, new_inputs):
    before = inputs_of(folder := stored.root / "runs" / name)
    work = resumed(stored.root, name, rungs=rung, **flags)
    assert ([target.name for target in work.demands()], training_of(work.run).climbs_to) == ([rung], rung)
    assert (before.items() <= inputs_of(folder).items(), len(inputs_of(folder)) - len(before)) == (True, new_inputs)


def test_a_ladder_of_the_first_release_keeps_its_model_and_its_tokens(project):
    shutil.copytree(FIXTURES / "project-v1", project.root, dirs_exist_ok=True)
    folder = min((project.root / "runs").iterdir())
    before, training = inputs_of(folder), training_of(Run.open(project.root, folder.name))
    work = resumed(project.root, folder.name, rungs="full-ft")
    assert [target.name for target in work.demands()] == ["full-ft"]
    assert (training_of(work.run).model, training_of(work.run).pooling) == (training.model, training.pooling)
    assert before.items() < inputs_of(folder).items()


def test_a_rung_that_is_refused_is_not_added(stored):
    records = {path: path.read_bytes() for path in stored.root.glob("runs/2*/*.json")}
    unconfirmed = stored.run("resume", "abstains", "--rungs", "lora", "--model", "base", expect=2).stderr
    assert ("Plan   lora" in unconfirmed, "--yes" in unconfirmed) == (True, True)
    too_little = "resume", "probe", "--rungs", "classical-floor", "--cap", "0.009", "--yes"
    assert "No room for classical-floor" in stored.run(*too_little, expect=3).stderr
    shutil.rmtree(stored.root / "runs/tags/full-ft/model")
    with pytest.raises(ConfigError, match="pruned"):
        resumed(stored.root, "tags", rungs="lora")
    with pytest.raises(ConfigError, match="`model` contradicts"):
        resumed(stored.root, "probe", rungs="lora", model="someone/else")
    assert {path: path.read_bytes() for path in records} == records
