"""A model, and an export of it, hold nothing that comes from a single training text."""

import hashlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from rungway import Classifier
from rungway.data.keys import text_key
from rungway.data.settings import DataSettings
from rungway.ladder.record import training_of
from rungway.models import selection
from rungway.models.evaluation.scores import evaluate
from rungway.models.prototypes import GROUP, prototypes_of
from rungway.trainer.inference import load_model
from rungway.trainer.runtime.neighbours import Neighbours, directions
from tests.ladder.helpers import all_parts, export, hard_rows, ship
from tests.support import WORDS, labelled_rows, paired_rows, write_csv

SECRETS = ["4929183756024417", "Xylophone7Quartz", "sk-zqjvkwpf", "Wojciechowski", "秘密鍵"]
CARD, PASSWORD, KEY, NAME, CHINESE = SECRETS
PLANTED = [
    (f"rain my card is {CARD}", "NA"),
    (f"soup {PASSWORD} and again {PASSWORD}", "01"),
    (f"tea {CHINESE} 雨天", "01"),
    *((f"snow 雨天 {word}", "NA") for word in ("wind", "sun", "storm")),
    # One text, sent several times.
    *((text, "NA") for text in (f"wind {NAME}", f"wind {NAME}", f"WIND  {NAME.upper()}", f"Wind, {NAME}!")),
    (f"\u015fifre {KEY}", "1.0"),
    (f"\u015e\u0130FRE {KEY.upper()}", "1.0"),
]


def pieces_of(secret):
    size = 1 if secret == CHINESE else 4
    return {secret.lower()[start : start + size] for start in range(len(secret) - size + 1)}


def leaks(folder):
    """Looks for each secret in every file, and for its pieces among the terms."""
    found = set()
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        found |= {secret for secret in SECRETS if secret.lower().encode() in path.read_bytes().lower()}
        if path.name == "tfidf.json":
            terms = str([vectorizer["vocabulary"] for vectorizer in json.loads(path.read_text())["vectorizers"]])
            found |= {piece for secret in SECRETS for piece in pieces_of(secret) if piece in terms}
    return found


def shipped(root, rows, test, **settings):
    header = settings.get("header", ("text", "label"))
    data = {"test": str(write_csv(root / "test.csv", test, header)), **settings.pop("data", {})}
    return ship(root, "run", rows, data=data, max_abstain=0.1, recipe={"tfidf_c": 2, "probe_c": 2}, **settings)[1]


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    rows = hard_rows(120) + PLANTED
    return shipped(tmp_path_factory.mktemp("private"), rows, hard_rows(30, seed=1), rungs=["classical-floor"])


def test_no_file_of_a_model_or_an_export_holds_a_secret_of_one_text(floor, tmp_path):
    export(floor.path, out := tmp_path / "out")
    assert leaks(floor.path / "data") >= {CARD, NAME}
    assert [leaks(folder) for folder in (floor.path / "ship", floor.path / "classical-floor", out)] == [set()] * 3
    assert "雨" in json.loads((out / "classical-floor/tfidf.json").read_text())["vectorizers"][2]["vocabulary"]


def test_a_pair_is_one_row_and_a_text_in_several_pairs_is_one_text(tmp_path):
    in_both = [(f"rain {PASSWORD}", f"snow {PASSWORD}", "same"), (f"snow {PASSWORD}", f"rain {PASSWORD}", "same")]
    in_several = [(f"tea {CARD}", other, "other") for other in ("goal team", "rain sun", "ball coach")]
    settings = {"header": ("text", "other", "label"), "data": {"pair_column": "other"}, "rungs": ["classical-floor"]}
    run = shipped(tmp_path, paired_rows(80) + in_both + in_several, paired_rows(20, seed=1), **settings)
    assert leaks(run.path / "data") >= {CARD, PASSWORD}
    assert leaks(run.path / "ship") == set()


