"""Labels that are scores, as people's files have them."""

import pytest

from rungway.data.dataset import load_dataset
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from rungway.data.splits import make_splits
from tests.data.helpers import saved, workbook
from tests.support import labelled_rows, scored_rows, write_csv

TEXTS = [text for text, _ in labelled_rows(200)]


def dataset_of(tmp_path, labels, header=("text", "label"), **settings):
    path = write_csv(tmp_path / "a.csv", zip(TEXTS, labels, strict=False), header)
    settings = DataSettings(train=str(path), **settings)
    dataset = load_dataset(settings)
    make_splits(dataset, settings, [0])
    return dataset


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", "2.0", " 3 ", "-4", "+5", ".5", "1e1", "\N{MINUS SIGN}2"], [1, 2, 3, -4, 5, 0.5, 10, -2]),
        (["3,5", "4", "1,250"], [3.5, 4, 1.25]),
        (["1,250", "980", "12,000.5"], [1250, 980, 12000.5]),
        (["85%", "2.5 %", "100%"], [85, 2.5, 100]),
        (["4/5", "3,5/5", "1/5", "2"], [4, 3.5, 1, 2]),
    ],
)
def test_scores_are_read_as_people_write_them(tmp_path, cells, numbers):
    dataset = dataset_of(tmp_path, cells * 20, scores=True)
    assert [row.label for row in dataset.rows] == numbers * 20


def test_a_workbooks_numbers_are_scores_and_their_column_is_found_by_its_name(tmp_path):
    rows = [("id", "review", "stars"), *((n, text, n % 5 + 1) for n, text in enumerate(TEXTS))]
    dataset = load_dataset(DataSettings(train=str(saved(workbook(a=rows), tmp_path / "a.xlsx")), scores=True))
    assert (dataset.scale.lowest, dataset.scale.highest, dataset.scale.is_whole) == (1, 5, True)
    assert dataset.rows[1].text == TEXTS[1]


@pytest.mark.parametrize("word", ["n/a", "nan", "inf", "4 stars"])
def test_a_score_that_is_no_number_is_named_with_its_line(tmp_path, word):
    labels = ["1", "2", word, *["3"] * 40]
    with pytest.raises(DataError, match=f"line 4: the score '{word}' is not a number. .* --skip-label"):
        dataset_of(tmp_path, labels, scores=True)
    assert len(dataset_of(tmp_path, labels, scores=True, skip_label=[word]).rows) == 42


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([*(f"{n},{n + 200}" for n in range(1, 99)), "3,5"], "line 100: the score '3,5' is not a number"),
        (["750", "4.523", "120", "1.063", "980"] * 9, "line 3: the point in '4.523' may mark thousands"),
        (["4/5", "3/5", "7/10"] * 9, "line 4: the score '7/10' is not a number"),
    ],
)
def test_a_column_that_could_be_read_a_thousand_times_off_is_refused(tmp_path, labels, message):
    with pytest.raises(DataError, match=message):
        dataset_of(tmp_path, labels, scores=True)


def test_test_rows_on_another_scale_are_pointed_out(tmp_path):
    test = write_csv(tmp_path / "test.csv", [(f"{text} too", n % 10 + 1) for n, text in enumerate(TEXTS[:40])])
    notes = dataset_of(tmp_path, [1, 2, 3, 4, 5] * 30, scores=True, test=str(test)).notes
    assert any("Test rows with a score well outside the model's scale, which runs from 1 to 5: 20." in n for n in notes)


def test_continuous_labels_are_refused_as_classes_unless_the_user_insists(tmp_path):
    labels = [round(score, 1) for _, score in scored_rows(200)]
    with pytest.raises(DataError, match=r"--scores.*--no-scores"):
        dataset_of(tmp_path, labels)
    assert len(dataset_of(tmp_path, labels, scores=False).labels) > 20


@pytest.mark.parametrize("labels", [[1, 2, 3, 4, 5], list(range(40)), ["1.0", "2.0", "3.0"], ["1.1", "1.2", "2.1"]])
def test_numbers_that_may_be_codes_stay_classes(tmp_path, labels):
    assert dataset_of(tmp_path, labels * 70).scale is None


@pytest.mark.parametrize("times", [1, 30])
def test_a_code_for_no_answer_is_pointed_out(tmp_path, times):
    dataset = dataset_of(tmp_path, [1, 2, *[-999] * times, *[1, 2, 3, 4, 5] * 30], scores=True)
    assert any("first -999 at" in note and "--skip-label=-999" in note for note in dataset.notes)


def test_scores_that_are_all_alike_are_refused(tmp_path):
    with pytest.raises(DataError, match="score"):
        dataset_of(tmp_path, [3] * 50, scores=True)


def test_a_text_column_of_numbers_is_pointed_out(tmp_path):
    rows = [(text, n * 1.5, n % 2) for n, text in enumerate(TEXTS)]
    path = str(write_csv(tmp_path / "a.csv", rows, ("text", "price", "label")))
    notes = load_dataset(DataSettings(train=path, text_column=["text", "price"])).notes
    assert [note for note in notes if "'price'" in note and "numbers" in note] == notes != []
    assert load_dataset(DataSettings(train=path)).notes == []
