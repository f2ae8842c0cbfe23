"""`Ladder` outside a project, where it fits in this process, and the pickles of `Ladder` and `Classifier`."""

import json
import os
import pickle
import shutil
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks, estimator_html_repr

from rungway import Classifier, Ladder, RungwayError
from rungway.models import selection
from rungway.trainer.rungs.table import RUNGS
from tests.ladder.helpers import all_parts, hard_rows, ship
from tests.support import labelled_rows, paired_rows, tagged_rows

FLOOR = ["classical-floor"]
TEXTS, LABELS = map(list, zip(*labelled_rows(90), strict=True))
NEW_TEXTS, NEW_LABELS = map(list, zip(*labelled_rows(30, seed=1), strict=True))
STARTS_OR_CHANGES = ("subprocess.Popen", "os.fork", "os.posix_spawn", "socket.bind", "os.mkdir", "os.rename")
WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT

_watched = {}


def _audit(event, arguments):
    """A hook cannot be removed, so this one stays, and does nothing unless a test is watching."""
    if _watched and (event in STARTS_OR_CHANGES or (event == "open" and arguments[2] & WRITES)):
        is_pythons_own = "__pycache__" in str(arguments[0]) or str(arguments[0]) == os.devnull
        if threading.get_ident() == _watched["thread"] and not is_pythons_own:
            _watched["found"].append((event, arguments[0]))


sys.addaudithook(_audit)


def side_effects_of(action):
    _watched.update(thread=threading.get_ident(), found=(found := []))
    try:
        action()
    finally:
        _watched.clear()
    return found


