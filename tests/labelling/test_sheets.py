"""Sheets as people hand them back."""

import json

import openpyxl
import pytest

from rungway.data.errors import DataError
from rungway.data.keys import row_key
from rungway.data.sheets.classes import read_classes
from rungway.data.sheets.writing import check_destination
from tests.labelling.helpers import CLASSES, Desk, tickets
from tests.support import write_csv


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path, tickets(200))


def labels_in(dataset):
    return {row.text: row.label for row in dataset.train}


def test_the_keys_in_users_sheets_stay_as_they_are():
    assert row_key("Where is  my card?") == row_key("where is my card? ") == "r92d3c7ca37aaaffe"
    assert row_key("a", "b") == "ra76de9f2d561975f" != row_key("b", "a")


@pytest.mark.parametrize(
    "saved_as", [{}, {"delimiter": ";", "encoding": "cp1252"}, {"delimiter": "\t", "encoding": "utf-16"}]
)
def test_a_sorted_half_done_sheet_with_deleted_rows_reads_like_a_clean_one(desk, saved_as):
    desk.pick("1.csv", 40)
    rows = sorted(desk.answered("1.csv"), key=lambda row: row["label"])[::2]
    expected = {row["text"]: row["label"] for row in rows[5:]}
    for row in rows:
        row |= {"text": f"{row['text']} édité", "note": "mine"}
    for row in rows[:5]:
        row["label"] = ""
    desk.save("1.csv", rows, **saved_as)

    dataset = desk.dataset()

    assert labels_in(dataset) == expected
    assert (dataset.overlay.unlabelled_rows, dataset.overlay.waiting_rows) == (185, 5)


def test_a_workbook_is_ready_to_fill_in_and_keeps_text_as_text(tmp_path):
    texts = ["=SUM(A1) is what I typed", "long " * 10_000, *(text for text, _ in tickets(8))]
    desk = Desk(tmp_path, [(text, "") for text in texts])
    write_csv(tmp_path / "pool.csv", [("007", text, "web") for text in texts], ("id", "text", "Source"))
    (tmp_path / "classes.txt").write_text("007\nBills, overdue\n=odd\n")
    desk.pick("1.xlsx", 10, classes="classes.txt")

    workbook = openpyxl.load_workbook(tmp_path / "labels" / "1.xlsx")
    tab = workbook["labels"]
    header = [cell.value for cell in tab[1]]
    assert header == ["id", "text", "Source (data)", "label", "suggested", "picked", "source", "row_key"]
    assert (tab.freeze_panes, tab["B2"].alignment.wrap_text, tab["A2"].value) == ("A2", True, "007")
    assert {cell.data_type for cell in (*tab["B"], *workbook["classes"]["A"])} == {"s"}
    assert {tab.row_dimensions[row].height for row in range(2, 12)} == {18, 409}
    [drop_down] = tab.data_validations.dataValidation
    assert (str(drop_down.sqref), drop_down.formula1) == ("D2:D11", "classes!$A$2:$A$4")
    for cell, label in zip(tab["D"][1:], ["007", "Bills, overdue"] * 5, strict=True):
        cell.value = label
    workbook.save(tmp_path / "labels" / "1.xlsx")

    dataset = desk.dataset()
    assert (set(labels_in(dataset)), dataset.labels) == (set(texts), ["007", "Bills, overdue"])
    assert list(dataset.overlay.classes) == ["007", "Bills, overdue", "=odd"]


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"label": "biling"}, {}, "line 4: 'biling' looks like a typo for 'billing'"),
        ({"label": "card arirval"}, {}, "line 4: 'card arirval' looks like a typo for 'card_arrival'"),
        ({"label": "fraud"}, {"classes": "classes.txt"}, "line 4: 'fraud' is not a class of"),
        ({"row_key": "r123"}, {}, "line 4: no row of the data has this text"),
        ({"picked": "rnadom"}, {}, "line 4: 'picked' is 'rnadom'"),
        ({"row_key": "", "text": ""}, {}, "line 4: it has a label, but neither"),
    ],
)
def test_a_fault_is_named_by_its_line(desk, change, flags, message):
    (desk.root / "classes.txt").write_text("\n".join(CLASSES))
    rows = desk.round("1.csv", 30)
    rows[2] |= change
    desk.save("1.csv", rows)
    with pytest.raises(DataError, match=message):
        desk.dataset(**flags)


