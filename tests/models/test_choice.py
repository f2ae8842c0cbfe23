"""Blending, calibration and the choice among candidates, on made-up probabilities whose truth is known."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import expit, softmax

from rungway.data.dataset import Dataset
from rungway.data.rows import Row
from rungway.models.choice import Candidate, HeldOut, candidates_of, choose, with_class_shares
from rungway.models.learners import Learner
from rungway.models.pool import Pool, names_as_texts
from rungway.models.suspects import audit_of
from rungway.trainer.corpus import Corpus
from rungway.trainer.recipe import AskedRecipe
from rungway.trainer.rungs.table import PROBE
from rungway.trainer.task import MultiLabel, SingleLabel

ROWS = np.arange(3000)
TRUTH = ROWS % 4
CORPUS = Corpus([""] * len(ROWS), TRUTH, SingleLabel(list("abcd")))


def part(name, signal, latency_ms=10.0, seed=None, temperature=1.0, rows=None, encoder=True, truth=TRUTH):
    """It sees the label through Gaussian noise. At a temperature of 1, its probabilities are exactly right."""
    seen = signal * np.eye(4)[truth] + np.random.default_rng(seed or ord(name[0])).normal(size=(len(ROWS), 4))
    probabilities = softmax(signal * seen / temperature, axis=1).astype(np.float32)
    return HeldOut(name, ROWS[:rows], probabilities[:rows], latency_ms, int(encoder and (latency_ms or 1) * 1e6))


def audit(corpus, parts):
    rows = [Row(str(n), corpus.labels[label], None, "") for n, label in enumerate(corpus.targets)]
    return audit_of(Pool(Dataset("", rows, [], None, []), corpus, ROWS, []), parts)


def chosen(*parts, **options):
    return choose(candidates_of(CORPUS, list(parts)), "accuracy", **options).name


def test_the_weights_undo_each_parts_temperature():
    blend = Candidate(CORPUS, [part("a", 2, temperature=3), part("b", 1, temperature=0.5)]).blend
    assert blend.weights == pytest.approx([3, 0.5], rel=0.1)


def test_with_several_labels_each_ones_bias_is_put_right():
    rng = np.random.default_rng(0)
    odds = rng.normal(size=(len(ROWS), 2)) * 2
    corpus = Corpus([""] * len(ROWS), rng.random(odds.shape) < expit(odds), MultiLabel(["a", "b"]))
    blend = Candidate(corpus, [HeldOut("", ROWS, expit(odds / 2 + [1, -0.5]).astype(np.float32))]).blend
    assert [*blend.weights, *blend.bias] == pytest.approx([2, -2, 1], abs=0.15)


def test_rows_that_are_all_right_do_not_give_certainty():
    model = Candidate(CORPUS, [part("a", 8, temperature=30, rows=12)])
    assert 0.8 < model.probabilities().max(axis=1).mean() < 0.995


def test_parts_that_err_apart_are_blended_and_one_that_knows_nothing_is_left_out():
    assert chosen(part("a", 2), part("b", 1.5, 1, encoder=False), part("c", 0.01, 1, encoder=False)) == "a + b"


def test_a_second_encoder_stays_only_if_it_earns_its_latency():
    assert chosen(part("a", 2), part("b", 1.5)) == "a + b"
    assert chosen(part("a", 2), part("b", 0.05)) == "a"


def test_of_two_that_cannot_be_told_apart_the_far_cheaper_is_shipped():
    def twin(latency_ms):
        return part("cheap", 1.99, latency_ms, seed=1, encoder=False)

    assert chosen(part("dear", 2, 10, seed=1), twin(1)) == "cheap"
    assert chosen(part("dear", 2.3, 10, seed=1), twin(1)) == "dear"
    assert chosen(part("dear", 9, 10), part("cheap", 8, 1, temperature=20, encoder=False)) == "cheap"


def test_thin_validation_does_not_let_a_cheap_part_past_what_all_rows_show():
    parts = part("a", 1.2, 1, encoder=False), part("b", 2.5), part("tuned", 2.5, rows=8)
    assert "b" in chosen(*parts).split(" + ")


def test_the_latency_limit_holds_and_an_untimed_part_does_not_pass_it():
    parts = part("a", 1, 1, encoder=False), part("b", 2, 10), part("c", 3, None)
    assert [chosen(*parts, max_latency_ms=limit) for limit in (None, 20, 10.5, 5, 0.1)] == [
        "a + b + c", "a + b", "b", "a", "a",
    ]  # fmt: skip


@pytest.mark.parametrize(("metric", "favours_rare"), [("accuracy", False), ("macro_f1", True)])
def test_rare_classes_get_their_true_probabilities_whatever_the_decision(metric, favours_rare):
    truth = np.where(ROWS % 25 < 3, 1 + ROWS % 25, 0)
    balanced = Candidate(Corpus(CORPUS.texts, truth, CORPUS.task), [part("a", 1, truth=truth)])
    corrected = with_class_shares(balanced, np.bincount(truth), metric)
    assert corrected.score(metric) > balanced.score(metric) + 0.05
    assert corrected.probabilities().mean(axis=0) == pytest.approx([0.88, 0.04, 0.04, 0.04], abs=0.01)
    assert bool(corrected.thresholds) == favours_rare


def test_thresholds_from_few_rows_do_not_flatter_a_candidate():
    rng = np.random.default_rng(0)
    probabilities = expit(rng.normal(-3, 2, size=(len(ROWS), 20))).astype(np.float32)
    corpus = Corpus(
        CORPUS.texts, rng.random(probabilities.shape) < probabilities, MultiLabel(list(map(str, range(20))))
    )
    many, few = (Candidate(corpus, [HeldOut("", ROWS[:rows], probabilities[:rows])]) for rows in (None, 100))
    assert few.lead_over(many, "macro_f1").value < 0.01


def test_a_class_of_one_row_is_listed_and_not_called_wrong():
    corpus, seen = Corpus(CORPUS.texts, np.r_[4, TRUTH[1:]], SingleLabel(list("abcde"))), part("a", 5)
    never_given = np.zeros(len(ROWS), "float32")
    [suspect, *_] = audit(corpus, [HeldOut("", ROWS, np.c_[seen.probabilities, never_given])]).suspects
    assert (suspect.row, suspect.is_likely) == (0, False)


def test_folds_keep_copies_and_groups_apart_and_hold_out_little_of_much():
    def pool(count, group=lambda n: None, labels="ab"):
        rows = [Row(f"text {n % (count - 10)}", labels[n % len(labels)], group(n), "") for n in range(count)]
        return rows, Pool.of(
            Dataset("", rows, [], None, []), SingleLabel(sorted(labels)), range(count), [np.arange(20)]
        ).folds

    rows, (validation, *folds) = pool(200, lambda n: str(n % 7) if n >= 20 else "held out")
    assert (list(validation.held_out), list(validation.train)) == (list(range(20)), list(range(20, 190)))
    assert sorted(row for fold in folds for row in fold.held_out) == list(range(20, 200))
    for fold, name in product(folds, ("text", "group")):
        assert not {getattr(rows[row], name) for row in fold.train} & {
            getattr(rows[row], name) for row in fold.held_out
        }
    [_, fold] = pool(15_000, labels=list(map(str, range(2500))))[1]
    assert len(fold.held_out) <= 4000 < 10_000 < len(fold.train)


@pytest.mark.parametrize("flipped", [0, 150])
def test_slips_are_counted_and_hard_rows_are_not(flipped):
    corpus = Corpus(CORPUS.texts, np.where(flipped > ROWS, (TRUTH + 1 + ROWS % 3) % 4, TRUTH), CORPUS.task)
    suspects = audit(corpus, [part("a", 3)]).suspects
    likely = [suspect for suspect in suspects if suspect.is_likely]
    assert len(suspects) > 100 + 0.9 * flipped
    assert len(likely) == pytest.approx(flipped, abs=40)
    assert sum(suspect.row >= flipped for suspect in likely) < 30


@pytest.mark.parametrize(("asked", "least_c", "accuracy"), [(None, 250, 0.95), (0.1, 0.1, 0.55)])
def test_cross_validation_finds_the_regularisation_unless_the_user_set_it(asked, least_c, accuracy):
    """The label is in a small difference between two features, which a strong penalty hides."""
    rng, truth = np.random.default_rng(0), TRUTH[:400] % 2
    common = rng.normal(size=(400, 1))
    vectors = np.c_[common + 0.1 * truth[:, None], common, rng.normal(size=(400, 20))].astype(np.float32)
    dataset = Dataset("", [Row(str(n), "ab"[label], None, "") for n, label in enumerate(truth)], [], None, [])
    pool = Pool.of(dataset, SingleLabel(["a", "b"]), range(400))
    learner = Learner(PROBE, pool, AskedRecipe(probe_c=asked), vectors)
    learner.tune()
    assert least_c <= learner.c <= (asked or np.inf)
    assert np.mean(learner.held_out().argmax(axis=1) == truth[pool.held_out]) == pytest.approx(accuracy, abs=0.1)


def test_no_label_is_called_wrong_where_the_model_sees_little_or_one_hard_text_repeats():
    assert audit(CORPUS, [part("a", 0.7)]).likely_wrong == 0
    seen = part("a", 4).probabilities
    seen[:200], truth = seen[seen[:, 0].argmax()], TRUTH.copy()
    truth[:200] = 1
    assert audit(Corpus(CORPUS.texts, truth, CORPUS.task), [HeldOut("", ROWS, seen)]).is_worth_checking
    rows = [Row(str(n * (n >= 200)), "abcd"[label], None, "") for n, label in enumerate(truth)]
    pool = Pool(Dataset("", rows, [], None, []), Corpus(CORPUS.texts, truth, CORPUS.task), ROWS, [])
    assert audit_of(pool, [HeldOut("", ROWS, seen)]).likely_wrong == 0


def test_a_part_that_is_wrong_on_the_held_out_rows_keeps_its_answers():
    backwards = part("a", 2, truth=(TRUTH + 1) % 4)
    assert (Candidate(CORPUS, [backwards]).predicted == backwards.probabilities.argmax(axis=1)).all()


def test_the_choice_does_not_follow_the_clock():
    def with_times(floor_ms, probe_ms):
        floor, probe = part("floor", 1.99, seed=1, encoder=False), part("probe", 2, seed=1)
        return chosen(replace(floor, latency_ms=floor_ms), replace(probe, latency_ms=probe_ms))

    assert with_times(1, 10) == with_times(16, 10) == "floor"


def test_a_tuned_rung_displaces_no_other_on_luck_alone():
    floor, probe = part("floor", 1.2, encoder=False), part("probe", 2.5)
    as_good = [chosen(floor, probe, part("tuned", 0.3, seed=seed, rows=100)) for seed in range(1, 21)]
    assert sum("tuned" in name for name in as_good) <= 3


def test_a_tuned_rung_that_is_only_surer_replaces_a_probe_and_adds_no_encoder():
    tuned = Candidate(CORPUS, [part("tuned", 4.03, seed=1, rows=1000)])
    probe = Candidate(CORPUS, [part("probe", 3.9, seed=1)])
    floor = Candidate(CORPUS, [part("floor", 3.9, seed=1, encoder=False)])

    assert 0 < tuned.lead_over(probe, "accuracy").value < 0.005
    assert tuned.earns_its_place_over(probe, "accuracy")
    assert not tuned.earns_its_place_over(floor, "accuracy")


def test_a_better_tuned_rung_is_taken_even_on_few_rows():
    floor, probe = part("floor", 0.8, encoder=False), part("probe", 1.5)
    better = [chosen(floor, probe, part("tuned", 2.1, seed=seed, rows=90)) for seed in range(1, 21)]
    assert sum("tuned" in name for name in better) >= 19


@pytest.mark.parametrize(
    ("labels", "texts"),
    [
        (["card_arrival", "lostCard", "Top-up/ATM"], ["card arrival", "lost card", "top up atm"]),
        (["体育", "财经"], ["体育", "财经"]),
        (["0", "1", "2"], []),
        (["LABEL_0", "LABEL_1"], []),
        (["A1", "B2", "other"], []),
    ],
)
def test_only_names_that_are_words_become_rows(labels, texts):
    assert list(names_as_texts(labels).values()) == texts