@pytest.fixture(autouse=True)
def outside_a_project(tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def every_rung(tmp_path, tiny_model, monkeypatch):
    """Gives the parameters for a model that has all four rungs as its parts."""
    monkeypatch.setattr(selection, "choose", all_parts)
    shutil.copytree(tiny_model, tmp_path / "base")
    (tmp_path / "quick.yaml").write_text("recipe: {epochs: 1, tfidf_c: 10, probe_c: 10}")
    return {"rungs": list(RUNGS), "model": tmp_path / "base", "config": tmp_path / "quick.yaml"}


def test_every_rung_gives_the_scores_and_the_answers_of_a_run(every_rung, tmp_path):
    ladder = Ladder(**every_rung, max_abstain=0.1, test_fraction=0.2).fit(TEXTS, LABELS)
    settings = {"rungs": list(RUNGS), "model": str(every_rung["model"]), "max_abstain": 0.1}
    recipe = {"epochs": 1, "tfidf_c": 10, "probe_c": 10}
    result, run = ship(tmp_path, "run", labelled_rows(90), recipe=recipe, **settings)

    assert set(ladder.result_) >= set(result) - {"format_version"}
    for ours, theirs in zip(ladder.result_["rungs"], result["rungs"], strict=True):
        assert (ours["metrics"], ours["validation"]) == (theirs["metrics"], theirs["validation"])
    assert ladder.result_["ship"]["intervals"] == result["ship"]["intervals"]
    for model in (Classifier(run.path), Classifier(ladder.save(tmp_path / "saved"))):
        np.testing.assert_allclose(
            pd.DataFrame(model.probabilities(NEW_TEXTS)), ladder.predict_proba(NEW_TEXTS), atol=1e-5
        )
        assert [answer["abstained"] for answer in model.answers(NEW_TEXTS)] == list(ladder.abstains(NEW_TEXTS))
    assert len(json.loads((tmp_path / "saved/classifier.json").read_text())["parts"]) == len(RUNGS)


def test_a_fit_starts_nothing_and_writes_nothing_until_the_folder_is_asked_for(every_rung):
    import torch

    ladder = Ladder(**every_rung).fit(TEXTS, LABELS)  # libraries make their caches when they are first imported
    before = torch.get_rng_state()

    def use():
        with torch.no_grad():
            ladder.fit(TEXTS, LABELS).predict(NEW_TEXTS)
        estimator_html_repr(ladder)
        pickle.dumps(ladder)

    assert side_effects_of(use) == []
    assert torch.equal(torch.get_rng_state(), before)
    assert side_effects_of(lambda: ladder.model_dir_) != []
    assert Classifier(ladder.model_dir_).predict(NEW_TEXTS) == list(ladder.predict(NEW_TEXTS))
    shutil.rmtree(os.path.dirname(ladder.model_dir_))  # noqa: PTH120


def test_pickles_hold_their_weights_and_no_text(every_rung, tmp_path):
    secret = "rain 4929183756024417"
    ladder = Ladder(**every_rung).fit([*TEXTS, secret], [*LABELS, "NA"])
    classifier = Classifier(ladder.save(tmp_path / "saved"))
    expected = ladder.predict_proba(NEW_TEXTS)
    pickles = pickle.dumps(ladder), pickle.dumps(classifier)
    shutil.rmtree(tmp_path / "saved")
    moved = every_rung["model"].rename(tmp_path / "elsewhere")

    assert not any(text.encode() in stored for stored in pickles for text in (secret[5:], max(TEXTS, key=len)))
    ladder, classifier = map(pickle.loads, pickles)
    np.testing.assert_allclose(ladder.predict_proba(NEW_TEXTS), expected, atol=1e-6)
    np.testing.assert_allclose(pd.DataFrame(classifier.probabilities(NEW_TEXTS)), expected, atol=1e-5)
    moved.rename(every_rung["model"])
    assert Classifier(ladder.save(tmp_path / "again")).predict(NEW_TEXTS) == list(ladder.predict(NEW_TEXTS))


def test_a_pickle_of_an_earlier_release_finds_its_model_by_its_folder(tmp_path):
    fitted = Ladder(rungs=FLOOR).fit(TEXTS, LABELS)
    kept = ("rungs", "classes_", "multi_label_", "result_", "_names", "_columns")
    earlier = Ladder.__new__(Ladder)
    earlier.__setstate__({name: vars(fitted)[name] for name in kept} | {"model_dir_": str(fitted.save("model"))})
    again = pickle.dumps(earlier)
    shutil.rmtree("model")
    assert list(pickle.loads(again).predict(NEW_TEXTS)) == list(fitted.predict(NEW_TEXTS))
    assert clone(earlier).get_params() == fitted.get_params()


def test_saving_replaces_only_a_model(tmp_path):
    ladder = Ladder(rungs=FLOOR).fit(TEXTS, LABELS)
    assert ladder.save("model") == ladder.save("model")
    (tmp_path / "here/model/notes.txt").write_text("mine")
    for folder in ("model", ".", "model/notes.txt"):
        with pytest.raises(RungwayError, match=r"would be lost|is a file|current folder"):
            ladder.save(folder)
    assert (tmp_path / "here/model/notes.txt").read_text() == "mine"


def test_any_data_frame_is_read_by_its_column_names():
    first, second, labels = map(list, zip(*paired_rows(120), strict=True))
    ladder = Ladder(rungs=FLOOR, pair_column="b").fit(pa.table({"a": first, "b": second}), pa.array(labels))
    expected = ladder.predict_proba(list(zip(first, second, strict=True)))
    reversed_columns = {"b": second, "a": first}
    for frame in (pd.DataFrame(reversed_columns), pa.table(reversed_columns), reversed_columns):
        np.testing.assert_array_equal(ladder.predict_proba(frame), expected)
    with pytest.raises(RungwayError, match="'a'"):
        ladder.predict(pa.table({"x": first, "y": second}))


def test_the_metric_and_a_rule_about_a_class_that_is_a_number():
    texts, labels = zip(*hard_rows(600), strict=True)
    fresh_texts, fresh_labels = zip(*hard_rows(1500, seed=1), strict=True)
    is_rain, fresh_is_rain = np.equal(labels, "NA").astype(int), np.equal(fresh_labels, "NA")
    plain = Ladder(rungs=FLOOR, metric="auroc").fit(texts, is_rain)
    strict = clone(plain).set_params(max_fpr=0.02, positive=1).fit(texts, is_rain)
    assert strict.result_["metric"] == "auroc"
    assert strict.result_["ship"]["metrics"]["auroc"] > 0.7
    assert (
        strict.predict(fresh_texts)[~fresh_is_rain].mean() <= 0.02 < plain.predict(fresh_texts)[~fresh_is_rain].mean()
    )
    with pytest.raises(RungwayError, match="add `positive`"):
        Ladder(rungs=FLOOR, max_fpr=0.02).fit(texts, is_rain)


def test_several_labels():
    texts, tags = zip(*tagged_rows(120), strict=True)
    flags = pd.Series(map("|".join, tags)).str.get_dummies().assign(never=0)
    ladder = Ladder(rungs=FLOOR).fit(texts, flags)
    assert ladder.score(texts, flags) > 0.85
    assert ladder.predict_proba(texts[:5]).shape == flags[:5].shape


def test_a_row_without_text_gets_no_class():
    ladder = Ladder(rungs=FLOOR).fit(TEXTS, LABELS)
    with pytest.raises(ValueError, match="Row 2 of X has no text"):
        ladder.predict(["rain", " "])
    assert Classifier(ladder.save("model")).predict(["rain", " ", None]) == ["NA", None, None]


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimators_unfitted",
    ],
)
def test_the_checks_of_scikit_learn_that_need_no_numbers_to_fit_on(check):
    assert getattr(estimator_checks, check)("Ladder", Ladder(rungs=FLOOR)) is None


