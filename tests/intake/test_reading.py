import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from intake.dataset import load_dataset
from intake.errors import DataError
from intake.settings import DataSettings
from tests.support import shared

ROWS = [("null", "None"), ('say "hi", twice', "NA"), ("two\nlines", "01"), ("café", "1"), ("=SUM(A1)", "1.0")]
CSV = 'text,label\nnull,None\n"say ""hi"", twice",NA\n"two\nlines",01\ncafé,1\n=SUM(A1),1.0\n'
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def separated(mark):
    return CSV.replace(",", mark).replace(f'""{mark} twice', '"", twice')


def load(tmp_path, name, content, **settings):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(DataSettings(train=str(path), **settings))


def pairs(dataset):
    return [(row.text, row.label) for row in dataset.train]


SAME_DATA = {
    "clean.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "unmarked-utf16.csv": CSV.encode("utf-16-le"),
    "windows.csv": CSV.encode("cp1252"),
    "semicolons.csv": separated(";"),
    "pipes.txt": separated("|"),
    "tabs.tsv": separated("\t"),
    "excel-hint.csv": "sep=;\n" + separated(";"),
    "title.csv": "Tickets, spring\n\n" + CSV,
    "padded-title.csv": "Tickets,\n,\n" + CSV + ",\n\n",
    "header.CSV": CSV.replace("text,label", " TEXT ,Label "),
    "typed.csv": CSV.replace("text,label", "text, label").replace(",NA", ", NA"),
    "other-names.csv": CSV.replace("text,label", "Message,Category"),
    "trailing-separator.csv": CSV.replace("label\n", "label,\n").replace("None\n", "None,\n"),
    "joined.csv": CSV.replace("café", "text,label\ncafé"),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "lines.json": "\r\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({key: [record[key] for record in RECORDS] for key in ("text", "label")}),
    "pandas.json": json.dumps({key: dict(enumerate(each[key] for each in RECORDS)) for key in ("text", "label")}),
    "split.json": json.dumps({"columns": ["text", "label"], "data": ROWS}),
}


@pytest.mark.parametrize("name", SAME_DATA)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name):
    assert pairs(load(tmp_path, name, SAME_DATA[name])) == ROWS


def test_parquet_reads_and_hashes_like_csv(tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "data.parquet")
    dataset = load_dataset(DataSettings(train=str(tmp_path / "data.parquet")))
    assert pairs(dataset) == ROWS
    assert dataset.sha256() == load(tmp_path, "a.csv", CSV).sha256() != load(tmp_path, "b.csv", CSV + "x,1\n").sha256()


def test_json_numbers_keep_their_spelling(tmp_path):
    lines = "\n".join(f'{{"text": "t", "label": {label}}}' for label in ("1", "1.0", "1.50", "true"))
    assert load(tmp_path, "data.jsonl", lines).labels == ["1", "1.0", "1.50", "true"]


def test_tsv_without_quoting_keeps_its_quotation_marks(tmp_path):
    dataset = load(tmp_path, "data.tsv", 'text\tlabel\n"opens only\ta\nplain\tb\ncloses only"\ta\n')
    assert pairs(dataset) == [('"opens only', "a"), ("plain", "b"), ('closes only"', "a")]


def test_a_field_may_be_longer_than_the_csv_modules_default(tmp_path):
    assert len(load(tmp_path, "data.csv", f"text,label\n{'x' * 200_000},a\n").train[0].text) == 200_000


def test_another_script_needs_its_encoding_named(tmp_path):
    content = "text,label\n配送が遅い,苦情\n".encode("shift_jis")
    with pytest.raises(DataError, match=r"line 2.*--encoding"):
        load(tmp_path, "data.csv", content)
    assert pairs(load(tmp_path, "data.csv", content, encoding="shift_jis")) == [("配送が遅い", "苦情")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\n"two\nlines",a\nno label,\n', r"a.csv, line 4: the label .* is empty"),
        ("a.csv", "text,label\nfine,a\n ,b\n", r"line 3: the text .* is empty"),
        ("a.csv", "text,label\nfine,a\nfine,a\none, two,b\n", r"line 4: 3 fields, but the header has 2"),
        ("a.csv", 'text,label\nfine,a\n"never closed,b\nmore,a\n', r"line 3: a quoted value does not end"),
        ("a.csv", "", "empty"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", b"PK\x03\x04rest", "Excel workbook"),
        ("a.csv", "text,label\ncafé,a\nnaïve,a\n".encode() + b"\xff,b\n", "line 4: the text is not valid UTF-8"),
        ("a.csv", "title,body,message,label\na,b,c,d\n", r"'body' and 'message' could each be the text"),
        ("a.csv", "Text,text ,label\na,b,c\n", "could each be the text"),
        ("a.csv", "first,second\na,b\n", r"Its columns are 'first', 'second'. Choose with --text-column"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n{"text": oops}\n', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n{"text": "a", "label": ["b", "c"]}\n', r"line 2: .* is a list"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n\n{"text": "a", "label": null}\n', r"line 3: the label .* is empty"),
        ("a.json", '[{"text": "a", "label": "b"},', "never closed"),
        ("a.parquet", "text,label\n", "not a readable Parquet file"),
    ],
)
def test_bad_data_is_refused_with_file_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        load(tmp_path, name, content)


def test_a_named_column_is_found_whatever_its_case_or_padding(tmp_path):
    dataset = load(tmp_path, "a.csv", "Ticket Body,text,Team\nx,y,z\n", text_column="ticket_body", label_column=" TEAM")
    assert pairs(dataset) == [("x", "z")]


def test_padding_is_no_part_of_a_label_but_case_is(tmp_path):
    dataset = load(tmp_path, "a.csv", "text,label\n a ,spam \nb,spam\nc,Spam\n")
    assert pairs(dataset) == [(" a ", "spam"), ("b", "spam"), ("c", "Spam")]
    assert "differ only in case" in dataset.notes[0]


def test_labels_that_look_missing():
    dataset = load_dataset(DataSettings(train=str(shared("inputs/labels-like-missing.csv"))))
    assert (len(dataset.train), dataset.labels) == (10, ["01", "1", "1.0", "NA", "None"])
