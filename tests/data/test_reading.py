import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rungway.data.dataset import load_dataset
from rungway.data.decoding import CHUNK
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from rungway.data.splits import make_splits
from tests.data.helpers import load, pairs
from tests.support import shared

ROWS = [("null", "None"), ('say "hi", twice', "NA"), ("two\nlines", "01"), ("café", "1"), ("=SUM(A1)", "1.0")]
CSV = 'text,label\nnull,None\n"say ""hi"", twice",NA\n"two\nlines",01\ncafé,1\n=SUM(A1),1.0\n'
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def separated(mark):
    return CSV.replace(",", mark).replace(f'""{mark} twice', '"", twice')


SAME_DATA = {
    "clean.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "utf16-be.csv": f"\ufeff{CSV}".encode("utf-16-be"),
    "utf32.csv": CSV.encode("utf-32"),
    "symbols-first.csv": "*** ### ***\n" + CSV,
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
    "joined-with-marks.csv": "\ufeff" + CSV.replace("café", "\ufefftext,label\ncafé"),
    "dos.csv": "\ufeff\ufeff" + CSV + "\x1a",
    "two-marks-and-quotes.csv": "\ufeff\ufeff" + CSV.replace("text,label", '"text","label"'),
    "joined.jsonl": "".join(f"\ufeff{json.dumps(record)}\n" for record in RECORDS),
    "utf16.jsonl": "\r\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS).encode("utf-16"),
    "json.txt": json.dumps(RECORDS, indent=2),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "lines.json": "\r\n".join(map(json.dumps, RECORDS)),
    "jq.jsonl": "".join(f"{json.dumps(record, indent=2)}\n" for record in RECORDS),
    "joined-without-a-line-end.jsonl": "\n".join(map(json.dumps, RECORDS)).replace("}\n{", "}{", 1),
    "commas.jsonl": "".join(f"{json.dumps(record)},\n" for record in RECORDS),
    "two-marks.json": "\ufeff\ufeff" + json.dumps(RECORDS, indent=2),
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


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_reads_whatever_its_encoding_and_row_groups(tmp_path, encoding):
    options = {"use_dictionary": ["label"], "column_encoding": {"text": encoding}, "row_group_size": 2}
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "data.parquet", **options)
    assert pairs(load_dataset(DataSettings(train=str(tmp_path / "data.parquet")))) == ROWS


def test_a_second_byte_order_mark_does_not_hide_a_fasttext_label(tmp_path):
    assert pairs(load(tmp_path, "a.txt", "\ufeff\ufeff__label__a hi\n__label__b ho\n")) == [("hi", "a"), ("ho", "b")]


def test_json_numbers_keep_their_spelling(tmp_path):
    lines = "\n".join(f'{{"text": "t", "label": {label}}}' for label in ("1", "1.0", "1.50", "true"))
    assert load(tmp_path, "data.jsonl", lines).labels == ["1", "1.0", "1.50", "true"]


def test_tsv_without_quoting_keeps_its_quotation_marks(tmp_path):
    dataset = load(tmp_path, "data.tsv", 'text\tlabel\n"opens only\ta\nplain\tb\ncloses only"\ta\n')
    assert pairs(dataset) == [('"opens only', "a"), ("plain", "b"), ('closes only"', "a")]


def test_a_field_may_be_longer_than_the_csv_modules_default(tmp_path):
    assert len(load(tmp_path, "data.csv", f"text,label\n{'x' * 200_000},a\n").train[0].text) == 200_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("text", ["naïve", "€5", "não há ação", "°C ±5 ½", "£20", "é è à", "Spaß… für alle"])
def test_accents_and_symbols_are_read_however_few_or_dense(tmp_path, text, rows, encoding):
    dataset = load(tmp_path, "a.csv", ("text,label\n" + f"{text},a\n" * rows).encode(encoding))
    assert pairs(dataset) == [(text, "a")] * rows
    assert ["Windows-1252" in note for note in dataset.notes] == [True] * (encoding == "cp1252")