def test_what_the_other_checks_of_scikit_learn_ask_holds_for_texts():
    ladder = Ladder(rungs=FLOOR)
    with pytest.raises(NotFittedError):
        ladder.save("model")
    parameters = ladder.get_params()
    assert ladder.fit(np.array(TEXTS), np.array(LABELS)) is ladder
    assert ladder.get_params() == parameters
    assert all(name.endswith("_") or name.startswith("_") for name in vars(ladder).keys() - parameters.keys())

    state = dict(vars(ladder))
    probabilities = ladder.predict_proba(NEW_TEXTS)
    assert vars(ladder).keys() == state.keys()
    assert all(vars(ladder)[name] is value for name, value in state.items())
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(ladder.predict_proba(NEW_TEXTS[::-1])[::-1], probabilities)
    np.testing.assert_array_equal(ladder.predict_proba(NEW_TEXTS[:3]), probabilities[:3])
    np.testing.assert_array_equal(ladder.fit(TEXTS, pd.Series(LABELS)).predict_proba(NEW_TEXTS), probabilities)
    assert ladder.predict([]).shape == (0,)
    for y, complaint in (
        (None, "requires y"),
        (np.linspace(0, 1, len(TEXTS)), "continuous"),
        (LABELS[1:], "numbers of"),
    ):
        with pytest.raises(ValueError, match=complaint):
            ladder.fit(TEXTS, y)


def test_it_works_inside_scikit_learns_own_estimators():
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), Ladder(rungs=FLOOR))
    search = GridSearchCV(pipeline, {"ladder__metric": ["accuracy", "macro_f1"]}, cv=2, error_score="raise")
    calibrated = CalibratedClassifierCV(Ladder(rungs=FLOOR), cv=2)
    for estimator in (search, calibrated):
        assert estimator.fit(np.array(TEXTS), LABELS).score(np.array(NEW_TEXTS), NEW_LABELS) > 0.85


def test_a_stray_space_in_a_label_neither_makes_a_class_nor_renames_the_others():
    untidy = [f"{label} " if index % 9 == 0 else label for index, label in enumerate(LABELS)]
    ladder, tidy = Ladder(rungs=FLOOR).fit(TEXTS, untidy), Ladder(rungs=FLOOR).fit(TEXTS, LABELS)
    assert Classifier(ladder.save("model")).labels == sorted(set(LABELS))
    assert list(ladder.predict(NEW_TEXTS)) == list(tidy.predict(NEW_TEXTS))
    assert list(ladder.classes_) == sorted(set(untidy))
    probabilities = pd.DataFrame(ladder.predict_proba(NEW_TEXTS), columns=ladder.classes_)
    np.testing.assert_allclose(probabilities[tidy.classes_], tidy.predict_proba(NEW_TEXTS))


def test_an_empty_label_is_a_class_beside_the_others():
    labels = ["" if label == "NA" else label for label in LABELS]
    ladder = Ladder(rungs=FLOOR).fit(TEXTS, labels)
    assert list(ladder.predict(["rain storm"])) == [""]
    assert set(Classifier(ladder.save("model")).labels) == set(LABELS) - {"NA"} | {"(empty)"}


@pytest.mark.parametrize(("dtype", "names"), [("Int64", ["0", "1"]), ("boolean", ["False", "True"])])
def test_nullable_labels_keep_their_type(dtype, names):
    ladder = Ladder(rungs=FLOOR).fit(TEXTS, pd.Series(np.equal(LABELS, "NA")).astype(dtype))
    assert [str(label) for label in ladder.classes_] == Classifier(ladder.save("model")).labels == names


