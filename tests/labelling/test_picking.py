"""Which rows a batch gets, and what may be done with them."""

from collections import Counter

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from rungway.data.errors import DataError
from rungway.data.splits import make_splits
from rungway.ladder.in_memory import train_in_memory
from rungway.models.labelling.picking import Knowledge, Picker
from rungway.models.labelling.standing import Change, Standing
from rungway.settings.experiment import Rule
from rungway.trainer.task import MultiLabel
from rungway.trainer.thresholds import FEWEST_CLUSTERS
from tests.labelling.helpers import Desk, tickets
from tests.support import paired_rows, tagged_rows, write_csv


def test_a_first_batch_covers_every_topic_where_random_rows_would_not():
    vectors, topics = make_blobs([200] * 5 + [20] * 15, n_features=32, random_state=0)
    picked = Picker(vectors, vectors[:0], 0).pick(40, None)
    assert Counter(picked.values()) == {"random": 8, "diverse": 32}
    assert len(set(topics[list(picked)])) == 20 > len(set(topics[:40]))


def test_a_later_batch_has_unsure_rows_and_the_likeliest_of_a_rare_class_but_none_that_a_draw_will_reach():
    rng = np.random.default_rng(0)
    vectors, margins, affinities = rng.normal(size=(1000, 8)), rng.random(1000), rng.random((1000, 3))
    margins[:200], affinities[[5, 700], 2] = 0, 2
    picked = Picker(vectors, vectors[:0], 0).pick(50, Knowledge(margins, affinities, np.array([50, 50, 1])))

    assert (len(picked), picked[700]) == (50, "diverse")
    assert [place for place in picked if place < 200] == [place for place in picked if picked[place] == "random"]
    assert max(margins[place] for place in picked if picked[place] == "unsure") < 0.2


@pytest.mark.parametrize("count", [1, 2, 7, 30, 100])
def test_a_batch_has_the_rows_that_were_asked_for_or_all_that_are_left(count):
    vectors = np.ones((30, 4))
    knowledge = Knowledge(np.zeros(30), np.zeros((30, 2)), np.array([9, 0]))
    for known in (None, knowledge):
        assert len(Picker(vectors, vectors[:3], 0).pick(count, known)) == min(count, 30)


