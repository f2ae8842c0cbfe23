"""Multi-label data, pairs and other scripts on each rung, against scikit-learn and plain transformers."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from transformers import AutoModel, AutoTokenizer

from rungway import Classifier
from rungway.models.predictions import Predictions
from rungway.trainer.corpus import load_corpus
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.task import MultiLabel
from rungway.trainer.thresholds import choose_thresholds
from tests.ladder.helpers import from_the_card, predictions_of, probabilities_of
from tests.support import TOPICS, labelled_rows, paired_rows, scored_rows, tagged_rows
from tests.trainer.helpers import TrainingJob, flat_gradient, loop_of, without_dropout

LABELS = sorted(TOPICS)
KINDS = {
    "multi-label": {"rows": [(text, ";".join(tags)) for text, tags in tagged_rows(200)], "data": {"multi_label": True}},
    "pairs": {"rows": paired_rows(150), "header": ("text", "other", "label"), "data": {"pair_column": "other"}},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_model):
    jobs = {}

    def job(kind, rung):
        if (kind, rung) not in jobs:
            jobs[kind, rung] = TrainingJob(tmp_path_factory.mktemp("job"), rung, tiny_model, **KINDS[kind]).train()
        return jobs[kind, rung]

    return job


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rung", RUNGS)
def test_the_saved_model_and_its_cards_code_repeat_the_predictions_that_were_scored(trained, kind, rung):
    job = trained(kind, rung)
    saved, model = pd.read_parquet(job.cell / job.record()["predictions"]), Classifier(job.outputs / "model")
    texts = load_corpus(job.inputs, job.spec).texts_of(saved.row)
    expected = saved[[f"prob_{label}" for label in model.labels]]
    np.testing.assert_allclose(pd.DataFrame(model.probabilities(texts)), expected, atol=1e-4)
    assert model.predict(texts) == [given if isinstance(given, str) else list(given) for given in saved.prediction]

    card_model = from_the_card(job.outputs / "model")
    np.testing.assert_allclose(probabilities_of(card_model, texts[:9]), expected[:9], atol=1e-4)
    assert predictions_of(card_model, texts[:9]) == model.predict(texts[:9])


def test_multi_label_scores_are_scikit_learns_and_the_thresholds_come_from_validation(trained):
    job = trained("multi-label", "frozen-probe")
    saved, thresholds = (
        pd.read_parquet(job.cell / job.record()["predictions"]),
        Classifier(job.outputs / "model").thresholds,
    )
    binary = MultiLabelBinarizer(classes=LABELS).fit_transform
    held, test = saved[saved.split == "validation"], saved[saved.split == "test"]
    on_validation = binary(held.label) > 0, held.filter(like="prob_").to_numpy()
    clusters = pd.read_parquet(job.inputs / "rows.parquet").cluster[held.row].to_numpy()
    assert list(thresholds.values()) == choose_thresholds(*on_validation, clusters, 0)
    truth, guessed = binary(test.label), binary(test.prediction)
    assert (guessed == (test[[f"prob_{label}" for label in LABELS]] >= list(thresholds.values()))).all(axis=None)
    assert not truth.any(axis=1).all()
    expected = {f"{mean}_f1": metrics.f1_score(truth, guessed, average=mean) for mean in ("macro", "micro")}
    expected["accuracy"] = metrics.accuracy_score(truth, guessed)
    assert len(set(expected.values())) == 3
    scores = json.loads((job.cell / "metrics.json").read_text())["test"]
    pooled = Predictions(MultiLabel(LABELS), test.row.to_numpy(), truth > 0, guessed > 0).scores()
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert {name: score.value for name, score in pooled.items()} == pytest.approx(expected)
    assert (
        json.loads((trained("multi-label", "classical-floor").cell / "metrics.json").read_text())["test"]["macro_f1"]
        > 0.9
    )


def threshold_of(has_label, probabilities, clusters=None):
    clusters = np.arange(len(has_label)) if clusters is None else clusters
    [threshold] = choose_thresholds(has_label[:, None], probabilities[:, None], clusters, 0)
    return threshold


def test_a_threshold_moves_into_the_gap_only_if_enough_clusters_show_that_it_helps():
    has_label = np.arange(200) < 20
    probabilities = np.where(has_label, 0.25, 0.02)
    assert 0.04 < threshold_of(has_label, probabilities) < 0.15
    assert threshold_of(has_label, probabilities, np.arange(200) // 10) == 0.5
    assert threshold_of(has_label, np.where(has_label, 0.99, 0.3)) == 0.5
    assert threshold_of(has_label & False, probabilities) == 0.5


def test_a_model_that_knows_nothing_does_not_give_a_label_to_every_text():
    rng = np.random.default_rng(0)
    has_label, probabilities = rng.random(2000) < 0.1, rng.beta(2, 18, 2000)
    assert (probabilities >= threshold_of(has_label, probabilities)).mean() < 0.17


def test_a_label_that_is_constant_is_never_fitted():
    has_label = np.array([True] * 2 + [False] * 8)
    task, targets = MultiLabel(["some", "all", "none"]), np.c_[has_label, has_label | True, has_label & False]
    head, _ = task.fit(features := has_label[:, None] * 10.0, targets, 1.0, True)
    assert (task.decide(task.probabilities(head, features), [0.5] * 3) == targets).all()


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_every_split_of_a_step_of_multi_label_pairs_gives_the_gradient_of_one_plain_batch(
    tmp_path, tiny_model, attention
):
    others = labelled_rows(110)
    rows = [(text, other, ";".join(tags)) for (text, tags), (other, _) in zip(tagged_rows(110), others, strict=True)]
    data = {"multi_label": True, "pair_column": "other"}
    job = TrainingJob(tmp_path, "full-ft", tiny_model, rows, ("text", "other", "label"), data, attention=attention)
    loop = without_dropout(loop_of(job, width=32))
    assert loop.execution.feeder.packed == (attention == "sdpa")
    step, targets, plain = (
        loop.schedule.rows(0),
        torch.tensor(loop.corpus.targets).float(),
        AutoModel.from_pretrained(tiny_model),
    )
    head = [tensor.detach().clone().requires_grad_() for tensor in (loop.network.weight, loop.network.bias)]
    firsts, seconds = zip(*loop.corpus.texts_of(step), strict=True)
    batch = AutoTokenizer.from_pretrained(tiny_model)(list(firsts), list(seconds), padding=True, return_tensors="pt")
    assert batch["token_type_ids"].any()
    mask, share = batch["attention_mask"].unsqueeze(-1), targets[loop.rows.train].mean(0)
    logits = torch.nn.functional.linear((plain(**batch).last_hidden_state * mask).sum(1) / mask.sum(1), *head)
    expected = (
        torch.nn.BCEWithLogitsLoss(reduction="sum", pos_weight=((1 - share) / share).sqrt())(logits, targets[step]) / 32
    )
    expected.backward()
    gradient = flat_gradient([*head, *plain.parameters()])
    for loop.execution.batching in [replace(loop.execution.batching, rows=size) for size in (None, 1, 5, 32)]:
        assert loop.accumulate(loop.prepare(step)).item() == pytest.approx(expected.item(), rel=1e-5)
        assert (flat_gradient(loop.network.parameters()) - gradient).norm() < 1e-5 * gradient.norm()


def test_every_split_of_a_step_of_scores_gives_the_gradient_of_one_plain_batch(tmp_path, tiny_model):
    job = TrainingJob(tmp_path, "full-ft", tiny_model, scored_rows(110), data={"scores": True})
    loop = without_dropout(loop_of(job, width=32))
    step, plain, scale = loop.schedule.rows(0), AutoModel.from_pretrained(tiny_model), loop.task.scale
    head = [tensor.detach().clone().requires_grad_() for tensor in (loop.network.weight, loop.network.bias)]
    batch = AutoTokenizer.from_pretrained(tiny_model)(loop.corpus.texts_of(step), padding=True, return_tensors="pt")
    mask = batch["attention_mask"].unsqueeze(-1)
    logits = torch.nn.functional.linear((plain(**batch).last_hidden_state * mask).sum(1) / mask.sum(1), *head)
    standardised = (torch.tensor(loop.corpus.targets[step]) - scale.centre) / scale.spread
    expected = torch.nn.functional.mse_loss(logits[:, 0], standardised) / 2
    expected.backward()
    gradient = flat_gradient([*head, *plain.parameters()])
    for loop.execution.batching in [replace(loop.execution.batching, rows=size) for size in (None, 1, 5, 32)]:
        assert loop.accumulate(loop.prepare(step)).item() == pytest.approx(expected.item(), rel=1e-5)
        assert (flat_gradient(loop.network.parameters()) - gradient).norm() < 1e-5 * gradient.norm()


def test_the_floor_learns_whether_two_texts_agree_better_than_when_they_are_joined(tmp_path):
    words = [word for topic_words in TOPICS.values() for word in topic_words]
    rows = [
        (f"{a} {n}", f"{b} {n + 900}", a == b)
        for n in range(30)
        for a in words
        for b in (a, words[(n + words.index(a)) % 17 - 17])
    ]
    accuracy = {}
    for name, data in {
        "paired": {"pair_column": "b", "text_column": "a"},
        "joined": {"text_column": ["a", "b"]},
    }.items():
        job = TrainingJob(tmp_path / name, "classical-floor", "none", rows, ("a", "b", "label"), data).train()
        accuracy[name] = json.loads((job.cell / "metrics.json").read_text())["test"]["accuracy"]
    assert accuracy["paired"] > max(0.98, accuracy["joined"])


SCRIPTS = {
    "Chinese": (["米饭", "面条", "包装", "服务", "饺子", "房间", "电影"], ["很", "真", "太", "挺"], "棒", "差", ""),
    "Japanese": (["ご飯", "部屋", "映画", "料理", "接客", "宿", "店"], ["が", "は", "も", "こそ"], "良", "悪", ""),
    "Thai": (["ข้าว", "ห้อง", "หนัง", "รถ", "น้ำ", "แกง", "งาน"], ["นี้", "นั้น", "ก็", "ช่าง"], "ดี", "แย่", ""),
    "Hindi": (["खाना", "कमरा", "पानी", "सेवा", "गाना", "काम", "घर"], ["बहुत", "काफ़ी", "बड़ा", "भी"], "ठीक", "बुरा", " "),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_tfidf_finds_the_telling_word_in_every_script(tmp_path, script):
    things, degrees, good, bad, space = SCRIPTS[script]

    def rows(things, degrees):
        return [
            (space.join([a, b, word]), label)
            for a in things
            for b in degrees
            for word, label in [(good, "+"), (bad, "-")]
        ]

    folder = TrainingJob(tmp_path, "classical-floor", "none", rows(things[:5], degrees[:3])).train().outputs / "model"
    texts, labels = zip(*rows(things[5:], degrees[3:]), strict=True)
    assert Classifier(folder).predict(texts) == list(labels)
    words = json.loads((folder / "tfidf.json").read_text())["vectorizers"][0]["vocabulary"]
    assert not space or {word for word in words if " " not in word} == {*things[:5], *degrees[:3], good, bad}


def test_other_scripts_keep_their_features_whatever_their_emoticons(tmp_path):
    rows = [(f"{text} café привет ¯\\_(ツ)_/¯", label) for text, label in labelled_rows(60)]
    folder = TrainingJob(tmp_path, "classical-floor", "none", rows).train().outputs / "model"
    parts = json.loads((folder / "tfidf.json").read_text())["vectorizers"]
    assert [(part["analyzer"], part["token_pattern"]) for part in parts] == [
        (name, r"(?u)\b\w\w+\b") for name in ("word", "char_wb")
    ]