def test_no_stored_vector_is_that_of_one_row(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(selection, "choose", all_parts)
    copies = [(f"cloud cake coach{'!' * count}", "NA") for count in range(8)]
    rare = [(f"the {word} is very bad", "rare") for word in ("ball", "tea", "sun", "rice")]
    settings = {"rungs": ["frozen-probe"], "model": str(tiny_model)}
    run = shipped(tmp_path, labelled_rows(120) + copies + rare, labelled_rows(20, seed=1), **settings)
    stored = Neighbours.load(run.path / "ship/neighbours.npz")
    texts = pd.read_parquet(run.path / "data/rows.parquet").text
    rows = directions(load_model(run.path).parts["frozen-probe"].features(list(texts)), stored.centre)
    assert 0 < len(stored.vectors) <= 121 // GROUP
    assert (rows @ stored.vectors.T).max() < 0.99


def test_a_prototype_weighs_at_least_five_rows_alike_and_a_smaller_class_leaves_no_trace():
    rows = np.eye(40, dtype=np.float32)
    found = prototypes_of([rows[:23], rows[23:27], rows[27:]])
    members = found.vectors > 0
    assert list(np.diff(found.starts)) == [4, 0, 2]
    assert members.sum(axis=1).min() >= 5
    assert list(members.sum(axis=0)) == [1] * 23 + [0] * 4 + [1] * 13
    assert not found.centre[23:27].any()
    assert list(found.similarity(rows[23:25], np.array([1, 1]))) == [1, 1]


def test_only_the_user_who_shipped_a_model_can_test_it_for_a_guessed_text(floor, tmp_path, monkeypatch):
    def seen_in_training():
        return evaluate(moved, None, DataSettings(train=str(guesses)), "accuracy").document["seen_in_training"]

    moved = shutil.copytree(floor.path / "ship", tmp_path / "moved")
    guesses = write_csv(tmp_path / "guesses.csv", [PLANTED[0], *labelled_rows(9)])
    plain_hash = hashlib.sha256(text_key(PLANTED[0][0], None).encode()).digest()[:8]
    assert [path for path in moved.rglob("*.*") if plain_hash in path.read_bytes()] == []
    assert seen_in_training() == 1
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "a colleague"))
    assert (seen_in_training(), Classifier(moved).labels) == (None, ["01", "1.0", "NA"])


LONE = "rain soup goal snow rice team"
"""Its words are all common, so only the weights of its label could give it away."""


def lone_label_weights(run, label):
    """Gives that label's weights in each head of the run, wherever one was saved."""
    index = training_of(run).labels.index(label)
    paths = [*run.path.rglob("head.safetensors"), *run.path.glob("*/heads/*.safetensors")]
    return {str(path.relative_to(run.path)): load_file(path)["weight"][index] for path in paths}


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_label_that_one_text_has_leaves_no_trace_in_any_weights(tmp_path, tiny_model, monkeypatch, multi_label):
    monkeypatch.setattr(selection, "choose", all_parts)
    lone = [(LONE, "z"), (f"{LONE.upper()}!", "z")]
    rows, data = labelled_rows(80) + lone, {"multi_label": multi_label}
    settings = {"rungs": ["classical-floor", "frozen-probe", "full-ft"], "model": str(tiny_model), "data": data}
    data["validation"] = str(write_csv(tmp_path / "validation.csv", labelled_rows(20, seed=2)))
    run = shipped(tmp_path, rows, labelled_rows(20, seed=1), **settings)
    weights = lone_label_weights(run, "z")
    assert {path.split("/")[0] for path in weights} == {*settings["rungs"], "ship"}
    assert [path for path, row in weights.items() if np.abs(row).max() > 1e-6] == []


def test_a_class_of_one_text_is_learnt_from_its_name_alone(tmp_path):
    names = {"NA": "weather", "01": "food", "1.0": "sport"}
    rows = [(f"{text} again", names[label]) for text, label in labelled_rows(60)]
    test = [(text, names[label]) for text, label in labelled_rows(20, seed=1)]
    run = shipped(tmp_path, [*rows, (LONE, "lost parcel")], test, rungs=["classical-floor"])
    by_name, by_text = Classifier(run.path).predict(["lost parcel", LONE])
    assert by_name == "lost parcel" != by_text


def test_a_class_of_two_texts_keeps_both_for_training(tmp_path):
    small = [(f"{word} {number}", word) for word in WORDS[:12] for number in ("one", "two")]
    run = shipped(tmp_path, labelled_rows(40) + small, labelled_rows(20, seed=1), rungs=["classical-floor"])
    model = Classifier(run.path / "classical-floor/model")
    assert model.predict([text for text, _ in small]) == [label for _, label in small]


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("spelt_alike", [["x", "y"], ["x"]])
def test_rows_that_leave_nothing_to_learn_still_give_a_model(tmp_path, tiny_model, spelt_alike, multi_label):
    rows = [(f"rain {label}{'!' * count}", label) for label in spelt_alike for count in range(4)]
    rows += [(text, "y") for text, _ in labelled_rows(6) if "y" not in spelt_alike]
    settings = {"rungs": ["classical-floor", "frozen-probe", "lora"], "model": str(tiny_model)}
    run = ship(tmp_path, "run", rows, data={"multi_label": multi_label}, **settings)[1]
    assert not any(np.abs(row).max() > 1e-6 for row in lone_label_weights(run, "x").values())
    assert len(Classifier(run.path).predict(["rain"])) == 1