def test_sorting_some_of_the_columns_is_noticed(desk):
    rows = desk.round("1.csv", 30)
    rows[0]["row_key"], rows[1]["row_key"] = rows[1]["row_key"], rows[0]["row_key"]
    desk.save("1.csv", rows)
    with pytest.raises(DataError, match=r"line 2: .* only some of the columns sorted"):
        desk.dataset()


def test_other_spellings_are_one_class_and_a_new_class_is_pointed_out(desk):
    rows = desk.round("1.csv", 30)
    for row, label in zip(rows, ["Card Arrival ", "BILLING", "fraud", "plan a", "plan b", "plan b"], strict=False):
        row["label"] = label
    desk.save("1.csv", rows)
    dataset = desk.dataset()
    assert dataset.labels == ["billing", "card_arrival", "fraud", "plan a", "plan b", "refund"]
    assert any("line 4: 'fraud' is a new class" in note for note in dataset.notes)


def test_a_later_sheet_wins_and_a_person_beats_a_model(desk):
    first, second, *_ = desk.round("2.csv", 30)
    desk.save("10.csv", [first | {"label": "later"}, second | {"label": "a guess", "source": "some-model"}])
    (desk.root / "labels" / "~$2.xlsx").write_text("Excel's lock")
    (desk.root / "labels" / "notes.md").write_text("what the classes mean")
    labels = labels_in(desk.dataset())
    assert (labels[first["text"]], labels[second["text"]]) == ("later", second["label"])

    desk.save("10.csv", [first | {"label": "this"}, first | {"label": "another"}])
    with pytest.raises(DataError, match=r"line 3: the same text has another label at .*10.csv, line 2"):
        desk.dataset()


def test_only_rows_that_are_known_to_be_random_may_score(desk):
    rows = desk.round("1.csv", 30)
    at_random = [row for row in rows if row["picked"] == "random"]
    text, label = next(row for row in tickets(200) if row[0] not in {row["text"] for row in rows})
    desk.save("by-hand.csv", [{"text": text.upper(), "label": label}])

    dataset = desk.dataset()

    assert labels_in(dataset)[text] == label
    assert {row.text for row in dataset.train if not row.only_trains} == {row["text"] for row in at_random}


def test_a_partly_labelled_file_keeps_its_labels_and_the_rest_is_the_pool(desk):
    rows = [(place, text, label * (place < 50)) for place, (text, label) in enumerate(tickets(200))]
    write_csv(desk.root / "pool.csv", [*rows, (200, "", "")], ("id", "text", "category"))
    picked = desk.round("1.csv", 20)
    dataset = desk.dataset()
    assert "category" not in picked[0]
    assert min(int(row["id"]) for row in picked) >= 50
    assert (len(dataset.train), dataset.overlay.unlabelled_rows) == (70, 130)


def test_a_column_that_only_looks_like_the_label_is_not_mixed_with_the_answers(desk):
    rows = [(place, text, "xy"[place % 2]) for place, (text, _) in enumerate(tickets(200))]
    write_csv(desk.root / "pool.csv", rows, ("id", "text", "category"))
    desk.round("1.csv", 30, label_column="none")
    assert desk.dataset(label_column="none").labels == list(CLASSES)
    with pytest.raises(DataError, match=r"'category' is read as labels.* --label-column none"):
        desk.dataset()


def test_several_labels_with_none_and_with_no_answer_yet(tmp_path):
    desk = Desk(tmp_path, tickets(60), multi_label=True)
    desk.pick("1.csv", 10)
    rows = desk.read("1.csv")[:5]
    for row, label in zip(rows, ["late fee; refund", "None", "", "refund", "late fee"], strict=True):
        row["label"] = label
    desk.save("1.csv", rows)
    labels = labels_in(desk.dataset())
    expected = [("late fee", "refund"), (), None, ("refund",), ("late fee",)]
    assert [labels.get(row["text"]) for row in rows] == expected


