import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rungway.data.dataset import Dataset
from rungway.data.errors import DataError
from rungway.data.keys import text_key
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.data.split_notes import split_notes
from rungway.data.splits import EarlierRun, make_splits
from rungway.trainer.runtime.inputs import Inputs
from tests.support import labelled_rows, tagged_rows
from tests.truth.worlds import Tickets, World


def dataset_of(train, test=()):
    def rows(items, name):
        return [Row(*item[:2], item[2] if item[2:] else None, f"{name}, line {n}") for n, item in enumerate(items, 2)]

    return Dataset("train.csv", rows(train, "train.csv"), rows(test, "test.csv"), Inputs(("text",)), ["label"])


def labels(dataset, rows):
    return Counter(dataset.rows[index].label for index in rows)


def test_the_split_is_stratified():
    dataset = dataset_of(labelled_rows(1000))
    [split] = make_splits(dataset, DataSettings(), [42])
    assert (len(split.train), len(split.validation), len(split.test)) == (640, 160, 200)
    for label, count in labels(dataset, range(1000)).items():
        assert labels(dataset, split.test)[label] == pytest.approx(0.2 * count, abs=1)


def test_seeds_share_their_test_rows_and_differ_in_validation():
    dataset = dataset_of(labelled_rows(200))
    first, second = make_splits(dataset, DataSettings(), [1, 2])
    assert first.test == second.test
    assert first.validation != second.validation
    assert make_splits(dataset, DataSettings(), [2]) == [second]
    assert make_splits(dataset, DataSettings(split_seed=7), [1])[0].test != first.test


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abc"), st.booleans())), st.sampled_from([None, 3]))
def test_copies_of_a_text_stay_on_one_side(extra, folds):
    copies = [(f"TEXT  {number} " if shout else f"text {number}", label) for number, label, shout in extra]
    dataset = dataset_of(labelled_rows(30) + copies)
    for split in make_splits(dataset, DataSettings(folds=folds), [0]):
        parts = split.train, split.validation, split.test
        assert sorted(index for part in parts for index in part) == list(range(len(dataset.rows)))
        texts = [{tuple(dataset.rows[index].text.lower().split()) for index in part} for part in parts]
        assert sum(map(len, texts)) == len(set.union(*texts))


def test_folds_test_each_row_once():
    dataset = dataset_of(labelled_rows(103))
    splits = make_splits(dataset, DataSettings(folds=4), [0])
    assert sorted(index for split in splits for index in split.test) == list(range(103))
    assert {len(split.test) for split in splits} <= {25, 26}


def test_with_a_test_file_the_folds_take_turns_as_validation():
    dataset = dataset_of(labelled_rows(60), labelled_rows(10, seed=1))
    splits = make_splits(dataset, DataSettings(folds=3), [0])
    assert all(split.test == list(range(60, 70)) for split in splits)
    assert sorted(index for split in splits for index in split.validation) == list(range(60))


def test_a_held_out_group_may_have_one_class_and_its_texts_are_not_trained_on():
    rows = [(text, label, "ab"[index % 2]) for index, (text, label) in enumerate(labelled_rows(60))]
    dataset = dataset_of([*rows, ("only here", "rare", "c"), (rows[0][0], "rare", "c")])
    whole, *splits = make_splits(dataset, DataSettings(group_column="source"), [0])
    assert (whole.train, whole.validation, whole.test) == (list(range(62)), [], [])
    assert [split.group for split in splits] == ["a", "b", "c"]
    assert labels(dataset, splits[2].test) == {"rare": 2}
    assert 0 not in splits[2].train + splits[2].validation
    assert "With group 'c' held out, no training rows are left for 'rare'." in split_notes(
        dataset, DataSettings(), [whole, *splits]
    )


