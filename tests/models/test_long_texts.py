"""No text is cut in silence: in training, in a shipped model, or in an export."""

import json

import numpy as np
import pandas as pd
import pytest

from rungway import Classifier
from rungway.data.settings import DataSettings
from rungway.errors import ConfigError
from rungway.ladder.record import training_of
from rungway.models import selection
from rungway.models.evaluation.scores import evaluate
from rungway.predicting import predict_file
from tests.ladder.helpers import all_parts, draft, export, from_the_card, probabilities_of, ship, with_rule
from tests.ladder.pages import run_page
from tests.support import FILLER, in_long_texts, labelled_rows, read_csv, write_csv

PROBE = {"rungs": ["frozen-probe"], "recipe": {"probe_c": 20}}
PADDING = " ".join(FILLER * 12)


def windowing_of(run):
    spec = json.loads((run.path / "ship/parts/frozen-probe/classifier.json").read_text())
    return spec["windowing"]


def accuracy(model, rows):
    texts, labels = zip(*rows, strict=True)
    return np.mean(np.array(Classifier(model).predict(texts)) == labels)


@pytest.fixture(scope="module")
def planted(tmp_path_factory, tiny_model):
    rows = in_long_texts(labelled_rows(300))
    return ship(tmp_path_factory.mktemp("planted"), "run", rows, model=str(tiny_model), **PROBE)


def test_held_out_rows_choose_the_strongest_window_where_one_sentence_decides(planted, tmp_path, tiny_model):
    result, run = planted
    cut = ship(tmp_path, "run", in_long_texts(labelled_rows(300)), model=str(tiny_model), long_texts="first", **PROBE)
    new_rows = in_long_texts(labelled_rows(200, seed=1), seed=1)
    assert windowing_of(run)["combine"] == "max"
    assert accuracy(run.path / "ship", new_rows) > accuracy(cut[1].path / "ship", new_rows) + 0.15
    assert result["ship"]["long_texts"] in run_page(run).source
    assert any("Only their first window is read" in note for note in training_of(cut[1]).notes)


def test_held_out_rows_choose_the_first_window_where_the_rest_misleads(tmp_path, tiny_model):
    others = [text for text, _ in labelled_rows(2000, seed=1)]
    rows = [
        (" ".join([*[text] * 8, *others[n * 6 :][:25]]), label) for n, (text, label) in enumerate(labelled_rows(300))
    ]
    _, run = ship(tmp_path, "run", rows, model=str(tiny_model), **PROBE)
    assert windowing_of(run)["combine"] == "first"


def test_short_texts_get_the_same_answers_however_long_ones_are_read(tmp_path, tiny_model):
    texts, found = [text for text, _ in labelled_rows(30, seed=1)], []
    for way in ("first", "auto", "max"):
        _, run = ship(tmp_path, way, labelled_rows(110), model=str(tiny_model), long_texts=way, **PROBE)
        found.append(Classifier(run.path / "ship"))
    assert found[0].probabilities(texts) == found[1].probabilities(texts) == found[2].probabilities(texts)

    ends = [f"{PADDING} rain snow wind", f"{PADDING} soup rice cake"]
    assert [len({str(each) for each in model.probabilities(ends)}) for model in found] == [1, 2, 2]
    assert [model.answers(ends)[0].get("note") for model in found] == [
        "Only the first 64 tokens were read.",
        None,
        None,
    ]


def test_a_text_that_needs_more_windows_than_the_limit_says_so(planted):
    [answer] = Classifier(planted[1].path / "ship").answers([PADDING * 300])
    assert "512 windows, which leave gaps" in answer["note"]
    [answer] = Classifier(planted[1].path / "ship").answers([PADDING * 50])
    assert "passages had to grow" in answer["note"]


def test_a_filter_that_learnt_from_short_texts_finds_its_sentence_and_withholds_its_promise(tmp_path):
    rows = [(text, "hit" if label == "1.0" else "ok") for text, label in labelled_rows(900)]
    _, run = ship(tmp_path, "run", rows, rungs=["classical-floor"])
    new_rows = [(text, "hit" if label == "1.0" else "ok") for text, label in labelled_rows(200, seed=1)]
    padding = [text for text, label in labelled_rows(400, seed=2) if label != "1.0"]
    long_rows = [(". ".join([*padding[n : n + 40], text]), label) for n, (text, label) in enumerate(new_rows)]
    hits = [row for row in long_rows if row[1] == "hit"]
    assert accuracy(run.path / "ship", hits) < 0.2

    result = with_rule(run.path, max_fpr=0.02, positive="hit")
    assert accuracy(run.path / "ship", hits) > 0.9 < accuracy(run.path / "ship", long_rows)
    assert "promise does not cover such lengths" in result["ship"]["long_texts"]
    assert result["ship"]["long_texts"] in (run.path / "ship/README.md").read_text()
    short, long = Classifier(run.path / "ship").answers([new_rows[0][0], long_rows[0][0]])
    assert "note" not in short
    assert "promise does not cover" in long["note"]

    path = str(write_csv(tmp_path / "long.csv", long_rows))
    _, notes = predict_file(run.path / "ship", path, tmp_path / "out.csv", DataSettings(), verbatim=True)
    assert notes == [f"200 long texts, first at {path}, line 2: {long['note']}"]
    assert {row["note"] for row in read_csv(tmp_path / "out.csv")} == {long["note"]}
    assert accuracy(run.path / "ship", [(". ".join([*padding * 20, hits[0][0]]), "hit")]) == 1
    evaluated = evaluate(run.path / "ship", None, DataSettings(train=path), "macro_f1").document
    assert any(long["note"] in note for note in evaluated["notes"])
    export(run.path, tmp_path / "onnx")
    assert from_the_card(tmp_path / "onnx").answer(long_rows[0][0]) == pytest.approx(long, abs=1e-4)


