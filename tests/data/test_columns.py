"""Several text columns, pairs, several labels, and columns with no names."""

import csv
import io
import json

import pytest

from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from rungway.trainer.runtime.inputs import Inputs
from tests.data.helpers import load, pairs, pairs_in, saved, workbook

TICKETS = "id,Subject,body,label\n1,Late lamp,It has not come yet,a\n2,,No subject on this one,b\n3,No body, ,a\n"


def test_text_columns_are_joined_in_the_order_given_and_an_unused_one_is_named(tmp_path):
    dataset = load(tmp_path, "a.csv", TICKETS, text_column=["subject", "body"])
    assert [row.text for row in dataset.train] == [
        "Late lamp\nIt has not come yet",
        "No subject on this one",
        "No body",
    ]
    assert (dataset.inputs, dataset.notes) == (Inputs(("Subject", "body")), [])
    assert "'Subject' looks like text" in load(tmp_path, "a.csv", TICKETS.replace("y, ,", "y,x,")).notes[0]
    with pytest.raises(DataError, match=r"line 5: the text \(columns 'Subject', 'body'\) is empty"):
        load(tmp_path, "a.csv", TICKETS + "4,,,b\n", text_column=["subject", "body"])


def test_ids_dates_addresses_and_categories_are_not_taken_for_text(tmp_path):
    rows = (
        f"text {n},a,T-{n},2026-03-0{n} 9:15 AM,u{n}@example.org,https://example.org/a/{n},To be done\n"
        for n in range(9)
    )
    assert load(tmp_path, "a.csv", "text,label,key,when,from,link,state\n" + "".join(rows)).notes == []


def test_a_pair_needs_both_of_its_texts(tmp_path):
    dataset = load(tmp_path, "a.csv", "question,query,label\none,two,a\n", pair_column="query")
    assert pairs(dataset) == [(("one", "two"), "a")]
    with pytest.raises(DataError, match=r"line 3: the pair \(column 'b'\) is empty"):
        load(tmp_path, "a.csv", "text,b,label\none,two,a\nthree,,b\n", pair_column="b")
    with pytest.raises(DataError, match="named twice"):
        load(tmp_path, "a.csv", "text,b,label\none,two,a\n", text_column="text", pair_column="text")


def test_settings_that_are_not_used_leave_the_stored_form_as_it_was():
    assert DataSettings(text_column=["body"]).model_dump() == {
        **dict.fromkeys(("train", "test", "label_column", "group_column", "folds", "validation_fraction", "encoding")),
        **{"text_column": "body", "test_fraction": 0.2, "split_seed": 42},
    }


TAGS = [("C#", "bug fix"), ("bug fix",), (), ("01", "C#"), ("01",)]


def tagged(spell):
    csv.writer(text := io.StringIO()).writerows(
        [("text", "tags"), *((f"t{n}", spell(list(own))) for n, own in enumerate(TAGS))]
    )
    return text.getvalue()


def flagged(yes, no):
    rows = (
        (f"t{n}", n, *(yes if name in own else no for name in ("01", "C#", "bug fix"))) for n, own in enumerate(TAGS)
    )
    return "text,id,01,C#,bug fix\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


SAME_TAGS = {
    **{f"cut at {mark!r}": tagged(mark.join) for mark in (";", ",", ", ", "|", " | ", "\n", "、")},
    "cut at hashes": tagged(lambda own: "#".join(own[::-1] if own[:1] == ["C#"] else own)),
    "by hand": tagged(lambda own: ";,"["01" in own].join(own * 2) + ";"),
    "Python": tagged(repr),
    "Python's tuples": tagged(lambda own: repr(tuple(own))),
    "Python's sets": tagged(lambda own: repr(set(own))),
    "Stack Exchange": tagged(lambda own: "".join(f"<{each}>" for each in own)),
    "NumPy": tagged(lambda own: repr(own).replace(",", "")),
    "JSON in a cell": tagged(json.dumps),
    "Label Studio's CSV": tagged(lambda own: json.dumps({"choices": own}) if own[1:] else "".join(own)),
    "PostgreSQL": tagged(lambda own: "{" + ",".join(f'"{each}"' if " " in each else each for each in own) + "}"),
    "JSON": "".join(json.dumps({"text": f"t{n}", "labels": own or None}) + "\n" for n, own in enumerate(TAGS)),
    **{f"columns of {yes}": flagged(yes, no) for yes, no in [(1, 0), (1.0, 0.0), ("TRUE", "False"), ("x", "")]},
}


