"""A text is the same in either Unicode form, and with or without the apostrophe that guards a spreadsheet."""

import hashlib
import json
import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from rungway import Classifier, Ladder
from rungway.data.dataset import load_dataset
from rungway.data.files import write_table, writer_for
from rungway.data.keys import text_key
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.data.summary import summarise
from rungway.data.table import Several, Table
from rungway.ladder import training_data
from rungway.models.evaluation.scores import evaluate
from rungway.models.rows import fingerprints
from rungway.predicting import predict_file
from rungway.trainer.model_files import checksums_of
from tests.data.helpers import load, pairs, pairs_in
from tests.ladder.helpers import export, from_the_card, ship
from tests.support import read_csv, write_csv

WORDS = {"결제": ["환불", "청구서", "요금", "영수증"], "sécurité": ["accès", "refusé", "clé", "vérifié"]}
ROWS = [
    (f"{first} {second} {third}", label)
    for label, words in WORDS.items()
    for first in words
    for second in words
    for third in words[:2]
]
TEXTS = ["환불 요금", "clé refusé"]


def nfd(text):
    return unicodedata.normalize("NFD", text)


DECOMPOSED_ROWS = [(nfd(text), nfd(label)) for text, label in ROWS]
DECOMPOSED_TEXTS = list(map(nfd, TEXTS))


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    return ship(tmp_path_factory.mktemp("floor"), "run", DECOMPOSED_ROWS, rungs=["classical-floor"])[1].path / "ship"


def test_a_model_its_script_and_its_export_answer_both_forms_alike(floor, tmp_path):
    export(floor, tmp_path / "out")
    for model in (Classifier(floor), from_the_card(floor), from_the_card(tmp_path / "out")):
        answers = model.answers(TEXTS)
        assert [answer["prediction"] for answer in answers] == list(WORDS)
        assert model.answers(DECOMPOSED_TEXTS) == answers


def test_predict_writes_the_texts_as_they_were_typed(floor, tmp_path):
    path = write_csv(tmp_path / "new.csv", [[text] for text in TEXTS + DECOMPOSED_TEXTS], ["text"])
    predict_file(floor, str(path), tmp_path / "out.csv", DataSettings(), verbatim=False)
    written = read_csv(tmp_path / "out.csv")
    assert [row.pop("text") for row in written] == TEXTS + DECOMPOSED_TEXTS
    assert written[:2] == written[2:]


@pytest.mark.parametrize("pair_column", [None, "second"])
def test_an_encoder_whose_tokenizer_does_not_normalise_reads_both_forms_alike(tiny_model, tmp_path, pair_column):
    encoder = shutil.copytree(tiny_model, tmp_path / "encoder", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    vocabulary = ["[PAD]", "[UNK]", *(word for words in WORDS.values() for word in words)]
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(vocabulary)}, unk_token="[UNK]"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]").save_pretrained(encoder)

    def table(texts):
        return pd.DataFrame({"text": texts, "second": texts})

    texts, labels = zip(*DECOMPOSED_ROWS, strict=True)
    ladder = Ladder(rungs=["frozen-probe"], model=encoder, text_column="text", pair_column=pair_column)
    ladder.fit(table(texts), labels)
    assert list(ladder.predict(table(TEXTS))) == list(map(nfd, WORDS))
    np.testing.assert_array_equal(ladder.predict_proba(table(TEXTS)), ladder.predict_proba(table(DECOMPOSED_TEXTS)))


def test_a_model_that_names_no_form_takes_texts_and_labels_as_they_were_typed(tmp_path, monkeypatch):
    monkeypatch.setattr(training_data, "load_dataset", lambda settings: load_dataset(settings, normal_form=None))
    model = ship(tmp_path, "run", DECOMPOSED_ROWS, rungs=["classical-floor"])[1].path / "classical-floor/model"
    about = json.loads((model / "classifier.json").read_text())
    del about["inputs"]["normal_form"], about["checksums"]
    (model / "classifier.json").write_text(json.dumps(about | {"checksums": checksums_of(model, about)}))

    assert Classifier(model).predict(DECOMPOSED_TEXTS) == list(map(nfd, WORDS))
    first, second = Classifier(model).probabilities([TEXTS[0], "없는 말"])
    assert first == second
    path = write_csv(tmp_path / "new.csv", zip(DECOMPOSED_TEXTS, map(nfd, WORDS), strict=True))
    assert evaluate(model, None, DataSettings(train=str(path)), "accuracy").document["worst_classes"] == []


