from datetime import date, datetime, time, timedelta

import pytest

from rungway.data.dataset import load_dataset
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from tests.data.helpers import pairs_in, saved, workbook

HEADER = ("text", "label")
ROWS = [("null", "None"), (" two\nlines ", "01"), ("café", "question")]
SHOWN = [
    (1.0, "General", "1"),
    (0.1 + 0.2, "General", "0.3"),
    (1, "@", "1"),
    (1, "00", "01"),
    (123, "00", "123"),
    (1, "0.0", "1.0"),
    (2.675, "0.00", "2.68"),
    (1.5, "0.##", "1.5"),
    (0.255, "0%", "26%"),
    (-1234567.5, "#,##0.00", "-1,234,567.50"),
    (-5, '"$"#,##0_);[Red]\\("$"#,##0\\)', "($5)"),
    (5, "#,##0\\ [$€-407]", "5 €"),
    (7, '"P-"000', "P-007"),
    (21341234, "00000\\-0000", "02134-1234"),
    (0, '"yes";;"no"', "no"),
    (4, 'General" stars"', "4 stars"),
    (1500, "0.00E+00", "1500"),
    (True, "General", "TRUE"),
    (date(2026, 3, 2), "mm-dd-yy", "2026-03-02"),
    (date(2026, 3, 2), "dd/mm/yyyy", "02/03/2026"),
    (date(2026, 3, 2), "mmm-yy", "Mar-26"),
    (datetime.fromisoformat("2026-03-02 09:05"), "yyyy-mm-dd hh:mm", "2026-03-02 09:05"),
    (time(21, 5), "h:mm AM/PM", "9:05 PM"),
    (timedelta(hours=26), "[h]:mm:ss", "26:00:00"),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.xlsx"


def test_a_label_is_what_its_cell_displays(path):
    book = workbook(Data=[HEADER, *((number_format, value) for value, number_format, _ in SHOWN)])
    for text, label in book.active.iter_rows(min_row=2):
        label.number_format = text.value
    assert pairs_in(saved(book, path)) == [(number_format, shown) for _, number_format, shown in SHOWN]


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROWS],
        [("Tickets",), ("Exported", "today"), (), (" Text", "LABEL "), ROWS[0], (), (" ", None), *ROWS[1:]],
        [(), (None, "Comment"), *((None, text, None, label) for text, label in [("Message", "Category"), *ROWS])],
        [HEADER, ROWS[0], HEADER, *ROWS[1:]],
    ],
    ids=["clean", "titles and empty rows", "empty columns", "repeated header"],
)
def test_a_sheet_as_people_lay_it_out_reads_like_a_clean_one(path, rows):
    assert pairs_in(saved(workbook(Data=rows), path)) == ROWS


def test_a_wrong_recorded_size_drops_nothing(path):
    assert pairs_in(saved(workbook(Data=[HEADER, *ROWS]), path, [('ref="A1:B4"', 'ref="A1:A2"')])) == ROWS


def test_a_merged_label_counts_in_each_of_its_rows(path):
    book = workbook(Data=[("Tickets",), HEADER, ("a", "x"), ("b",), (), ("c",), ("d", "y")])
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("B3:B6")
    assert pairs_in(saved(book, path)) == [("a", "x"), ("b", "x"), ("c", "x"), ("d", "y")]
    book.active.append(("e",))
    with pytest.raises(DataError, match=r"data.xlsx#Data, row 8: the label .* is empty"):
        pairs_in(saved(book, path))


def test_a_formula_counts_at_its_saved_result(path):
    book = workbook(Data=[(*HEADER, "unused"), ("a", "=1+1", "=1/0"), ("b", '="x"'), (None, '=""')])
    texts = [(f'<c r="{cell}">', f'<c r="{cell}" t="str">') for cell in ("B3", "B4")]
    results = [("1+1</f><v />", "1+1</f><v>2</v>"), ('"x"</f><v />', '"x"</f><v>x</v>')]
    assert pairs_in(saved(book, path, texts + results)) == [("a", "2"), ("b", "x")]


@pytest.mark.parametrize(("label", "cause"), [("=1+1", "a formula with no saved result"), ("#N/A", "the error #N/A")])
def test_a_cell_with_no_value_is_no_label(path, label, cause):
    with pytest.raises(DataError, match=f"row 3: the label .* is {cause}"):
        pairs_in(saved(workbook(Data=[HEADER, ROWS[0], ("b", label)]), path))


def test_the_only_sheet_that_fits_is_taken(path):
    book = workbook(
        Notes=[("text",), ("read me",)], Empty=[], Blank=[HEADER], Old=[HEADER, ROWS[0]], Data=[HEADER, *ROWS]
    )
    book["Old"].sheet_state = "hidden"
    dataset = load_dataset(DataSettings(train=str(saved(book, path))))
    assert (len(dataset.train), dataset.train[0].origin) == (3, f"{path}#Data, row 2")
    assert "sheet 'Data' was read" in dataset.notes[0]
    assert pairs_in(f"{path}#old") == ROWS[:1]


def test_several_sheets_that_fit_are_named_and_can_be_chosen(path):
    saved(workbook(Train=[HEADER, *ROWS], Notes=[("read me",)], **{"Test #2": [HEADER, ROWS[1]]}), path)
    with pytest.raises(DataError, match=r"sheets 'Train', 'Test #2' could each .* 'data.xlsx#Train'"):
        pairs_in(path)
    with pytest.raises(DataError, match=r"no sheet 'Tran'. Its sheets are 'Train', 'Notes', 'Test #2'"):
        pairs_in(f"{path}#Tran")
    dataset = load_dataset(DataSettings(train=f"{path}#Train", test=f"{path}#Test #2"))
    assert (len(dataset.train), len(dataset.test)) == (3, 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xls", b"\xd0\xcf\x11\xe0rest", "an old .xls Excel workbook"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0rest", "or one with a password"),
        ("a.xlsx", b"text,label\na,b\n", "end its name with .csv"),
        ("a.xls", b"<html><table>", "a web page"),
        ("a.xls", b"PK\x03\x04rest", "end its name with .xlsx"),
        ("a.ods", b"PK\x03\x04rest", "save it as .xlsx or CSV"),
        ("a.xlsx", b"PK\x03\x04cut off", "not a readable Excel workbook"),
    ],
)
def test_a_file_that_is_not_what_its_name_says_gets_one_sentence(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=rf"\A[^\n]*{name}: .*{message}.*\Z"):
        pairs_in(tmp_path / name)


def test_rows_out_of_order_are_not_dropped_in_silence(path):
    with pytest.raises(DataError, match="row 2 is out of order"):
        pairs_in(saved(workbook(Data=[HEADER, *ROWS]), path, [('<row r="4"', '<row r="2"')]))