def test_a_class_with_one_row_is_trained_on():
    dataset = dataset_of([*labelled_rows(40), ("alone", "rare")])
    splits = make_splits(dataset, DataSettings(), [0])
    assert 40 in splits[0].train
    assert "'rare'" in split_notes(dataset, DataSettings(), splits)[0]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ([("a", "x"), ("b", "x")], [], "every row has the label 'x'"),
        ([("a", "x"), ("b", "y"), ("c", "z")], [], "its own value"),
        ([("a", "x"), ("a", "x"), ("b", "y")], [], "too few distinct texts"),
        (labelled_rows(30), [("a", "NA"), ("b", "new")], "test.csv, line 3: the label 'new' does not occur"),
    ],
)
def test_data_that_cannot_be_trained_on(train, test, message):
    with pytest.raises(DataError, match=message):
        make_splits(dataset_of(train, test), DataSettings(train="train.csv"), [0])


def with_rare_labels(count):
    rows = tagged_rows(count)
    return [(text, (*own, *(f"rare {size}" for size in (5, 10, 20) if n < size))) for n, (text, own) in enumerate(rows)]


@pytest.mark.parametrize("folds", [None, 5])
def test_multi_label_splits_give_each_label_its_share(folds):
    dataset = dataset_of([*with_rare_labels(1000), ("alone", ("lone",))])
    splits = make_splits(dataset, DataSettings(folds=folds), [0])
    totals = Counter(label for row in dataset.rows for label in row.labels or ["none"])
    for split in splits:
        assert sorted(split.train + split.validation + split.test) == list(range(1001))
        assert len(split.test) == pytest.approx(200, rel=0.05)
        tested = Counter(label for index in split.test for label in dataset.rows[index].labels or ["none"])
        assert all(abs(tested[label] - total / 5) <= 2 for label, total in totals.items()), tested
    assert folds or 1000 in splits[0].train


def test_copies_are_judged_on_the_pair_in_either_order():
    rows = [(f"question {n % 5}", f"answer {n}", "ab"[n % 2]) for n in range(100)]
    dataset = dataset_of([])
    dataset.train = [Row(a, label, None, "", b) for a, b, label in [*rows, *((b.upper(), a, y) for a, b, y in rows)]]
    [split] = make_splits(dataset, DataSettings(), [0])
    assert len(set(dataset.text_ids)) == 100
    assert len(split.test) == 40
    assert all(
        {index % 100 + half for index in own for half in (0, 100)} == set(own) for own in (split.test, split.train)
    )


def test_the_users_own_validation_rows_are_used_as_they_are():
    dataset = dataset_of(rows := labelled_rows(100))
    dataset.validation = dataset_of([rows[0], *labelled_rows(9, seed=1)]).train
    splits = make_splits(dataset, DataSettings(), [1, 2])
    assert [split.validation for split in splits] == [list(range(100, 110))] * 2
    assert (len(splits[0].train), len(splits[0].test)) == (80, 20)
    assert "Validation rows that repeat a training text, which inflates the scores: 1." in split_notes(
        dataset, DataSettings(), splits
    )


def test_validation_rows_that_are_test_rows_too_are_pointed_out():
    dataset = dataset_of(labelled_rows(60), labelled_rows(9, seed=1))
    dataset.validation = dataset.test[:4]
    assert "choices: 4." in split_notes(dataset, DataSettings(), make_splits(dataset, DataSettings(), [0]))[0]


def sides_of(dataset, split):
    return {
        dataset.rows[index].text: side for side in ("train", "validation", "test") for index in getattr(split, side)
    }


def as_earlier(dataset, splits):
    return EarlierRun("old", [text_key(row.text) for row in dataset.rows], splits, dataset.inputs)