def test_a_file_gives_the_hash_of_an_earlier_run_when_it_is_read_as_that_run_did(tmp_path):
    settings = DataSettings(train=str(write_csv(tmp_path / "a.csv", DECOMPOSED_ROWS)))
    as_typed = "".join(json.dumps([text, label, None, False]) for text, label in DECOMPOSED_ROWS)
    assert load_dataset(settings, normal_form=None).sha256() == hashlib.sha256(as_typed.encode()).hexdigest()
    composed = DataSettings(train=str(write_csv(tmp_path / "b.csv", ROWS)))
    assert load_dataset(settings).sha256() == load_dataset(composed, normal_form=None).sha256()


@pytest.mark.parametrize("multi_label", [False, True])
def test_labels_in_two_forms_are_one_label(tmp_path, multi_label):
    dataset = load(tmp_path, "a.csv", f"text,label\none,clé\ntwo,{nfd('clé')}\nthree,b\n", multi_label=multi_label)
    assert (dataset.label_counts, dataset.notes) == ({"clé": 2, "b": 1}, [])


def test_guarded_texts_are_found_among_the_training_rows_and_guarded_labels_read_back(tmp_path):
    rows = [["=1+1", "@sam clé", "+positive"], ["Hi", " -5% off", "@billing"], ["- a list", "plain", "-1"]]
    columns = ["subject", "body", "label"]
    written = tmp_path / "written.csv"
    write_table(writer_for(written), columns, [Table("rows", columns, rows, [1, 2, 3])], written)
    assert "'@sam" in written.read_text()

    train = write_csv(tmp_path / "train.csv", [list(map(nfd, row)) for row in rows], columns)
    settings = DataSettings(train=str(train), test=str(written), text_column=["subject", "body"])
    dataset = load_dataset(settings)
    assert [row.label for row in dataset.test] == ["+positive", "@billing", "-1"]
    assert list(fingerprints(dataset.test)) == list(fingerprints(dataset.train))
    assert summarise(dataset, settings, 0, None)["leakage"]["test_rows"] == 3


def test_a_guarded_cell_of_several_labels_reads_back(tmp_path):
    path, columns = tmp_path / "a.csv", ["text", "label"]
    rows = [["one", Several(["-", "@b"], ";")], ["two", Several(["@b"], ";")]]
    write_table(writer_for(path), columns, [Table("rows", columns, rows, [1, 2])], path)
    assert pairs_in(path, multi_label=True) == [("one", ("-", "@b")), ("two", ("@b",))]


def test_other_apostrophes_stay_in_a_label(tmp_path):
    dataset = load(tmp_path, "a.csv", "text,label\none,'-1\ntwo,'90s\nthree,'+1'\n")
    assert pairs(dataset) == [("one", "-1"), ("two", "'90s"), ("three", "'+1'")]


@pytest.mark.parametrize("text", ["Straße  İ ǰ 한글", "'Tis the '+' key", "@sam hi", "-1"])
def test_an_ordinary_text_keeps_the_fingerprint_that_models_have_stored(text):
    stored = hashlib.sha256(" ".join(text.casefold().split()).encode()).digest()[:8]
    assert fingerprints([Row(text, "a", None, "")]).tobytes() == stored
    assert text_key(nfd(text), "b") == text_key("b", text)


def test_a_ladder_takes_half_an_emoji():
    texts, labels = zip(*ROWS, strict=True)
    ladder = Ladder(rungs=["classical-floor"]).fit([f"{text} \ud83d" for text in texts], labels)
    cut = ["환불 \ud83d"]
    for X in (cut, {"text": cut}, pd.Series(cut, dtype=object), pd.DataFrame({"text": cut}, dtype=object)):
        assert list(ladder.predict(X)) == ["결제"]
