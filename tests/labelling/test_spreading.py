"""The pool's vectors, and the labels that are spread over them."""

import numpy as np
import pytest

from rungway.data.dataset import Dataset
from rungway.data.rows import Row
from rungway.events import Progress, listening
from rungway.models.base_model import resolve_model
from rungway.models.choice import HeldOut, candidates_of, choose
from rungway.models.learners import Learner
from rungway.models.pool import Pool
from rungway.models.spreading import SpreadingLearner
from rungway.models.vector_store import VectorStore
from rungway.trainer.recipe import AskedRecipe
from rungway.trainer.rungs.table import PROBE
from rungway.trainer.task import SingleLabel
from tests.labelling.helpers import Desk, tickets
from tests.support import labelled_rows


def test_a_text_is_embedded_once_and_a_damaged_file_only_costs_time(tmp_path, tiny_model):
    texts = [text for text, _ in labelled_rows(30)]

    def embed(some, max_length=64):
        events = []
        with listening(lambda event, _: events.append(event)):
            vectors = VectorStore(tmp_path, resolve_model(str(tiny_model))[0], max_length).embed(some)
        return vectors, max((event.total for event in events if isinstance(event, Progress)), default=0)

    first, embedded = embed(texts[:20])
    again, embedded_later = embed(texts[::-1])
    assert (embedded, embedded_later, embed(texts)[1], embed(texts, max_length=8)[1]) == (20, 10, 0, 30)
    np.testing.assert_array_equal(again[::-1][:20], first)
    for path in tmp_path.rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:100])
    np.testing.assert_allclose(embed(texts[:20])[0], first, atol=1e-5)


def learners(vectors, labels, labelled):
    rows = [Row(f"text {place}", str(label), None, "") for place, label in enumerate(labels[:labelled])]
    pool = Pool.of(Dataset("", rows, [], None, []), SingleLabel(sorted({row.label for row in rows})), range(labelled))
    plain = Learner(PROBE, pool, AskedRecipe(), vectors[:labelled])
    texts = [f"other {place}" for place in range(labelled, len(vectors))]
    return plain, SpreadingLearner.beside(plain, texts, vectors[labelled:])


def chosen_of(plain, spreading):
    rows = plain.pool.held_out
    parts = [
        HeldOut("plain", rows, plain.held_out()),
        HeldOut("spread", rows, spreading.held_out(), instead_of="plain"),
    ]
    candidates = candidates_of(plain.pool.corpus, parts)
    assert [candidate.name for candidate in candidates] == ["plain", "spread"]
    return choose(candidates, "accuracy").name


def blobs(classes):
    rng = np.random.default_rng(0)
    labels = np.arange(2000) % classes
    centres = rng.normal(size=(classes, 48))
    return (centres[labels] + 1.7 * rng.normal(size=(2000, 48))).astype(np.float32), labels


def test_spread_labels_help_where_the_classes_are_clusters():
    vectors, labels = blobs(20)
    plain, spreading = learners(vectors, labels, 60)
    plain_right, spread_right = (
        (
            learner.fit_to_save(plain.pool.rows).head.logits(vectors).argmax(axis=1)
            == plain.pool.corpus.task.encode(list(map(str, labels)))
        ).mean()
        for learner in (plain, spreading)
    )
    assert spread_right > plain_right + 0.05
    assert chosen_of(plain, spreading) == "spread"


def test_spread_labels_are_not_shipped_where_the_classes_cut_across_the_clusters():
    vectors, _ = blobs(20)
    labels = np.arange(2000) // 20 % 2
    vectors[:, 0] = 3 * labels
    assert chosen_of(*learners(vectors, labels, 200)) == "plain"


def test_a_held_out_rows_label_has_no_part_in_a_fit():
    vectors, labels = blobs(4)
    _, spreading = learners(vectors, labels, 40)
    targets = spreading.pool.corpus.targets.copy()
    targets[30:] = 0
    heads = [learner.fit(np.arange(30)).head.weight for learner in (spreading, spreading.with_targets(targets))]
    assert heads[0] == pytest.approx(heads[1])


def test_the_first_round_embeds_the_whole_pool_for_the_later_ones(tmp_path, tiny_model):
    rows = [(f"{text} order {1000 + copy}", label) for text, label in tickets(60) for copy in range(2)]
    Desk(tmp_path, rows, rungs="frozen-probe", model=str(tiny_model)).pick("1.csv", 10)
    store = VectorStore(tmp_path / "private", resolve_model(str(tiny_model))[0], AskedRecipe.max_length)
    assert len(store.known([text for text, _ in rows])) == len(rows)


def test_a_later_round_embeds_nothing_however_a_texts_copies_are_spelt(tmp_path, tiny_model):
    rows = [(spelling, label) for text, label in tickets(60) for spelling in (text, text.upper(), f" {text}")]
    desk = Desk(tmp_path, rows, rungs="frozen-probe", model=str(tiny_model))
    desk.round("1.csv", 30)
    files = set(tmp_path.rglob("*.safetensors"))
    desk.pick("2.csv", 10)
    assert set(tmp_path.rglob("*.safetensors")) == files
