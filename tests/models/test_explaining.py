"""The words that `--explain` names are those that decide the text, for every kind of model."""

import re

import pytest

from rungway import Classifier
from rungway.data.settings import DataSettings
from rungway.predicting import predict_file
from rungway.trainer.runtime.explaining import without_word
from tests.ladder.helpers import KINDS, export, from_the_card, hard_rows, ship
from tests.ladder.pages import run_page
from tests.support import labelled_rows, read_csv, scored_rows, write_csv

FLOOR = {"rungs": ["classical-floor"], "recipe": {"tfidf_c": 2}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return ship(tmp_path_factory.mktemp("explained"), "run", hard_rows(300), **FLOOR)[1]


def words(model, text):
    return Classifier(model).answers([text], explain=True)[0]["words"]


@pytest.mark.parametrize(
    ("text", "word", "left"),
    [
        ("Rain, rain and rainbows!", "rain", ", and rainbows!"),
        ("今日は雨が降る", "は雨", "今日が降る"),
        (("tea or rain", "rain again"), "rain", ("tea or", "again")),
    ],
)
def test_a_word_is_taken_out_wherever_it_stands(text, word, left):
    assert without_word(text, word) == left


def test_it_names_the_words_that_speak_for_the_answer_as_they_are_spelt(run):
    assert set(words(run.path / "ship", "The SOUP, today: rice! was very cake again, no rain")) == {
        "SOUP",
        "rice",
        "cake",
    }


def test_it_finds_them_in_a_text_of_many_words(run):
    padding = " ".join(f"w{n}." if n % 9 == 8 else f"w{n}" for n in range(400))
    assert set(words(run.path / "ship", f"{padding} soup and rice. {padding}")) == {"soup", "rice"}


def test_it_names_words_where_a_long_text_leaves_no_doubt(tmp_path):
    rows = [(text, "hit" if label == "1.0" else "ok") for text, label in labelled_rows(900)]
    _, run = ship(tmp_path, "run", rows, max_fpr=0.05, positive="hit", **FLOOR)
    padding = " ".join(f"w{n} ." if n % 9 == 8 else f"w{n}" for n in range(400))
    named = words(run.path / "ship", f"{padding} goal team. {padding} match coach. {padding} goal ball.")
    assert len(named) == 3
    assert set(named) <= {"goal", "team", "match", "coach", "ball"}


def test_predict_and_an_export_name_the_same_words_and_none_for_a_row_without_text(run, tmp_path):
    texts = [text for text, _ in labelled_rows(20)]
    expected = [words(run.path / "ship", text) for text in texts]
    path = write_csv(tmp_path / "new.csv", enumerate([*texts, ""]), ["id", "text"])
    predict_file(run.path / "ship", str(path), tmp_path / "out.csv", DataSettings(), verbatim=True, explain=True)
    assert [row["words"].split() for row in read_csv(tmp_path / "out.csv")] == [*expected, []]
    export(run.path, tmp_path / "onnx")
    answers = from_the_card(tmp_path / "onnx").answers([*texts, ""], explain=True)
    assert [answer["words"] for answer in answers] == [*expected, None]


def test_it_explains_an_encoder_several_labels_and_scores(tmp_path, tiny_model):
    probe = ship(tmp_path, "probe", labelled_rows(400), model=str(tiny_model), rungs=["frozen-probe"])[1]
    assert words(probe.path / "frozen-probe/model", "the soup was rice")[0] in {"soup", "rice"}
    rows, _ = KINDS["several"]
    several = ship(tmp_path, "several", rows, data={"multi_label": True}, **FLOOR)[1]
    assert set(words(several.path / "ship", "the rain was very soup today")[:2]) == {"rain", "soup"}
    scores = ship(tmp_path, "scores", scored_rows(300), data={"scores": True}, **FLOOR)[1]
    assert set(words(scores.path / "ship", "the soup was rice and cake, no rain")) == {"soup", "rice", "cake"}


def test_the_report_marks_them_in_the_worst_mistakes(run):
    mistakes = [text for text in re.findall('<bdi class="text">(.*?)</bdi>', run_page(run).source) if "<mark>" in text]
    assert len(mistakes) >= 5
    for marked in mistakes:
        text = re.sub("</?mark>", "", marked)
        assert set(re.findall("<mark>(.*?)</mark>", marked)) == set(words(run.path / "ship", text))
