"""`drift` is quiet on texts like the training rows, names what has changed, and keeps no row."""

import json
import random

import pytest

from rungway import Classifier, RungwayError
from rungway.data.settings import DataSettings
from rungway.models.drift.profile import PROFILE_FILE
from rungway.reports.drift import report_drift
from tests.ladder.helpers import export, ship
from tests.ladder.pages import Page
from tests.support import labelled_rows, scored_rows, tagged_rows, write_csv
from tests.truth.worlds import Repeats, Tickets

WORLD = Tickets(random.Random(0), 0.9, [1] * 5)
KNOWN, UNSEEN = WORLD.labels[:4], WORLD.labels[4]
FLOOR = {"rungs": ["classical-floor"], "recipe": {"tfidf_c": 2}}


def texts_of(count, labels=KNOWN, **options):
    return [WORLD.text(WORLD.rng.choice(labels), **options) for _ in range(count)]


@pytest.fixture(autouse=True)
def _same_texts_in_any_order():
    WORLD.rng.seed(1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    WORLD.rng.seed(0)
    rows = [(WORLD.text(label), label) for label in KNOWN * 650]
    return ship(tmp_path_factory.mktemp("drift"), "run", rows, **FLOOR)[1].path / "ship"


def changed(model, texts):
    return {signal["name"] for signal in Classifier(model).drift(texts)["signals"] if signal["changed"]}


def test_texts_of_the_same_kind_raise_few_alarms(model):
    classifier = Classifier(model)
    assert sum(classifier.drift(texts_of(500))["changed"] for _ in range(20)) <= 1


def test_neither_sheer_number_nor_a_few_strange_texts_raise_it(model):
    found = Classifier(model).drift(texts_of(30_000) + texts_of(300, common=WORLD.words(500)))
    assert (found["changed"], found["rows"], found["sampled_rows"]) == (False, 30_300, 5000)


def test_a_change_at_the_end_of_a_large_file_is_seen(model):
    assert "words" in changed(model, texts_of(8000) + texts_of(2000, common=WORLD.words(500)))


def test_each_kind_of_change_raises_its_own_signal(model):
    assert changed(model, texts_of(400) + texts_of(100, KNOWN[:1])) == {"answers"}
    assert "confidence" in changed(model, texts_of(400) + texts_of(100, [UNSEEN]))
    assert "words" in changed(model, texts_of(400) + texts_of(100, common=WORLD.words(500)))
    assert changed(model, texts_of(400) + [f"{text} {text}" for text in texts_of(100)]) == {"length"}


def test_stock_phrases_that_keep_coming_raise_no_alarm(tmp_path):
    world = Repeats(Tickets(random.Random(0), 0.9))
    _, run = ship(tmp_path, "run", [(row.text, row.label) for row in world.rows(1000)], **FLOOR)
    classifier = Classifier(run.path / "ship")
    assert sum(classifier.drift([row.text for row in world.rows(500)])["changed"] for _ in range(20)) <= 1


def test_a_flood_of_one_text_is_a_change_and_blank_rows_are_counted(model):
    assert "repeats" in changed(model, texts_of(260) + ["Error 502: upstream timed out"] * 400)
    found = Classifier(model).drift(texts_of(200) + ["", None] * 150)
    assert (found["rows"], found["rows_without_text"]) == (200, 300)
    assert found["verdict"].endswith("left out: 300.")


def test_too_few_texts_to_tell_are_called_that(model):
    assert "so few different rows would not show it" in Classifier(model).drift(texts_of(12))["verdict"]


def test_an_encoder_measures_the_distance_and_so_does_its_export(tmp_path, tiny_model):
    _, run = ship(tmp_path, "run", labelled_rows(600), model=str(tiny_model), rungs=["frozen-probe"])
    alike = [text for text, _ in labelled_rows(400, seed=1)]
    other = alike[:300] + [" ".join(WORLD.words(8)) for _ in range(100)]
    assert "distance" in changed(run.path / "ship", other) - changed(run.path / "ship", alike)

    export(run.path, tmp_path / "onnx")
    data = DataSettings(train=str(write_csv(tmp_path / "new.csv", zip(other), ["text"])))
    found = report_drift(tmp_path / "onnx", data, tmp_path, tmp_path / "drift.html").document
    shares = [signal["share"] for signal in Classifier(run.path / "ship").drift(other)["signals"]]
    assert [signal["share"] for signal in found["signals"]] == pytest.approx(shares, abs=0.01)


@pytest.mark.parametrize(
    ("rows_of", "data", "is_kept"),
    [
        (scored_rows, {"scores": True}, lambda score: score > 3),
        (tagged_rows, {"multi_label": True}, lambda labels: "1.0" in labels),
    ],
)
def test_the_mix_of_scores_and_of_several_labels_is_watched(tmp_path, rows_of, data, is_kept):
    rows = [(text, ";".join(label) if isinstance(label, tuple) else label) for text, label in rows_of(600)]
    model = ship(tmp_path, "run", rows, data=data, **FLOOR)[1].path / "ship"
    new_rows = rows_of(500, seed=1)
    assert not changed(model, [text for text, _ in new_rows])
    assert "answers" in changed(model, [text for text, label in new_rows if is_kept(label)])


def test_the_page_shows_the_strangest_texts_as_text_and_the_document_only_their_places(model, tmp_path):
    odd = [f"<b>{' '.join(WORLD.words(7))}</b> refund" for _ in range(100)]
    data = DataSettings(train=str(write_csv(tmp_path / "new.csv", zip(texts_of(400) + odd), ["text"])))
    report = report_drift(model, data, tmp_path, tmp_path / "drift.html")
    page = Page(report.page)
    assert sum(text in page["strangest"] for text in odd) == 20
    assert (page.tags["b"], "refund" in page.source) == (0, True)
    assert "refund" not in json.dumps(report.document, default=str)
    assert report.document["command"].startswith("rungway label ")


def test_the_profile_holds_only_words_that_many_unrelated_texts_have(tmp_path):
    rows = labelled_rows(200)
    rows[:4] = [(f"{text} Wojciechowski", label) for text, label in rows[:4]]
    rows[4:12] = [(f"{text} umbrella", label) for text, label in rows[4:12]]
    rows += [("rain and wind, says Xylophone", "NA")] * 12
    stored = (ship(tmp_path, "run", rows, **FLOOR)[1].path / "ship" / PROFILE_FILE).read_text()
    assert [word in stored for word in ("umbrella", "wojciechowski", "xylophone")] == [True, False, False]


def test_a_model_without_a_whole_profile_still_answers_and_says_what_to_do(tmp_path):
    model = ship(tmp_path, "run", labelled_rows(110), **FLOOR)[1].path / "ship"
    (model / PROFILE_FILE).write_text("{")
    with pytest.raises(RungwayError, match="is damaged"):
        Classifier(model).drift(["rain"])
    (model / PROFILE_FILE).unlink()
    assert Classifier(model).predict(["rain snow"]) == ["NA"]
    with pytest.raises(RungwayError, match="rungway resume"):
        Classifier(model).drift(["rain"])


def test_a_text_that_is_in_many_pairs_counts_as_one(tmp_path):
    rows = [(*texts_of(2), label) for label in ("a", "b") * 60]
    rows[:12] = [("is Wojciechowski ill", " ".join(texts_of(6)), label) for _, _, label in rows[:12]]
    _, run = ship(tmp_path, "run", rows, header=("text", "other", "label"), data={"pair_column": "other"}, **FLOOR)
    assert "wojciechowski" not in (run.path / "ship" / PROFILE_FILE).read_text()