def test_a_pair_is_labelled_in_its_order(tmp_path):
    texts = [text for text, _ in tickets(20)]
    desk = Desk(tmp_path, [(a, b, "") for a, b in zip(texts, reversed(texts), strict=True)], pair_column="other")
    desk.save("1.csv", [{"text": texts[0], "other": texts[-1], "label": "entails"}])
    dataset = desk.dataset()
    assert ([row.input for row in dataset.train], dataset.overlay.unlabelled_rows) == ([(texts[0], texts[-1])], 19)


def test_only_a_sheet_without_answers_is_replaced(desk):
    settings, path = desk.config().data, desk.root / "labels" / "1.csv"
    desk.pick("1.csv", 10)
    check_destination(path, settings)
    rows = desk.read("1.csv")
    desk.save("1.csv", [*rows[:-1], rows[-1] | {"label": "refund"}])
    before = path.read_bytes()
    with pytest.raises(DataError, match="holds 1 answer, which would be lost"):
        desk.pick("1.csv", 10)
    assert path.read_bytes() == before
    with pytest.raises(DataError, match="is no sheet of ours"):
        check_destination(write_csv(desk.root / "other.csv", [("a text", "")]), settings)
    with pytest.raises(DataError, match="would overwrite the input"):
        check_destination(desk.root / "pool.csv", settings)


def test_only_new_answers_change_the_datas_hash(desk):
    rows = desk.round("1.csv", 30)
    before = desk.dataset().sha256()
    desk.save("1.csv", rows[::-1])
    desk.pick("2.csv", 30)
    assert desk.dataset().sha256() == before
    desk.save("2.csv", desk.answered("2.csv"))
    assert desk.dataset().sha256() != before


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("classes.txt", "bug\r\n\r\n Bills, overdue \r\n", {"bug": "", "Bills, overdue": ""}),
        ("classes.csv", '\ufefflabel\nbug\n"Bills, overdue"\n', {"bug": "", "Bills, overdue": ""}),
        ("classes.csv", "Description;Label\nIt broke;bug\n;other\n", {"bug": "It broke", "other": ""}),
        ("classes.json", json.dumps([{"label": "bug", "description": "It broke"}]), {"bug": "It broke"}),
    ],
)
def test_a_list_of_classes_as_people_write_it(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content, newline="")
    assert read_classes(str(tmp_path / name), "NFC") == expected


def test_an_unanswered_sheet_leaves_the_hash_of_a_sampled_pool(desk, monkeypatch):
    monkeypatch.setattr("rungway.data.sheets.draw.SAMPLE_ROWS", 20)
    desk.round("1.csv", 10)
    before = desk.dataset().sha256()
    desk.pick("2.csv", 10)
    assert desk.dataset().sha256() == before


def test_two_formats_of_one_sheet_may_not_disagree(desk):
    rows = desk.round("1.csv", 10)
    desk.save("1.tsv", rows, delimiter="\t")
    assert len(desk.dataset().train) == 10
    desk.save("1.csv", [rows[0] | {"label": "another"}])
    with pytest.raises(DataError, match=r"1.tsv, line 2: the same text has another label at .*1.csv, line 2"):
        desk.dataset()


def test_an_unlabelled_test_row_takes_neither_a_picked_label_nor_a_models(desk):
    rows = desk.round("1.csv", 30)
    at_random = [row for row in rows if row["picked"] == "random"]
    at_random[0]["source"] = "some-model"
    desk.save("1.csv", rows)
    sides = [(text, "train") for text, _ in tickets(200)] + [(row["text"], "test") for row in rows]
    write_csv(desk.root / "pool.csv", sides, ("text", "split"))
    assert {row.text for row in desk.dataset(split_column="split").test} == {row["text"] for row in at_random[1:]}