@pytest.mark.parametrize("copies", [4, 30])
def test_no_text_is_offered_twice_nor_its_near_copy(tmp_path, copies):
    rows = [(f"{text} order {1000 + copy}", label) for text, label in tickets(45) for copy in range(copies)]
    desk = Desk(tmp_path, rows)
    desk.pick("waiting.csv", 10)
    offered = [*desk.read("waiting.csv"), *desk.round("1.csv", 20), *desk.round("2.csv", 20)]
    assert sorted(int(row["id"]) // copies for row in offered) == list(range(45))


def test_a_signature_under_every_text_does_not_make_the_pool_one_text(tmp_path):
    signature = "Kind regards from the customer care desk. This message is confidential, and was sent from my phone."
    desk = Desk(tmp_path, [(f"{text[:34]} {signature}", label) for text, label in tickets(200)])
    assert len(desk.round("1.csv", 60)) == 60


def test_a_common_text_is_asked_about_once_and_counts_as_often_as_it_was_drawn(tmp_path):
    desk = Desk(tmp_path, [*tickets(1500), *[("thank you so much", "refund")] * 1500])
    offered = desk.round("1.csv", 250)
    desk.pick("unanswered.csv", 250)
    at_random = [row.text for row in desk.dataset().train if not row.only_trains]
    assert [row["text"] for row in offered].count("thank you so much") == 1
    assert at_random.count("thank you so much") / len(at_random) == pytest.approx(0.5, abs=0.12)


def test_the_draw_is_the_same_in_a_sorted_file(tmp_path):
    drawn = []
    for name, rows in (("a", tickets(300)), ("b", sorted(tickets(300)))):
        (tmp_path / name).mkdir()
        drawn.append(
            {row["text"] for row in Desk(tmp_path / name, rows).round("1.csv", 50) if row["picked"] == "random"}
        )
    assert drawn[0] == drawn[1]


def test_a_rare_class_gets_far_more_than_its_share(tmp_path):
    desk = Desk(tmp_path, tickets(2000, shares=(49, 49, 2)))
    desk.round("1.csv", 100)
    assert [row["label"] for row in desk.round("2.csv", 100)].count("refund") >= 10


@pytest.mark.parametrize(
    "flags", [{}, {"test_fraction": 0.3}, {"folds": 3}, {"test": "test.csv"}, {"group_column": "other"}]
)
def test_no_picked_row_scores_or_checks_a_rule(tmp_path, flags):
    desk = Desk(
        tmp_path, [(text, f"team {len(text) + place % 4}", label) for place, (text, label) in enumerate(tickets(600))]
    )
    write_csv(tmp_path / "test.csv", tickets(30, seed=1))
    rows = [*desk.round("1.csv", 100), *desk.round("2.csv", 100)]
    dataset = desk.dataset(**flags)

    ladder = train_in_memory(dataset, desk.config(**flags))

    picked = {row["text"] for row in rows if row["picked"] != "random"}
    judging = [
        *ladder.selection.chosen.probabilities.held_out_rows,
        *(row for cell in ladder.cells for row in cell.scored),
    ]
    assert picked.isdisjoint(dataset.rows[row].text for row in judging)
    assert picked <= {dataset.rows[row].text for row in ladder.ruling.rows.learned}
    assert ladder.ship(Rule())[1]["unlabelled_rows"] == 400


def test_without_random_rows_there_is_no_score(tmp_path):
    desk = Desk(tmp_path, tickets(200))
    desk.save("1.csv", [row for row in desk.round("1.csv", 50) if row["picked"] != "random"])
    assert desk.pick("2.csv", 10).standing.scores is None
    with pytest.raises(DataError, match="only rows that were drawn at random can score a model, and 0 of those"):
        make_splits(desk.dataset(), desk.config().data, [0])


def test_a_task_that_is_learnt_is_told_to_stop_and_one_that_is_not_is_not(tmp_path):
    advice = {}
    for name, cues in (("easy", 5), ("hard", 0)):
        (tmp_path / name).mkdir()
        desk = Desk(tmp_path / name, tickets(1000, cues=cues))
        desk.round("1.csv", 150)
        desk.round("2.csv", 100)
        standing = desk.pick("3.csv", 50).standing
        advice[name] = standing.advice, standing.random_rows, standing.scores["accuracy"].value > 0.9
    assert advice == {"easy": ("stop", 50, True), "hard": ("cannot_tell", 50, False)}


def test_a_gain_that_the_rows_show_outranks_settled_answers():
    standing = Standing("accuracy", 300, gain=0.012, is_worth_doubling=True, change=Change(300, 0.01, has_settled=True))
    assert (standing.advice, standing.outlook_in_words()[0]) == (
        "go_on",
        "Another 300 labels should add about 0.012 to the accuracy.",
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_model_that_has_hardly_met_a_class_is_not_told_to_stop(tmp_path, seed):
    desk = Desk(tmp_path, tickets(1000, seed, shares=(197, 2, 1)))
    desk.round("1.csv", 120)
    assert desk.pick("2.csv", 10).standing.advice != "stop"


@pytest.mark.parametrize("rungs", ["classical-floor", "classical-floor,frozen-probe"])
@pytest.mark.parametrize("kind", ["pairs", "several labels"])
def test_rounds_and_a_ladder_for_other_kinds_of_rows(tmp_path, tiny_model, kind, rungs):
    flags = {"rungs": rungs, "model": str(tiny_model)}
    if kind == "pairs":
        desk = Desk(tmp_path, paired_rows(400), pair_column="other", **flags)
    else:
        rows = [(text, ";".join(labels) or "none") for text, labels in tagged_rows(400)]
        desk = Desk(tmp_path, rows, multi_label=True, **flags)
    desk.round("1.csv", 100)
    second = desk.round("2.csv", 50)
    assert {row["picked"] for row in second} == {"random", "diverse", "unsure"}
    assert sum(row["suggested"] == row["label"] for row in second) > 10
    _, result = train_in_memory(desk.dataset(), desk.config()).ship(Rule())
    assert (result["ship"]["test_rows"], result["unlabelled_rows"]) == (30, 250)


def test_picked_rows_set_the_thresholds_that_a_few_random_rows_cannot(tmp_path):
    rows = [
        (text, "refund" if label == "refund" else "none") for text, label in tickets(1500, shares=(4, 4, 1), cues=1)
    ]
    desk = Desk(tmp_path, rows, multi_label=True)
    desk.round("1.csv", 100)
    desk.round("2.csv", 100)
    selection = train_in_memory(desk.dataset(), desk.config()).selection
    [from_the_random_rows] = selection.candidates
    assert from_the_random_rows.targets.sum() < FEWEST_CLUSTERS
    assert selection.chosen.spec.thresholds[0] < from_the_random_rows.thresholds[0]


def test_the_random_rows_labels_do_not_steer_which_rows_are_unsure(tmp_path):
    desk = Desk(tmp_path, tickets(600))
    first = desk.round("1.csv", 50)

    def next_rows():
        rows = [question.row.text for question in desk.pick("2.csv", 50).questions]
        (tmp_path / "labels" / "2.csv").unlink()
        return set(rows)

    before = next_rows()
    desk.save("1.csv", [row | {"label": "refund"} if row["picked"] == "random" else row for row in first])
    assert next_rows() == before


def test_a_rare_labels_closest_row_is_as_unsure_as_a_common_labels():
    probabilities = np.array([[0.5, 0.01], [0.45, 0.02], [0.4, 0.03], [0.01, 0.2], [0.02, 0.001]])
    assert sorted(MultiLabel(["common", "rare"]).margins(probabilities).argsort()[:2]) == [0, 3]