@pytest.mark.parametrize("text", ["„Spaß“", "LIVRÉ\xa0!", "«\xa0expédié\xa0»", "«\xa0voilà\xa0»", "SÍ…", "“aquí…”"])
def test_windows_text_that_is_valid_utf8_by_chance_is_read(tmp_path, text):
    rows = [(text, "a"), ("déjà vu, très élégant", "b")]
    content = "text;label\n" + "".join(f"{text};{label}\n" for text, label in rows)
    assert pairs(load(tmp_path, "a.csv", content.encode("cp1252"))) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_character_may_be_cut_anywhere_by_the_end_of_the_encodings_sample(tmp_path, encoding):
    for padding in range(4):
        text = "x" * padding + "😀" * (CHUNK // 4)
        assert pairs(load(tmp_path, "a.csv", f"text,label\n{text},a".encode(encoding))) == [(text, "a")]


@pytest.mark.parametrize(
    ("text", "encoding", "line"),
    [("配送が遅い", "shift_jis", 2), ("送货太慢了", "gbk", 2), ("доставка", "cp1251", 2), ("café", "utf-16-le", 1)],
)
def test_another_encoding_needs_to_be_named(tmp_path, text, encoding, line):
    content = f"text,label\n{text},a\n".encode(encoding)
    with pytest.raises(DataError, match=f"line {line}: .*--encoding"):
        load(tmp_path, "data.csv", content)
    assert pairs(load(tmp_path, "data.csv", content, encoding=encoding)) == [(text, "a")]


@pytest.mark.parametrize("text", ["注文した商品が届きません", "请给我退款\uff0c谢谢"])
def test_utf16_without_a_mark_is_named_in_any_script(tmp_path, text):
    with pytest.raises(DataError, match=r"line 1: .*--encoding utf-16-le"):
        load(tmp_path, "a.csv", f"text,label\n{text},a\n".encode("utf-16-le"))


def test_a_byte_order_mark_outranks_the_named_encoding(tmp_path):
    assert pairs(load(tmp_path, "a.csv", CSV.encode("utf-16"), encoding="cp1251")) == ROWS


def test_a_text_that_declares_an_encoding_does_not_decide_the_files(tmp_path):
    text = "café <meta charset=windows-1252>"
    assert pairs(load(tmp_path, "a.csv", f"text,label\n{text},a\n")) == [(text, "a")]


@pytest.mark.parametrize("gap", [0, CHUNK // 1000 + 1])
@pytest.mark.parametrize("text", ["it\u2019s", "reçu", "数据", "😀", "Nguyễn", "București", "Δt", "5 λ", "할"])
def test_mixed_encodings_are_refused_by_line_in_either_order(tmp_path, text, gap):
    utf8, windows = f"{text},a\n".encode(), "déjà vu,b\n".encode("cp1252")
    plain = (f"{'x' * 1000},a\n" * gap).encode()
    with pytest.raises(DataError, match=f"line {gap + 3}: .* though line 2 holds UTF-8, so encodings are mixed"):
        load(tmp_path, "a.csv", b"text,label\n" + utf8 + plain + windows)
    with pytest.raises(DataError, match=f"line 2: .* though line {gap + 3} holds UTF-8, so encodings are mixed"):
        load(tmp_path, "a.csv", b"text,label\n" + windows + plain + utf8)


@pytest.mark.parametrize("appended", [b"b,late row\r\n", b"b,one\nb,two\n"])
def test_utf16_with_plain_rows_appended_is_refused_by_line(tmp_path, appended):
    with pytest.raises(DataError, match=r"line 4: .* encodings are mixed"):
        load(tmp_path, "a.csv", "label,text\r\na,first\r\nb,second\r\n".encode("utf-16") + appended)


def test_utf16_whose_last_letter_holds_the_byte_of_a_line_end_is_read(tmp_path):
    assert load(tmp_path, "a.csv", "label,text\na,上\nb,ਪੰਜਾਬੀ".encode("utf-16")).train[1].text == "ਪੰਜਾਬੀ"


@pytest.mark.parametrize(
    ("name", "line"), [("enc-english-utf8-then-1252.csv", "92"), ("enc-utf8-then-1252.csv", r"\d+")]
)
def test_the_shared_files_with_mixed_encodings(name, line):
    with pytest.raises(DataError, match=f"line {line}: .* encodings are mixed") as refusal:
        load_dataset(DataSettings(train=str(shared(f"inputs/reports/{name}"))))
    assert "--encoding" not in str(refusal.value)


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
        ("a.json", '[{"text": "a", "label": "b"},', "line 1: not valid JSON .* may be cut off"),
        ("a.json", '[\n{"text": "a", "label": "b"},\n{"text": oops}\n]', "line 3: not valid JSON .* at 'oops}'"),
        ("a.json", '[\n{"text": "a", "label": "b"},\n{"text": "a"}\n]', "record 2: the label .* is empty"),
        ("a.jsonl", '{"text": oops}\n{"text": "a", "label": "b"}\n', "line 1: not valid JSON"),
        ("a.jsonl", '{\n"text": "a", "label": "b"\n}\n{\n"text": "a"\n}\n', "line 4: the label .* is empty"),
        ("a.jsonl", '{\n"text": "a", "label": "b"\n}\n{\n"text": oops\n}\n', "line 5: not valid JSON"),
        ("a.json", '[{"text": "a", "label": "b"}]\n' * 2, "line 1: this list of rows is not the whole file"),
        ("a.csv", CSV.encode("utf-16")[:-1], "UTF-16, it is cut off"),
        ("a.json", "text,label\na,b\n", "line 1: not valid JSON"),
        ("a.json", '[{"text": "a", "label": "b"}]\n]', "line 2: not valid JSON"),
        ("a.json", "```json\n[]\n```", r"line 1: not valid JSON .* at '```json'"),
        ("a.jsonl", '{"text": "a", "label": "b", "more": ["\\ud83d"]}', "line 1: .* half of a character"),
        ("a.csv", "<!DOCTYPE html>\n<title>Sign in</title>", "a web page"),
        ("a.csv", "text,toxic,threat\na,0,1\nb,1,1\n", "'toxic', 'threat' look like one 0/1 column for each label"),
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
    assert pairs(dataset)[::3] == [
        ("null", "None"),
        ("NA", "NA"),
        ("plain one", "1"),
        ("naïve 数据", "1.0"),
    ]


def test_unseen_padding_is_no_part_of_a_label_and_near_twins_are_named(tmp_path):
    dataset = load(tmp_path, "a.csv", "text,label\na,\u200bno reply\xa0\nb,no reply\nc,no\xa0reply\n")
    assert dataset.labels == ["no reply", "no\xa0reply"]
    assert "differ only in spacing" in dataset.notes[0]


@pytest.mark.parametrize(
    ("labels", "noted"),
    [
        (["bug", "ui", "bug;ui"], True),
        (["bug|ui", "ui|docs", "bug | docs"], True),
        (["['bug']", "['bug', 'ui']", "['ui']"], True),
        (["bug", "ui", "bug, ui"], True),
        (["Bills, overdue", "Bills", "Cards, lost"], False),
    ],
)
def test_several_labels_in_one_cell_are_pointed_out(tmp_path, labels, noted):
    dataset = load(tmp_path, "a.csv", "text,label\n" + "".join(f'a,"{label}"\n' for label in labels))
    assert dataset.labels == sorted(labels)
    assert ["several labels in one cell" in note for note in dataset.notes] == [True] * noted


def test_one_of_several_flag_columns_can_be_chosen(tmp_path):
    assert load(tmp_path, "a.csv", "text,toxic,threat\na,0,1\nb,1,1\n", label_column="toxic").labels == ["0", "1"]


def test_a_test_label_that_training_spells_otherwise_is_shown_both_ways(tmp_path):
    (tmp_path / "test.csv").write_text("text,label\nd,SPAM\n")
    dataset = load(tmp_path, "a.csv", "text,label\na,spam\nb,spam\nc,ham\n", test=str(tmp_path / "test.csv"))
    with pytest.raises(DataError, match=r"test.csv, line 2: the label 'SPAM' does not occur .*, which has 'spam'"):
        make_splits(dataset, DataSettings(), [0])


def test_what_lies_past_the_first_chunk_counts_as_much(tmp_path):
    rows = CHUNK // 1000 + 1
    start = ("text,label\r\n" + f"{'x' * 1000},a\r\n" * rows).encode()
    assert pairs(load(tmp_path, "a.csv", start + "café,b".encode("cp1252")))[-1] == ("café", "b")
    with pytest.raises(DataError, match=f"line {rows + 3}: the text is not valid UTF-8"):
        load(tmp_path, "a.csv", start + "é,b\r\n".encode() + b"\x81,b")
    lines = [json.dumps({"text": "x" * 1000, "label": "a"})] * rows
    with pytest.raises(DataError, match=f"line {rows + 1}: not valid JSON"):
        load(tmp_path, "a.jsonl", "\n".join([*lines, "{oops}", *lines]))


def test_a_folder_is_not_a_dataset(tmp_path):
    with pytest.raises(DataError, match="this is a folder"):
        load_dataset(DataSettings(train=str(tmp_path)))