def test_texts_of_no_class_need_no_place_in_the_list_and_only_random_ones_check_a_rule(desk):
    (desk.root / "classes.txt").write_text("billing\nrefund")
    flags = {"classes": "classes.txt", "unknown_label": "card_arrival"}
    rows = [*desk.round("1.csv", 50, **flags), *desk.round("2.csv", 50, **flags)]
    unknown = desk.dataset(**flags).unknown
    expected = {row["text"] for row in rows if (row["label"], row["picked"]) == ("card_arrival", "random")}
    assert {row.text for side in ("train", "validation", "test") for row in unknown[side]} == expected != set()


def test_a_correction_wins_whatever_its_sheet_is_called_and_another_change_is_noted(desk):
    first, second, *_ = desk.round("batch.csv", 30)
    desk.save("audit.csv", [first | {"label": "fixed", "old_label": first["label"], "picked": "suspect"}])
    desk.save("a-copy.csv", [second | {"label": "overruled"}])
    dataset = desk.dataset()
    assert (labels_in(dataset)[first["text"]], labels_in(dataset)[second["text"]]) == ("fixed", second["label"])
    assert any("changes: 1." in note and "a-copy.csv, line 2 is overridden by" in note for note in dataset.notes)


@pytest.mark.parametrize(("own_classes", "own_rows_score"), [(CLASSES, True), (["refund"], False)])
def test_a_files_own_labels_score_only_if_they_are_like_the_random_ones(tmp_path, own_classes, own_rows_score):
    desk = Desk(tmp_path, tickets(600))
    rows = [(at, text, label * (at < 200 and label in own_classes)) for at, (text, label) in enumerate(tickets(600))]
    write_csv(tmp_path / "pool.csv", rows, ("id", "text", "label"))
    desk.round("1.csv", 100)
    assert {row.only_trains for row in desk.dataset().train[:-100]} == {not own_rows_score}


def test_a_sheet_that_is_given_as_the_data_keeps_its_picks_from_scoring(desk):
    rows = desk.round("1.csv", 30)
    dataset = desk.dataset(data="labels/1.csv", labels="")
    assert [row.only_trains for row in dataset.train] == [row["picked"] != "random" for row in rows]


def test_a_text_file_has_a_text_on_each_line(desk):
    texts = ["Hello, where is my card?", 'It says "declined", twice, today', *(text for text, _ in tickets(8))]
    (desk.root / "pool.txt").write_text("\n".join(texts))
    assert {question.row.text for question in desk.pick("1.csv", 10, data="pool.txt").questions} == set(texts)


def test_a_renamed_class_leaves_the_drop_down_and_a_number_finds_its_zeros(desk):
    rows = desk.round("1.csv", 30)
    desk.pick("2.xlsx", 5)
    desk.save("1.csv", [row | {"label": "007" if row["label"] == "refund" else row["label"]} for row in rows])
    assert desk.pick("3.csv", 5).classes == ["007", "billing", "card_arrival"]
    desk.save("3.csv", [row | {"label": "7", "suggested": "007"} for row in desk.read("3.csv")])
    assert desk.dataset().labels == ["007", "billing", "card_arrival"]


@pytest.mark.parametrize("content", ["", "bug, praise, other", "bug,It broke\npraise,It works"])
def test_a_list_that_would_be_misread_is_refused(tmp_path, content):
    (tmp_path / "classes.csv").write_text(content)
    with pytest.raises(DataError, match=r"one .*on each line"):
        read_classes(str(tmp_path / "classes.csv"), "NFC")


def test_labels_in_the_wrong_column_outlive_their_sheet(desk):
    desk.pick("1.csv", 10)
    desk.save("1.csv", [row | {"suggested": "refund"} for row in desk.read("1.csv")])
    typed = desk.read("1.csv")
    desk.pick("1.csv", 5, labels="")
    [copy] = (desk.root / "labels").glob(".1.*.csv")
    assert (desk.read(copy.name), len(desk.read("1.csv"))) == (typed, 5)
    desk.save("1.csv", desk.answered("1.csv"))
    assert desk.dataset().overlay.waiting_rows == 0