def test_a_hugging_face_dataset_reads_alike_in_the_estimator_and_in_its_saved_model():
    import datasets

    channels = ["rain", "goal"] * 45
    rows = datasets.Dataset.from_dict({"text": TEXTS, "channel": channels, "label": LABELS})
    rows = rows.cast_column("channel", datasets.ClassLabel(names=["rain", "goal"]))
    X = rows.select_columns(["text", "channel"])
    ladder = Ladder(rungs=FLOOR).fit(X, rows["label"])
    plain = Ladder(rungs=FLOOR).fit(pd.DataFrame({"text": TEXTS, "channel": channels}), LABELS)
    expected = plain.predict_proba(list(zip(TEXTS, channels, strict=True)))
    np.testing.assert_allclose(ladder.predict_proba(X), expected)
    np.testing.assert_allclose(pd.DataFrame(Classifier(ladder.save("model")).probabilities(X)), expected, atol=1e-5)


def test_another_column_is_never_taken_for_the_one_that_was_trained_on():
    ladder = Ladder(rungs=FLOOR).fit(pd.DataFrame({"body": TEXTS}), LABELS)
    for model in (ladder, Classifier(ladder.save("model"))):
        with pytest.raises(RungwayError, match="no column 'body'") as refusal:
            model.predict(pd.DataFrame({"id": range(30), "subject": NEW_TEXTS}))
        assert "--" not in str(refusal.value)
        assert list(model.predict(pd.DataFrame({"note": NEW_TEXTS}))) == list(model.predict(NEW_TEXTS))


@pytest.mark.parametrize(
    "texts",
    [pd.Series(["rain", None], dtype="string"), ["rain", pd.NA], pa.array(["rain", None]), ["rain", np.float32("nan")]],
)
def test_each_librarys_missing_value_is_a_row_without_text(texts):
    assert Classifier(Ladder(rungs=FLOOR).fit(TEXTS, LABELS).save("model")).predict(texts) == ["NA", None]


def test_the_current_folder_is_not_replaced(tmp_path):
    with pytest.raises(RungwayError, match="current folder"):
        Ladder(rungs=FLOOR).fit(TEXTS, LABELS).save(".")
    assert os.path.samefile(".", tmp_path / "here")  # noqa: PTH121


def test_a_folder_below_a_file_is_refused(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(RungwayError, match="notes is a file"):
        Ladder(rungs=FLOOR).fit(TEXTS, LABELS).save(tmp_path / "notes/deeper/model")


def test_a_model_is_saved_even_if_the_state_folder_cannot_be_written(tmp_path, caplog):
    (tmp_path / "state").write_text("a file where the folder should be")
    ladder = Ladder(rungs=FLOOR).fit(TEXTS, LABELS)
    assert Classifier(ladder.save("model")).predict(NEW_TEXTS) == list(ladder.predict(NEW_TEXTS))
    assert "cannot leave out" in caplog.text


def test_a_message_names_only_parameters_that_exist_and_the_settings_that_it_names_work(tmp_path):
    texts = [*TEXTS[:-1], ""]
    with pytest.raises(RungwayError, match=r"`data\.skip_empty` in a `config` file"):
        Ladder(rungs=FLOOR).fit(texts, LABELS)
    (tmp_path / "skip.yaml").write_text("data: {skip_empty: true}")
    assert Ladder(rungs=FLOOR, config=tmp_path / "skip.yaml").fit(texts, LABELS).score(NEW_TEXTS, NEW_LABELS) > 0.85


def test_vectors_are_refused_since_they_would_be_read_as_words():
    vectors = TfidfVectorizer().fit_transform(TEXTS)
    for X in (vectors, vectors.toarray()):
        with pytest.raises((TypeError, ValueError), match="takes texts"):
            Ladder(rungs=FLOOR).fit(X, LABELS)


def test_a_column_that_gives_y_away_is_refused_unless_it_is_asked_for():
    frame = pd.DataFrame({"text": TEXTS, "team": LABELS})
    codes, flags = pd.factorize(frame.team)[0], pd.get_dummies(frame.team)
    for X, y in ((frame, LABELS), (frame, codes), (frame[["text"]].assign(team=flags["NA"]), flags)):
        with pytest.raises(ValueError, match="'team' of X"):
            Ladder(rungs=FLOOR).fit(X, y)
    assert Ladder(rungs=FLOOR, text_column=["text", "team"]).fit(frame, codes).score(frame, codes) == 1


def test_the_only_column_of_an_array_has_the_number_zero():
    ladder = Ladder(rungs=FLOOR, text_column=0).fit(np.array(TEXTS).reshape(-1, 1), LABELS)
    assert ladder.score(NEW_TEXTS, NEW_LABELS) > 0.85


def test_lists_of_labels_are_refused_with_the_way_to_convert_them():
    texts, tags = zip(*tagged_rows(120), strict=True)
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        Ladder(rungs=FLOOR).fit(texts, tags)