@pytest.mark.parametrize("name", SAME_TAGS)
def test_several_labels_read_alike_however_they_are_written(tmp_path, name):
    assert [row.label for row in load(tmp_path, "a.csv", SAME_TAGS[name], multi_label=True).train] == TAGS


@pytest.mark.parametrize(
    ("cells", "settings", "labels"),
    [
        (["Bills, overdue;Cards", "Bills, overdue", "Cards"], {}, ["Bills, overdue", "Cards"]),
        (["python pandas", "pandas", "python", "sql python"], {}, ["pandas", "python", "sql"]),
        (["lost card", "late fee", "lost card"], {}, ["late fee", "lost card"]),
        (["[0 3]", "[3]", "[0, 12]"], {}, ["0", "12", "3"]),
        (["Bills, overdue", "a/b"], {"label_separator": "/"}, ["Bills, overdue", "a", "b"]),
        (["[old] pay;fee", "fee", "(none)"], {}, ["(none)", "[old] pay", "fee"]),
    ],
)
def test_a_cell_is_cut_only_where_the_file_calls_for_it(tmp_path, cells, settings, labels):
    content = "text,label\n" + "".join(f't,"{cell}"\n' for cell in cells)
    assert load(tmp_path, "a.csv", content, multi_label=True, **settings).labels == labels


def test_columns_of_labels_can_be_named_and_a_stray_value_costs_no_column(tmp_path):
    assert load(tmp_path, "a.csv", flagged(1, 0), multi_label=True, label_column=["01", "c#"]).labels == ["01", "C#"]
    slots = load(
        tmp_path, "a.csv", "text,tag 1,tag 2\nt,b,a\nu,a,\n", multi_label=True, label_column=["tag 1", "tag 2"]
    )
    assert pairs(slots) == [("t", ("a", "b")), ("u", ("a",))]
    with pytest.raises(DataError, match=r"line 7: the label \(column 'C#'\) is '2', and not 0 or 1"):
        load(tmp_path, "a.csv", flagged(1, 0) + "t,9,0,2,0\n", multi_label=True)
    late = "text,a,b,c\n" + "t,1,0,\n" * 5000 + "t,0,1,x\n"
    assert load(tmp_path, "a.csv", late, multi_label=True).labels == ["a", "b", "c"]


ROWS = [("NA", "the lamp, the desk and all"), ("01", "a fee was added"), ("NA", "it is late"), ("01", "I paid twice")]
TSV = "".join(f"{label}\t{text}\n" for label, text in ROWS)
CSV = "".join(f'{label},"{text}"\n' for label, text in ROWS)
HEADERLESS = {
    "a.tsv": TSV,
    "tabs.txt": TSV.replace("\n", "\t\r\n"),
    "a.csv": CSV,
    "semicolons.csv": TSV.replace("\t", ";").encode("utf-16"),
    "title.csv": "Tickets, spring\n".replace(", ", " ") + ",\n" + CSV,
    "hint.csv": "sep=;\n" + TSV.replace("\t", ";"),
    "ids.tsv": "".join(f"{n}\t{text}\t{label}\tid{n}\n" for n, (label, text) in enumerate(ROWS)),
}


@pytest.mark.parametrize("name", HEADERLESS)
def test_a_file_with_no_header_keeps_its_first_row(tmp_path, name):
    assert pairs(load(tmp_path, name, HEADERLESS[name], no_header=True)) == [row[::-1] for row in ROWS]


def test_following_our_advice_on_a_missing_header_costs_no_row(tmp_path):
    (tmp_path / "a.tsv").write_text(TSV.replace("NA", "question"))
    book = saved(
        workbook(Data=[("question" if label == "NA" else label, text) for label, text in ROWS]), tmp_path / "a.xlsx"
    )
    for path in (tmp_path / "a.tsv", book):
        for settings in ({}, {"text_column": "2", "label_column": "1"}):
            with pytest.raises(DataError, match=r"no header row\. Use --no-header --text-column 2 --label-column 1,"):
                pairs_in(path, **settings)
        assert len(pairs_in(path, no_header=True, text_column=2, label_column=1)) == 4
    assert "--no-header" in load(tmp_path, "a.tsv", TSV, text_column=ROWS[0][1], label_column="NA").notes[0]
    assert "looks like a header" in load(tmp_path, "a.tsv", "label\ttext\n" + TSV, no_header=True).notes[1]