@pytest.mark.parametrize("make_rows", [labelled_rows, tagged_rows])
@pytest.mark.parametrize("folds", [None, 3])
def test_rows_keep_their_side_when_the_file_grows_shrinks_and_is_reordered(make_rows, folds):
    rows, asked = make_rows(600), DataSettings(folds=folds)
    old, new = dataset_of(rows[:300]), dataset_of(rows[:20:-1])
    before = make_splits(old, asked, [1, 2])
    afresh, extended = (make_splits(new, asked, [1, 2], earlier) for earlier in (None, as_earlier(old, before)))
    for was, alone, now in zip(before, afresh, extended, strict=True):
        had, has = sides_of(old, was), sides_of(new, now)
        assert {text: has[text] for text in had if text in has} == {text: had[text] for text in had if text in has}
        assert any(had.get(text) == "train" for text, side in sides_of(new, alone).items() if side == "test")
        added = Counter(side for text, side in has.items() if text not in had)
        assert added["test"] == pytest.approx(300 / (folds or 5), abs=5)
        assert added["validation"] > 30
    assert "Rows that run old had too: 279. New rows: 300." in split_notes(
        new, DataSettings(), extended, as_earlier(old, before)
    )


def test_a_run_that_had_a_test_file_lends_none_of_its_training_rows_to_a_new_test_set():
    rows = labelled_rows(300)
    old, new = dataset_of(rows[:200], [rows[0], *labelled_rows(9, seed=1)]), dataset_of(rows)
    [was] = make_splits(old, DataSettings(), [0])
    [now] = make_splits(new, DataSettings(), [0], as_earlier(old, [was]))
    assert set(was.train) <= set(now.train)
    assert set(was.validation) <= set(now.validation)
    assert len(now.test) == 20
    assert "there are only 20. Add --test." in split_notes(new, DataSettings(), [now], as_earlier(old, [was]))[-1]


def test_what_cannot_keep_its_sides_is_said():
    old = dataset_of(rows := labelled_rows(100))
    earlier = as_earlier(old, before := make_splits(old, DataSettings(), [0]))
    with pytest.raises(DataError, match="was not divided into 3 folds"):
        make_splits(old, DataSettings(folds=3), [0], earlier)
    with pytest.raises(DataError, match="none of its texts is in run old"):
        make_splits(dataset_of([(f"new {text}", label) for text, label in rows]), DataSettings(), [0], earlier)
    new = dataset_of(rows[1:], [rows[index] for index in before[0].train[:3]])
    notes = split_notes(new, DataSettings(), make_splits(new, DataSettings(), [0], earlier), earlier)
    assert "Test rows that run old trained on, which inflates its models' scores: 3." in notes


@pytest.mark.parametrize(("groups", "folds", "cells"), [(2, None, 2), (20, None, 20), (300, None, 5), (300, 3, 3)])
def test_any_number_of_groups_is_held_out_whole_and_once(groups, folds, cells):
    dataset = dataset_of([(text, label, f"g{n % groups}") for n, (text, label) in enumerate(labelled_rows(600))])
    _, *splits = make_splits(dataset, DataSettings(group_column="source", folds=folds), [0])
    assert len(splits) == cells
    assert sorted(index for split in splits for index in split.test) == list(range(600))
    for split in splits:
        sides = [{dataset.rows[index].group for index in side} for side in (split.train, split.validation, split.test)]
        assert sum(map(len, sides)) == len(set.union(*sides))


def test_with_no_test_fraction_one_cell_trains_on_every_row_and_a_test_file_stays_as_it_is():
    whole, other = make_splits(dataset_of(labelled_rows(100)), DataSettings(test_fraction=0), [0])
    assert (len(whole.train), whole.test, len(other.train), len(other.test)) == (100, [], 80, 20)
    [split] = make_splits(dataset_of(labelled_rows(100), labelled_rows(10)), DataSettings(test_fraction=0), [0])
    assert split.test == list(range(100, 110))


def test_a_new_near_copy_takes_the_side_of_its_original():
    rows = [(f"{row.text} for order 1", row.label) for row in World(Tickets(random.Random(0), 0.9)).rows(200)]
    old = dataset_of(rows)
    new = dataset_of(rows + [(text.replace("order 1", "order 2"), label) for text, label in rows])
    [was] = make_splits(old, DataSettings(), [0])
    [now] = make_splits(new, DataSettings(), [0], as_earlier(old, [was]))
    assert now.test == was.test + [index + 200 for index in was.test]
