"""Which runs are compared, and which of their models is the best."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rungway.jobs.run import Run
from rungway.ladder import comparison
from rungway.ladder.comparison import compare
from rungway.ladder.summary import summarise
from tests.ladder.helpers import train
from tests.support import labelled_rows, write_csv

ROWS = labelled_rows(200)
TEST, TRAIN = ROWS[:40], ROWS[40:]
SWAPPED = {"NA": "01", "01": "NA", "1.0": "1.0"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root, found = tmp_path_factory.mktemp("compared"), {}

    def add(run_id, rows, test=TEST, ship=False, **settings):
        data = {"test": str(write_csv(root / f"test-{run_id}.csv", test))}
        work = train(root, run_id, rows, rungs=["classical-floor"], data=data, **settings)
        if ship:
            work.ship()
        found[run_id] = summarise(work.run)

    add("good", TRAIN, ship=True)
    add("weak", TRAIN, recipe={"tfidf_c": 1e-6, "class_weights": False}, metric="auroc")
    add("noisy", [(text, label if n % 8 else "0") for n, (text, label) in enumerate(TRAIN)], TEST[::-1])
    add("misled", [(f"{text} {SWAPPED[label] * 9}", SWAPPED[label]) for text, label in TRAIN])
    add("relabelled", TRAIN, [(text, SWAPPED[label]) for text, label in TEST])
    return root, found


@pytest.fixture
def ladders(results, tmp_path):
    root = shutil.copytree(results[0], tmp_path / "project")
    return lambda *newest_first: [(Run.open(root, run_id), results[1][run_id]) for run_id in newest_first]


def names(group):
    return [f"{placed.model.run.run_id}/{placed.model.rung}" for placed in group.placed]


def test_runs_are_compared_if_their_test_texts_and_labels_are_the_same_in_any_order(ladders):
    runs = ladders("relabelled", "noisy", "weak", "good")
    (alone, shared), older = compare(runs)
    assert (names(alone), older, shared.metric) == (["relabelled/classical-floor"], 0, "macro_f1")
    assert names(shared)[:2] == ["good/ship", "good/classical-floor"]
    assert shared.best.test.interval == runs[-1][1]["ship"]["intervals"]["macro_f1"]
    stored = {run.run_id: result["rungs"][0]["metrics"]["macro_f1"] for run, result in runs[1:]}
    assert {placed.model.run.run_id: placed.test.value for placed in shared.placed[1:]} == pytest.approx(stored)
    weak = shared.placed[names(shared).index("weak/classical-floor")]
    assert weak.held_out.is_paired
    assert weak.gain.value == weak.test.value - shared.best.test.value
    assert weak.gain.interval[0] < weak.gain.value < weak.gain.interval[1] < 0


def test_the_test_rows_choose_nothing(ladders):
    [group], _ = compare(ladders("misled", "noisy"))
    best, other = group.placed
    assert (best.model.run.run_id, other.held_out.is_paired) == ("misled", False)
    assert group.better_on_test is other


def test_a_lead_that_could_be_chance_does_not_unseat_a_shipped_model(ladders):
    [(run, result)] = ladders("good")
    stored = load_file(path := run.path / "ship/held-out.safetensors")
    leaders = []
    for spoilt in (1, 20):
        probabilities = stored["probabilities"].copy()
        probabilities[:spoilt] = np.roll(probabilities[:spoilt], 1, axis=1)
        save_file(stored | {"probabilities": probabilities}, path)
        [group], _ = compare([(run, result)])
        leaders.append((group.best.model.rung, group.placed[1].held_out.lead > 0))
    assert leaders == [("ship", True), ("classical-floor", False)]


def test_a_ranking_metric_compares_runs_that_have_other_labels(ladders):
    [group], _ = compare(runs := ladders("noisy", "weak"))
    weak = group.placed[names(group).index("weak/classical-floor")]
    assert (group.metric, weak.test.value) == ("auroc", pytest.approx(runs[1][1]["rungs"][0]["metrics"]["auroc"]))


def test_deleted_files_cost_only_what_they_held(ladders):
    runs = (weak, _), (good, _) = ladders("weak", "good")
    shutil.rmtree(good.path / "data")
    assert names(compare(runs)[0][0])[0] == "good/ship"
    shutil.rmtree(weak.path / "data")
    shutil.rmtree(good.path / "ship/parts")
    assert names(compare(runs)[0][0])[0] == "good/classical-floor"
    for run in (good, weak):
        shutil.rmtree(run.path / "classical-floor/model")
    assert compare(runs)[0][0].best is None


def test_the_newest_run_stays_in_a_table_that_is_cut_short(ladders, monkeypatch):
    monkeypatch.setattr(comparison, "MOST_MODELS", 2)
    monkeypatch.setattr(comparison, "MOST_TEST_SETS", 1)
    [group], older = compare(ladders("weak", "relabelled", "good"))
    assert (names(group), group.models, older) == (["good/ship", "weak/classical-floor"], 3, 1)
