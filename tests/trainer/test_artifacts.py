import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn import metrics

from rungway.trainer.corpus import Corpus
from rungway.trainer.inference import SavedModel
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.task import SingleLabel
from tests.ladder.helpers import code_in_card
from tests.support import labelled_rows
from tests.trainer.helpers import TrainingJob

PROBABILITIES = ["prob_01", "prob_1.0", "prob_NA"]


def headline(job):
    predictions = pd.read_parquet(job.cell / job.record()["predictions"])
    return predictions.assign(text=pd.read_parquet(job.inputs / "rows.parquet").text[predictions.row].to_numpy())


@pytest.fixture(scope="module")
def jobs(tmp_path_factory, tiny_model):
    return {
        rung: TrainingJob(tmp_path_factory.mktemp(rung), rung, tiny_model, learning_rate=1e-2).train() for rung in RUNGS
    }


@pytest.mark.parametrize("rung", RUNGS)
def test_a_cell_leaves_predictions_metrics_a_log_and_a_record(jobs, rung):
    job = jobs[rung]
    epochs = 2 if rung in ("lora", "full-ft") else 1
    assert job.record()["predictions"] == f"predictions-epoch-{epochs}.parquet"
    assert len(list(job.cell.glob("predictions-epoch-*.parquet"))) == epochs
    test = headline(job).query("split == 'test'")
    scores = json.loads((job.cell / "metrics.json").read_text())["test"]
    assert scores["accuracy"] == metrics.accuracy_score(test.label, test.prediction) > 0.6
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(test.label, test.prediction, average="macro"))
    assert scores["auroc"] == pytest.approx(metrics.roc_auc_score(test.label, test[PROBABILITIES], multi_class="ovr"))
    assert {"data_sha256", "model", "seed", "versions", "git_commit", "host", "device"} <= set(job.record())
    assert (job.cell / "log.jsonl").read_text()
    suffixes = {path.suffix for path in job.outputs.rglob("*") if path.is_file()}
    assert suffixes <= {".json", ".jsonl", ".parquet", ".safetensors", ".md", ".py"}


@pytest.mark.parametrize("rung", RUNGS)
def test_a_saved_model_repeats_its_predictions(jobs, rung):
    saved = headline(jobs[rung])
    probabilities = SavedModel.open(jobs[rung].outputs).load().read(list(saved.text)).probabilities
    np.testing.assert_allclose(probabilities, saved[PROBABILITIES], atol=1e-4)


ANSWER_BY_EACH_CARD = """
import json, sys
sys.modules.update(dict.fromkeys(["rungway", "trainer"]))
for folder, code, texts in json.load(sys.stdin):
    sys.path.insert(0, folder)
    sys.modules.pop("predict", None)
    exec(code)
    answers = model.answers(texts, probabilities=True)
    print("probabilities", json.dumps([list(answer["probabilities"].values()) for answer in answers]))
"""


def test_the_model_cards_load_their_models_in_a_new_process_without_rungway(jobs):
    cards = [
        (str(job.outputs / "model"), code_in_card(job.outputs / "model"), list(headline(job).text))
        for job in jobs.values()
    ]
    command = [sys.executable, "-I", "-B", "-c", ANSWER_BY_EACH_CARD]
    printed = subprocess.check_output(command, input=json.dumps(cards), text=True)
    for job, found in zip(jobs.values(), re.findall("^probabilities (.*)", printed, re.MULTILINE), strict=True):
        np.testing.assert_allclose(json.loads(found), headline(job)[PROBABILITIES], atol=1e-4)


def test_a_card_asks_only_for_the_packages_that_its_model_needs(jobs):
    cards = {rung: (job.outputs / "model/README.md").read_text() for rung, job in jobs.items()}
    assert {rung: re.search("pip install (.*)", card)[1] for rung, card in cards.items()} == {
        "classical-floor": "numpy safetensors",
        "frozen-probe": "numpy safetensors torch transformers",
        "lora": "numpy peft safetensors torch transformers",
        "full-ft": "numpy safetensors torch transformers",
    }


def test_lora_adapts_every_projection_and_saves_all_that_it_trained(jobs):
    model, record = jobs["lora"].outputs / "model", jobs["lora"].record()
    tensors = load_file(model / "adapter" / "adapter_model.safetensors") | load_file(model / "head.safetensors")
    assert record["adapted_modules"] == 12
    assert sum(tensor.size for tensor in tensors.values()) == record["trainable_parameters"]
    assert all(tensor.any() for tensor in tensors.values())


def test_fine_tuning_starts_from_the_probe(jobs, tmp_path, tiny_model):
    barely_trained = TrainingJob(tmp_path, "lora", tiny_model, learning_rate=1e-12).train()
    probe = headline(jobs["frozen-probe"])
    np.testing.assert_allclose(headline(barely_trained)[PROBABILITIES], probe[PROBABILITIES], atol=1e-4)


@pytest.mark.parametrize("rung", ["classical-floor", "lora"])
def test_a_held_out_group_with_one_class_that_training_never_saw(tmp_path, tiny_model, rung):
    rows = [(text, label, "z" if label == "1.0" else "xy"[n % 2]) for n, (text, label) in enumerate(labelled_rows(90))]
    job = TrainingJob(tmp_path, rung, tiny_model, rows, ("text", "label", "site"), {"group_column": "site"}).train()
    scores = json.loads((job.outputs / "cells" / "seed-42-fold-3" / "metrics.json").read_text())
    assert (scores["test"]["accuracy"], scores["test"]["auroc"], scores["test"]["auprc"]) == (0, None, None)
    assert scores["validation"] is None


def test_a_cell_does_not_depend_on_the_cells_before_it(tmp_path, tiny_model):
    alone = TrainingJob(tmp_path / "a", "full-ft", tiny_model, learning_rate=1e-2).train()
    second = TrainingJob(tmp_path / "b", "full-ft", tiny_model, seeds=(1, 42), learning_rate=1e-2).train()
    assert second.steps() == alone.steps()


def test_two_classes_are_scored_on_the_rarer_one():
    positive = np.array([0.9, 0.4, 0.7, 0.1, 0.1], dtype="float32")
    corpus = Corpus([""] * 5, np.array([0, 0, 1, 1, 1]), SingleLabel(["attack", "safe"]))
    probabilities = np.stack([positive, 1 - positive], axis=1)
    scores = corpus.task.score(corpus.targets, probabilities.argmax(axis=1), probabilities, corpus.positive)
    assert scores["positive_label"] == "attack"
    assert scores["auroc"] == pytest.approx(5 / 6)
    assert scores["auprc"] == pytest.approx((1 + 2 / 3) / 2)
    assert scores["calibration_error"] == pytest.approx((3 * 0.1 + 0.6 + 0.7) / 5)
