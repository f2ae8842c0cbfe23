from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intake.dataset import Dataset, Row
from intake.errors import DataError
from intake.settings import DataSettings
from intake.splits import make_splits, split_notes
from tests.support import labelled_rows


def dataset_of(train, test=()):
    def rows(items, name):
        return [Row(*item[:2], item[2] if item[2:] else None, f"{name}, line {n}") for n, item in enumerate(items, 2)]

    return Dataset("train.csv", rows(train, "train.csv"), rows(test, "test.csv"), "text", "label")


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
    splits = make_splits(dataset, DataSettings(group_column="source"), [0])
    assert [split.group for split in splits] == ["a", "b", "c"]
    assert labels(dataset, splits[2].test) == {"rare": 2}
    assert 0 not in splits[2].train + splits[2].validation
    assert "With group 'c' held out, no training rows are left for 'rare'." in split_notes(dataset, splits)


def test_a_class_with_one_row_is_trained_on():
    dataset = dataset_of([*labelled_rows(40), ("alone", "rare")])
    splits = make_splits(dataset, DataSettings(), [0])
    assert 40 in splits[0].train
    assert "'rare'" in split_notes(dataset, splits)[0]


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