def test_without_a_header_nothing_is_guessed_that_is_not_clear(tmp_path):
    with pytest.raises(DataError, match=r"cannot tell which column holds the text\. Its columns are '1', '2', '3'"):
        load(tmp_path, "a.tsv", "".join(f"{text}\t{text} too\t{label}\n" for label, text in ROWS), no_header=True)
    with pytest.raises(DataError, match="line 1: 3 fields, but most rows have 2"):
        load(tmp_path, "a.csv", TSV.replace("\t", ","), no_header=True)


@pytest.mark.parametrize("spell", [json.dumps, lambda flags: json.dumps(str(flags).replace(",", ""))])
def test_vectors_of_flags_are_read_by_position(tmp_path, spell):
    lines = (f'{{"text": "t", "labels": {spell(flags)}}}\n' for flags in ([0, 1, 1], [0, 0, 0], [1, 0, 0]))
    dataset = load(tmp_path, "a.jsonl", "".join(lines), multi_label=True)
    assert ([row.label for row in dataset.train], "by position" in dataset.notes[0]) == ([("1", "2"), (), ("0",)], True)


def test_a_label_that_a_list_shows_to_be_whole_is_not_cut_and_a_doubtful_cut_is_said(tmp_path):
    rows = [
        {"text": "t", "label": each} for each in ("Bills, overdue", {"choices": ["Bills, overdue", "Cards"]}, "Room #1")
    ]
    assert load(tmp_path, "a.json", json.dumps(rows), multi_label=True).labels == [
        "Bills, overdue",
        "Cards",
        "Room #1",
    ]
    assert "cut at ','" in load(tmp_path, "a.json", json.dumps(rows[::2]), multi_label=True).notes[0]


def test_a_column_of_flags_with_a_usual_name_hides_no_other(tmp_path):
    content = "text,toxic,target\nt,1E+00,0\nu,0,1\n"
    assert pairs(load(tmp_path, "a.csv", content, multi_label=True)) == [("t", ("toxic",)), ("u", ("target",))]


def test_a_first_row_with_no_label_is_no_title_and_a_line_with_no_separator_is_named(tmp_path):
    rows = "no label here,\n" + "the lamp is late,a\nthe fee is wrong,b\n" * 10
    assert len(load(tmp_path, "a.csv", rows, no_header=True, multi_label=True).train) == 21
    assert "no ',' on line 23" in load(tmp_path, "a.csv", f"text,label\n{rows}```\n", multi_label=True).notes[0]


def test_a_sheet_is_chosen_by_the_plain_names(tmp_path):
    book = workbook(Legend=[("Label", "Title"), ("a", "The first")], Data=[("text", "label"), ("t", "a")])
    assert pairs_in(saved(book, tmp_path / "a.xlsx")) == [("t", "a")]


def test_rows_are_left_out_on_request_and_counted(tmp_path):
    content = "text,label\none,a\n,a\nthree,\nfour,-\nfive,b\n"
    with pytest.raises(DataError, match=r"line 3: the text .* --skip-empty"):
        load(tmp_path, "a.csv", content)
    assert "use --skip-label=-." in load(tmp_path, "a.csv", content, skip_empty=True).notes[-1]
    dataset = load(tmp_path, "a.csv", content, skip_empty=True, skip_label="-")
    assert pairs(dataset) == [("one", "a"), ("five", "b")]
    assert ["left out: 2, first at" in dataset.notes[0], "'-' are left out: 1." in dataset.notes[1]] == [True, True]
    dataset = load(tmp_path, "a.csv", content, skip_empty=True, skip_label=["-", "typo"], multi_label=True)
    assert pairs(dataset) == [("one", ("a",)), ("four", ()), ("five", ("b",))]
    assert "No row has the label 'typo'" in dataset.notes[1]


@pytest.mark.parametrize(("labels", "notes"), [([-1, 0, 1, 2], 1), ([-1, 0, 1], 0), ([0, 1, 2], 0)])
def test_minus_one_is_a_class_and_is_pointed_out_beside_a_number_above_one(tmp_path, labels, notes):
    dataset = load(tmp_path, "a.csv", "text,label\n" + "".join(f"t,{label}\n" for label in labels))
    assert (dataset.labels, len(dataset.notes)) == (list(map(str, labels)), notes)
