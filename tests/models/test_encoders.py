"""`model: auto` and `model: A,B`, with MiniLM as the good encoder and random weights as the bad one."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import constants
from transformers import BertTokenizer

from rungway import Classifier
from rungway.errors import ConfigError
from rungway.ladder.record import training_of
from rungway.models import trial
from rungway.models.encoders import LISTED, unsuited
from rungway.models.sentence_model import read_sentence_model
from rungway.models.serving import fits_here
from rungway.settings.loading import flag_layer, load_config
from rungway.trainer.runtime.model_spec import ModelRef
from tests.ladder.helpers import draft, ship
from tests.support import MINILM, REPOSITORY, TOPICS, WORDS, read_csv

EXAMPLE = [(row["text"], row["label"]) for row in read_csv(REPOSITORY / "rungway/example/messages.csv")]
SMALL, MULTILINGUAL, BASE, LONG = LISTED
ENGLISH = "I would like to know where my card is, since it has not come. "


@pytest.mark.parametrize(
    ("text", "rows", "cpu_passes", "suited"),
    [
        (ENGLISH, 100, 7, [SMALL, BASE, LONG]),
        (ENGLISH, 10_000, 10_000, [SMALL]),
        (ENGLISH, 10_000, 0, [SMALL, BASE, LONG]),
        (ENGLISH * 50, 100, 0, [SMALL, BASE, LONG]),
        (ENGLISH * 50, 100, 100_000, [SMALL]),
        ("Ich möchte wissen, wo meine Karte bleibt.", 100, 7, list(LISTED)),
        ("我的银行卡还没有寄到。", 100, 7, [MULTILINGUAL]),
        ("Где моя карта? " * 200, 100, 100_000, [MULTILINGUAL]),
        ("12 345 :-)", 100, 7, list(LISTED)),
    ],
)
def test_the_list_suits_the_language_the_length_and_the_hardware(text, rows, cpu_passes, suited):
    assert [encoder for encoder in LISTED if encoder not in unsuited([text] * rows, cpu_passes)] == suited


@pytest.mark.parametrize(("listed", "prompt"), [(LONG, "classification: "), (BASE, "")])
def test_an_encoder_gets_the_prefix_that_its_own_files_leave_out(tmp_path, monkeypatch, listed, prompt):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    cached = tmp_path / f"models--{listed.name.replace('/', '--')}" / "snapshots" / listed.revision
    cached.mkdir(parents=True)
    files = {
        "modules.json": [{"type": "sentence_transformers.models.Transformer", "path": ""}],
        "sentence_bert_config.json": {},
        "config_sentence_transformers.json": {"prompts": {}, "default_prompt_name": None},
    }
    for name, content in files.items():
        (cached / name).write_text(json.dumps(content))
    assert read_sentence_model(ModelRef(listed.name, listed.revision), None).pooling.prompt == prompt


def test_auto_is_the_default_and_several_models_may_be_named(tmp_path):
    def model(given):
        return load_config(tmp_path, None, flag_layer(tmp_path, model=given)).model

    for name in ("own", "a,b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").touch()
    assert [model(given) for given in (None, "x/y, own", "a,b", ["x/y", "a,b"], "x/y,x/y")] == [
        "auto", ["x/y", str(tmp_path / "own")], str(tmp_path / "a,b"), ["x/y", str(tmp_path / "a,b")], "x/y",
    ]  # fmt: skip
    with pytest.raises(ConfigError, match="either auto or the models to compare"):
        model("auto,x/y")


def test_the_better_encoder_climbs_and_a_repeated_trial_is_remembered(tmp_path, tiny_model):
    def tried():
        return training_of(draft(tmp_path, "run", EXAMPLE[:200], model=[str(tiny_model), MINILM]).run)

    training = tried()
    winner, loser = training.trial.encoders
    assert (training.model.name, winner.name, loser.name) == (MINILM, MINILM, str(tiny_model))
    assert training.trial.rows == 160
    assert loser.interval[0] < loser.gain == pytest.approx(loser.score - winner.score)
    assert loser.interval[1] < 0
    assert tried().trial == training.trial


def test_a_named_encoder_that_is_missing_is_an_error(tmp_path, tiny_model):
    with pytest.raises(ConfigError, match="is not a model"):
        draft(tmp_path, "run", EXAMPLE, model=[str(tiny_model), str(tmp_path / "nothing")])


def test_auto_passes_over_what_cannot_be_downloaded_or_does_not_finish_in_time(tmp_path, monkeypatch):
    gone = type(SMALL)(MINILM, "0" * 40, 1, 256)
    monkeypatch.setattr(trial, "LISTED", [gone, SMALL, SMALL])
    training = training_of(draft(tmp_path, "run", EXAMPLE, auto_minutes=1e-6).run)
    assert (training.model.revision, training.trial.rows) == (SMALL.revision, pytest.approx(100, abs=3))
    assert [tried.passed_over for tried in training.trial.encoders[:3]] == [
        None, "`auto_minutes` ran out", "it could not be downloaded or loaded",
    ]  # fmt: skip
    monkeypatch.setattr(trial, "LISTED", [gone])
    with pytest.raises(ConfigError, match="none of the encoders that `auto` tries could be downloaded"):
        draft(tmp_path, "run", EXAMPLE)


def test_two_encoders_that_each_know_half_of_the_words_are_both_shipped(tmp_path, tiny_model):
    folders, (first, second) = [], list(TOPICS.values())[:2]
    for name, unknown in (("left", first), ("right", second)):
        words = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            *(f"no{word}" if word in unknown else word for word in WORDS),
        ]
        folders.append(str(shutil.copytree(tiny_model, tmp_path / name)))
        BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folders[-1])
    rows = [
        (f"{a} {b} {filler}", f"{first.index(a) % 2}{second.index(b) % 2}")
        for a in first
        for b in second
        for filler in WORDS[-6:]
    ]
    result, run = ship(tmp_path, "run", rows, model=folders, rungs=["frozen-probe"])
    assert result["ship"]["name"] in ("frozen-probe + a probe of left", "frozen-probe + a probe of right")
    assert result["ship"]["metrics"]["accuracy"] > 0.9 > 0.7 > result["rungs"][0]["metrics"]["accuracy"]
    predictions = pd.read_parquet(run.path / "ship/predictions.parquet")
    found = Classifier(result["ship"]["model_dir"]).probabilities([rows[row][0] for row in predictions.row])
    np.testing.assert_allclose(pd.DataFrame(found), predictions.filter(like="prob_"), atol=1e-4)


def test_a_model_must_fit_in_the_memory_that_this_process_may_use(monkeypatch):
    monkeypatch.setenv("RUNGWAY_MEMORY_GB", "1")
    assert (fits_here(100_000_000), fits_here(200_000_000)) == (True, False)
