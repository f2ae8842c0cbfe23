"""What Prodigy, spaCy, Jira and Label Studio export, and what people type into spreadsheets."""

import json

import pandas as pd
import pytest

from rungway.data.errors import DataError
from tests.data.helpers import load, pairs, pairs_in


def lines_of(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def task(text, answer, **more):
    return {"text": text, "_input_hash": 1, "_task_hash": 2, "answer": answer, **more}


def test_prodigys_rejected_and_ignored_rows_are_left_out(tmp_path):
    answers = {"one": "accept", "two": "reject", "three": "ignore", "four": "reject", "five": "accept"}
    tasks = [task(text, answer, label=text.upper()) for text, answer in answers.items()]
    dataset = load(tmp_path, "a.jsonl", lines_of(*tasks))
    assert pairs(dataset) == [("one", "ONE"), ("five", "FIVE")]
    assert dataset.train[1].origin.endswith("line 5")
    assert dataset.notes[0].endswith("leaves out 2 rejected rows and 1 ignored row.")

    pd.DataFrame(tasks)[["text", "label", "answer"]].to_csv(tmp_path / "a.csv", index=False)
    assert pairs_in(tmp_path / "a.csv") == pairs(dataset)


def test_prodigys_one_label_is_learnt_from_its_answers(tmp_path):
    content = lines_of(*(task(answer + "ed", answer, label="RUDE") for answer in ("accept", "reject", "ignore")))
    assert "--label-column answer" in load(tmp_path, "a.jsonl", content).notes[0]
    assert load(tmp_path, "a.jsonl", content, label_column="answer").labels == ["accept", "reject"]


def test_prodigys_chosen_options_are_the_labels(tmp_path):
    tasks = [task("one", "accept", accept=["a"]), task("two", "ignore", accept=[]), task("3", "accept", accept=[7])]
    assert pairs(load(tmp_path, "a.jsonl", lines_of(*tasks))) == [("one", "a"), ("3", "7")]
    tasks += [task("four", "accept", accept=["b", "a"]), task("five", "accept", accept=[])]
    assert pairs(load(tmp_path, "a.jsonl", lines_of(*tasks), multi_label=True))[2:] == [
        ("four", ("a", "b")),
        ("five", ()),
    ]


def test_another_column_called_answer_costs_no_row(tmp_path):
    assert len(load(tmp_path, "a.csv", "text,label,answer\none,a,reject\ntwo,b,try again\n").train) == 2


CATS = {"one": {"a": 1.0, "b": 0.0}, "two": {"a": False, "b": True}, "three": {"c": 1}}


def test_spacys_cats_are_read_as_objects_and_as_pairs(tmp_path):
    expected = [("one", "a"), ("two", "b"), ("three", "c")]
    objects = lines_of(*({"text": text, "cats": cats} for text, cats in CATS.items()))
    assert pairs(load(tmp_path, "a.jsonl", objects)) == expected
    training_data = json.dumps([[f"this is text {text}", {"cats": cats}] for text, cats in CATS.items()])
    assert load(tmp_path, "a.json", training_data).labels == ["a", "b", "c"]


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_spacys_cats_survive_pandas(tmp_path, write):
    frame = pd.DataFrame({"text": ["one", "two"], "cats": [{"a": 1.0, "b": 1.0}, {"a": 0.0, "c": 0.0}]})
    path = tmp_path / write.replace("_", ".")
    getattr(frame, write)(path, index=False)
    assert pairs_in(path, multi_label=True) == [("one", ("a", "b")), ("two", ())]


@pytest.mark.parametrize(
    ("cats", "multi_label", "cause"),
    [
        ({"a": 1, "b": 1}, False, "several labels; add --multi-label"),
        ({"a": 0.7, "b": 0.3}, False, "'a' is '0.7', and not 0 or 1"),
        ({"a": 1, "b": 0.3}, True, "'b' is '0.3', and not 0 or 1"),
    ],
)
def test_cats_that_do_not_decide_are_refused(tmp_path, cats, multi_label, cause):
    with pytest.raises(DataError, match=f"line 1: .*{cause}"):
        load(tmp_path, "a.jsonl", lines_of(*[{"text": "one", "cats": cats}] * 2), multi_label=multi_label)


JIRA = 'Summary,Labels,Labels,Status\none,x,"EU, north",Open\ntwo,y,,Done\nthree,,,Open\n'


@pytest.mark.parametrize("label_column", [None, "labels"])
def test_jiras_repeated_columns_each_hold_one_label(tmp_path, label_column):
    (tmp_path / "test.csv").write_text('Summary,Labels\nfour,"EU, north"\n')
    dataset = load(
        tmp_path, "a.csv", JIRA, multi_label=True, label_column=label_column, test=str(tmp_path / "test.csv")
    )
    assert [row.label for row in dataset.rows] == [("EU, north", "x"), ("y",), (), ("EU, north",)]
    assert dataset.label_columns == ["Labels"]


def test_repeated_label_columns_need_multi_label(tmp_path):
    with pytest.raises(DataError, match=r"2 columns are called 'Labels'\. Add --multi-label"):
        load(tmp_path, "a.csv", JIRA)


@pytest.mark.parametrize("cell", ['{"choices": ["a", "urgent"]}', "['a', 'urgent']"])
def test_a_list_of_names_in_a_cell_gets_the_advice_to_add_multi_label(tmp_path, cell):
    content = pd.DataFrame({"text": ["one", "two"], "topic": ["a", cell]}).to_csv(index=False)
    assert "--multi-label" in load(tmp_path, "a.csv", content).notes[0]
    assert load(tmp_path, "a.csv", content, multi_label=True).labels == ["a", "urgent"]


def flags_with(cells):
    return "text,a,b,c\n" + "".join(f"text {row},{row % 2},1,{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "cells",
    [
        *([stray, 0, stray, 1, stray] for stray in ("?", "-1", "0.5", "NA", "ask Sam")),
        ["?", "x", "?", ""],
        ["who", "what", "when", "why", 0, 1, 0, 1],
    ],
)
def test_no_share_of_stray_values_hides_a_column_of_flags(tmp_path, cells):
    with pytest.raises(DataError, match=rf"line 2: the label \(column 'c'\) is '[{cells[0][0]}].*', and not 0 or 1"):
        load(tmp_path, "a.csv", flags_with(cells), multi_label=True)


@pytest.mark.parametrize(("cells", "is_noted"), [([0, 1, 2, 2], True), (range(10), False), ("mfxmf", False)])
def test_ratings_numbers_and_codes_are_no_labels(tmp_path, cells, is_noted):
    dataset = load(tmp_path, "a.csv", flags_with(cells), multi_label=True)
    assert dataset.labels == ["a", "b"]
    assert any("'c' is not used as a label" in note for note in dataset.notes) == is_noted


@pytest.mark.parametrize("text", ["Hello,\nHi team, resend it\nThanks,\nSam", "Not mine, I think.\n", "A, b\nC, d"])
def test_prose_with_commas_and_line_breaks_is_not_taken_for_rows(tmp_path, text):
    content = f'text,label\n"{text}",a\n' + "".join(f"text {row},{'ab'[row % 2]}\n" for row in range(6))
    assert load(tmp_path, "a.csv", content).notes == []


def test_without_recurring_labels_the_shape_of_the_lines_shows_swallowed_rows(tmp_path):
    assert load(tmp_path, "a.csv", 'label,text\n1,"Hello\nThanks, Sam"\n2,two\n').notes == []
    [note] = load(tmp_path, "a.csv", 'label,text\n1,"fragile\n2,it is 24"\n3,three\n').notes
    assert "line 2: a quoted value takes in the next line, which looks like a row" in note