@pytest.mark.parametrize(
    ("long_rows", "way", "finds_it"), [(15, "auto", True), (150, "auto", False), (150, "max", True)]
)
def test_long_rows_that_all_lack_the_label_do_not_blind_a_filter_in_silence(tmp_path, long_rows, way, finds_it):
    padding = [text for text, label in labelled_rows(6000, seed=2) if label != "1.0"]
    rows = [(text, "hit" if label == "1.0" else "ok") for text, label in labelled_rows(900)]
    rows += [(". ".join(padding[n * 30 :][:30]), "ok") for n in range(long_rows)]
    settings = {"rungs": ["classical-floor"], "long_texts": way, "max_fpr": 0.15, "positive": "hit"}
    result, run = ship(tmp_path, "run", rows, **settings)
    hits = [(". ".join([*padding[-20:], text]), label) for text, label in rows[:200] if label == "hit"]
    assert (accuracy(run.path / "ship", hits) > 0.9) == finds_it
    assert ("may miss it in a text between the two lengths" in result["verdict"]) != finds_it


def test_a_filters_rates_on_long_test_rows_are_those_of_the_model_that_is_shipped(tmp_path):
    def flagged(rows):
        return [(text, "hit" if label == "1.0" else "ok") for text, label in rows]

    padding = ". ".join(text for text, label in labelled_rows(60, seed=2) if label != "1.0")
    test_rows = flagged((f"{padding}. {text}", label) for text, label in labelled_rows(100, seed=1))
    data = {"test": str(write_csv(tmp_path / "test.csv", test_rows))}
    rule = {"max_fpr": 0.02, "positive": "hit"}
    result, run = ship(tmp_path, "run", flagged(labelled_rows(900)), rungs=["classical-floor"], data=data, **rule)
    recall = accuracy(run.path / "ship", [row for row in test_rows if row[1] == "hit"])
    assert result["ship"]["rule"]["metrics"]["recall"] == recall > 0.8


def test_a_cross_validated_filter_counts_the_long_rows_that_its_passages_get_wrong(tmp_path):
    rows = [(text, "hit" if label == "1.0" else "ok") for text, label in labelled_rows(900)]
    padding = [text for text, label in labelled_rows(2000, seed=2) if label != "1.0"]
    quoting = [(". ".join([*padding[n * 30 :][:30], "goal team match"]), "ok") for n in range(20)]
    settings = {"rungs": ["classical-floor"], "max_fpr": 0.15, "positive": "hit", "data": {"test_fraction": 0}}
    _, run = ship(tmp_path, "run", rows + quoting, **settings)
    scored = pd.read_parquet(run.path / "ship/predictions.parquet").query("row >= 900")
    assert accuracy(run.path / "ship", quoting) == 0
    assert scored["prediction"].tolist() == ["hit"] * 20


def test_passages_that_memory_cannot_hold_are_refused_or_left_out_before_the_run(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("rungway.models.fit_memory.host_memory_bytes", lambda: 2_500_000)
    rows = in_long_texts(labelled_rows(110), sentences=80)
    with pytest.raises(ConfigError, match=r"passages need about .* --long-texts mean"):
        draft(tmp_path, "asked", rows, model=str(tiny_model), long_texts="max", **PROBE)
    assert windowing_of(ship(tmp_path, "run", rows, model=str(tiny_model), **PROBE)[1])["combine"] != "max"


def test_the_plan_counts_long_texts_again_that_an_earlier_run_has_read(planted, tiny_model):
    work = draft(planted[1].project, "again", in_long_texts(labelled_rows(300)), model=str(tiny_model), **PROBE)
    assert training_of(work.run).known_share == 0


def test_the_plan_counts_the_windows(tmp_path, tiny_model):
    def size(way):
        work = draft(tmp_path, way, in_long_texts(labelled_rows(110)), model=str(tiny_model), long_texts=way, **PROBE)
        return training_of(work.run)

    first, mean = size("first"), size("mean")
    assert mean.size.tokens > 2.5 * first.size.tokens
    assert any("over the encoder's 64 tokens: 110." in note and "at most 512" in note for note in mean.notes)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["mean", "max"])
def test_every_rung_reads_windows_as_its_exports_and_its_stored_scores_do(tmp_path, tiny_model, monkeypatch, way):
    monkeypatch.setattr(selection, "choose", all_parts)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    test_rows = in_long_texts(labelled_rows(30, seed=1), sentences=12, seed=1)
    data = {"test": str(write_csv(tmp_path / "test.csv", test_rows))}
    settings = {"model": str(tiny_model), "long_texts": way, "recipe": {"epochs": 1}, "data": data}
    rows = in_long_texts(labelled_rows(110), sentences=12)
    _, run = ship(tmp_path, "run", rows, rungs=["classical-floor", "frozen-probe", "lora", "full-ft"], **settings)

    texts = [text for text, _ in test_rows]
    answered = [list(row.values()) for row in Classifier(run.path / "ship").probabilities(texts)]
    np.testing.assert_allclose(selection.Probabilities.load(run.path / "ship").test, answered, atol=1e-4)
    export(run.path, tmp_path / "onnx")
    np.testing.assert_allclose(probabilities_of(from_the_card(tmp_path / "onnx"), texts), answered, atol=1e-4)
    assert export(run.path, tmp_path / "transformers", "transformers")["agreement"] == 1
