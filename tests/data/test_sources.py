"""Files as they come: packed, in folders, from annotation tools, and with splits of their own."""

import bz2
import gzip
import io
import json
import lzma
import re
import tarfile
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rungway.data.dataset import load_dataset
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from tests.data.helpers import load, pairs, pairs_in, saved, workbook, zipped
from tests.support import shared

ROWS = [("the lamp, is late", "NA"), ("the café is shut", "NA"), ("a fee was added", "01"), ("I paid it twice", "01")]


def as_csv(rows):
    return "text,label\n" + "".join(f'"{text}",{label}\n' for text, label in rows)


def as_parquet(table):
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


def as_files(rows, above=""):
    return {f"{above}{label}/{n}.txt": text + "\n" for n, (text, label) in enumerate(rows)}


def task(text, *annotations):
    made = [
        {"result": [{"from_name": "mood", "type": "choices", "value": {"choices": each}}] * bool(each)}
        if isinstance(each, list)
        else each
        for each in annotations
    ]
    return {"id": 1, "data": {"text": text}, "annotations": made, "predictions": []}


CSV = as_csv(ROWS).encode()
SAME_DATA = {
    "a.csv.gz": gzip.compress(CSV),
    "misnamed.csv": gzip.compress(CSV),
    "a.csv.bz2": bz2.compress(CSV),
    "a.tsv.xz": lzma.compress("".join(f"{a}\t{b}\n" for a, b in [("text", "label"), *ROWS]).encode("utf-16")),
    "a.parquet.gz": gzip.compress(as_parquet(pa.table(list(zip(*ROWS, strict=True)), names=["text", "label"]))),
    "a.zip": zipped({"a.csv": CSV}),
    "from-a-mac.zip": zipped({"x/a.csv": CSV, "__MACOSX/x/._a.csv": "\0", "x/.DS_Store": "\0", "x/README": "Hello"}),
    "classes.zip": zipped(as_files(ROWS, "tickets/") | {"tickets/01/Thumbs.db": "\0"}),
    "fasttext.txt": "".join(f"__label__{label} {text}\r\n" for text, label in ROWS),
    "fasttext.train": "".join(f"{text}\t__label__{label}\n\n" for text, label in ROWS),
    "doccano.jsonl": "".join(json.dumps({"id": 1, "text": a, "label": [b], "Comments": []}) + "\n" for a, b in ROWS),
    "old-doccano.jsonl": "".join(json.dumps({"id": 1, "data": a, "label": [b]}) + "\n" for a, b in ROWS),
    "label-studio.json": json.dumps([task(text, [label]) for text, label in ROWS]),
    "label-studio-min.json": json.dumps([{"text": a, "sentiment": {"choices": [b]}} for a, b in ROWS]),
    "lists.json": json.dumps(ROWS),
    "lists-with-header.json": json.dumps([("text", "label"), *ROWS]),
    "single-quoted.csv": "".join(f"'{a}','{b}'\n" for a, b in [("text", "label"), *ROWS]),
    "some-single-quoted.csv": "text,label\n" + "".join(f"{repr(a) if ',' in a else a},{b}\n" for a, b in ROWS),
}


@pytest.mark.parametrize("name", SAME_DATA)
def test_a_file_as_it_comes_reads_like_a_clean_one(tmp_path, name):
    assert sorted(pairs(load(tmp_path, name, SAME_DATA[name]))) == sorted(ROWS)


def test_a_packed_workbook_and_a_folder_of_classes(tmp_path):
    book = saved(workbook(Data=[("text", "label"), *ROWS]), tmp_path / "a.xlsx").read_bytes()
    assert pairs(load(tmp_path, "a.zip", zipped({"a.xlsx": book}))) == ROWS
    with pytest.raises(DataError, match=r"end its name with \.xlsx"):
        load(tmp_path, "a.csv", book)
    for name, text in (as_files(ROWS) | {"notes.md": "Hello"}).items():
        (path := tmp_path / "mail" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode("cp1252"))
    dataset = load_dataset(DataSettings(train=str(tmp_path / "mail")))
    assert sorted(pairs(dataset)) == sorted(ROWS)
    assert dataset.train[0].origin.endswith("mail, file 01/2.txt")
    assert ["'notes.md' went unread" in dataset.notes[0], "Windows-1252" in dataset.notes[1]] == [True, True]


def test_a_class_may_be_called_test(tmp_path):
    rows = [(f"text {n}", label) for n, label in enumerate(["training", "test", "pay", "leave", "travel"])]
    assert sorted(pairs(load(tmp_path, "a.zip", zipped(as_files(rows))))) == rows


def test_a_table_may_hold_fasttexts_labels(tmp_path):
    assert pairs(load(tmp_path, "a.tsv", "label\ttext\n__label__a\tone\n__label__b\ttwo\n"))[0] == ("one", "__label__a")


MORE = [("where is my order", "NA"), ("is this fee right", "01")]
LAST = [("it has not come", "NA"), ("the bill is wrong", "01")]
SPLIT = {
    "a.json": json.dumps({"version": 2, "test": LAST, "train": ROWS, "val": MORE}),
    "objects.json": json.dumps(
        {
            key: [{"text": a, "label": b} for a, b in rows]
            for key, rows in [("train", ROWS), ("dev", MORE), ("test", LAST)]
        }
    ),
    "tables.zip": zipped({"x_train.csv": CSV, "x_valid.csv": as_csv(MORE), "x_test.csv": as_csv(LAST)}),
    "folders.zip": zipped(as_files(ROWS, "x/train/") | as_files(MORE, "x/val/") | as_files(LAST, "x/test/")),
    "stray.zip": zipped(
        {"train.csv": CSV, "dev.csv": as_csv(MORE), "test.csv": as_csv(LAST), "test_predictions.csv": CSV}
    ),
    "halves.json": json.dumps(
        {"train": ROWS[:3], "oos_train": ROWS[3:], "val": MORE, "oos_test": LAST[:1], "test": LAST[1:]}
    ),
    "eval.zip": zipped({"train.csv": CSV, "eval.csv": as_csv(MORE), "test.csv": as_csv(LAST)}),
    "column.csv": "text,label,Part\n"
    + "".join(
        f'"{a}",{b},{key}\n' for key, rows in [("Test ", LAST), ("TRAIN", ROWS), ("eval", MORE)] for a, b in rows
    ),
}


@pytest.mark.parametrize("name", SPLIT)
def test_a_datasets_own_splits_are_kept(tmp_path, name):
    dataset = load(tmp_path, name, SPLIT[name], split_column="part" if name == "column.csv" else None)
    assert [set(pairs(dataset, side)) for side in ("train", "validation", "test")] == [{*ROWS}, {*MORE}, {*LAST}]


def test_a_split_can_be_named_replaced_or_unfit(tmp_path):
    path = str(tmp_path / "a.json")
    whole = load(tmp_path, "a.json", json.dumps({"train": ROWS, "val": MORE, "test": LAST, "spare": MORE}))
    assert "'spare' went unread" in whole.notes[0]
    assert pairs_in(f"{path}#spare") == MORE
    tested_on_val = load_dataset(DataSettings(train=path, test=f"{path}#val"))
    assert (pairs(tested_on_val, "test"), tested_on_val.validation) == (MORE, [])
    assert load_dataset(DataSettings(train=path, folds=2)).validation == []
    contest = load(tmp_path, "a.zip", zipped({"train.csv": CSV, "test.csv": "id,text\n1,hello there\n"}))
    assert (contest.test, "test split is not used" in contest.notes[0]) == ([], True)
    assert whole.sha256() != load(tmp_path, "b.json", json.dumps({"train": ROWS, "test": MORE + LAST})).sha256()


def test_label_studio_goes_by_the_ground_truth_or_a_majority_and_says_what_it_leaves_out(tmp_path):
    truth = task("", ["c"])["annotations"][0] | {"ground_truth": True}
    tasks = [
        task("agreed", ["a"], ["b"], ["a"]),
        task("waiting"),
        task("skipped", {"was_cancelled": True, "result": []}),
        task("tied", ["a"], ["b"]),
        task("decided", ["a"], ["a"], truth),
        task("nothing applies", []),
        task("both", ["b", "a"], ["a", "b"]),
    ]
    dataset = load(tmp_path, "a.json", json.dumps(tasks), multi_label=True)
    assert pairs(dataset) == [("agreed", ("a",)), ("decided", ("c",)), ("nothing applies", ()), ("both", ("a", "b"))]
    assert re.search(r"left out: 3, first at .*record 2", dataset.notes[0])


def test_class_numbers_in_a_list_become_names_and_minus_one_is_no_class(tmp_path):
    features = {"labels": {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["joy", "NA"]}}}
    table = pa.table({"text": list("abcd"), "labels": [[0, 1], [], [-1], [1]]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    dataset = load(tmp_path, "a.parquet", as_parquet(table), multi_label=True)
    assert pairs(dataset) == [("a", ("NA", "joy")), ("b", ()), ("d", ("NA",))]


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(CSV)[:-10], "a.csv.gz: it cannot be unpacked"),
        ("a.zip", zipped({"a.csv": CSV})[:-30], "a damaged zip archive"),
        ("a.zip", zipped({"a.csv": CSV}).replace(b"a.csv", b"b.csv", 1), "a.zip/a.csv: it cannot be unpacked"),
        ("a.zip", zipped({"a.csv": CSV, "b.csv": CSV}), "it holds 'a.csv', 'b.csv'. Name the file"),
        ("a.zip", zipped({"a/1.txt": "", "b/1.txt": "b"}), "file a/1.txt: the text .* is empty"),
        ("a.zip", zipped({"a.csv": CSV + b"no label,\n"}), "a.zip/a.csv, line 6: the label"),
        ("a.tar.gz", tarred(), "a tar archive"),
        ("a.txt", "__label__a one\n__label__a __label__b two\n", "line 2: .* add --multi-label"),
        ("a.csv", "a lamp,NA\ntext,label\nthe fee,NA\n", "line 1: this looks like a row, but it stands above"),
        ("a.tsv", 'text\tlabel\n"one\ta\ntwo\nthree\tb\n24"\ta\nfive\tb\n', "line 2: .* closed only on line 5"),
        ("a.csv", "text,label\n'one, two',a\nit's one, two,b\n", "line 2: .* Single quotes do not count"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        load(tmp_path, name, content)


def test_a_split_column_must_name_a_side_in_every_row(tmp_path):
    with pytest.raises(DataError, match=r"line 3: the split \(column 'set'\) is 'fold2', and not train"):
        load(tmp_path, "a.csv", "text,label,set\na,x,train\nb,y,fold2\n", split_column="set")
    assert "--split-column set" in load(tmp_path, "a.csv", "text,label,set\na,x,train\nb,y,test\n").notes[0]


def test_what_may_have_cost_a_row_or_a_part_of_one_is_pointed_out(tmp_path):
    swallowed = load(tmp_path, "a.csv", 'text,label\none,a\n"two,b\nthree,a\n24",b\nfive,b\n')
    assert (len(swallowed.train), "line 3: a quoted value takes in the next 2 lines" in swallowed.notes[0]) == (3, True)
    spilt = load(tmp_path, "a.csv", "label,text,\na,one,\nb,two, and more\na,three,\n")
    assert "line 3 runs on into unnamed columns" in spilt.notes[0]
    assert load(tmp_path, "a.csv", 'text,label\n"Dear all,\nit is late.\nThanks,\nthe desk",a\nfine,b\n').notes == []


def test_swallowed_rows_are_found_after_any_number_of_sound_values_of_several_lines(tmp_path):
    mails = '"Hi, team\nThanks, Bob",a\n' * 2000
    assert "line 4002" in load(tmp_path, "a.csv", f'text,label\n{mails}"two,a\nthree,a\n24",a\n').notes[0]


def test_unquoted_tsv_keeps_a_row_with_a_rare_label_between_its_quotation_marks(tmp_path):
    assert load(tmp_path, "a.tsv", 'text\tlabel\n"one\trare\n24"\ta\n' + "t\ta\n" * 5).labels == ["a", "rare"]


SPREAD = {"billing": 9, "repair": 8, "delivery": 7}


@pytest.mark.parametrize(
    ("name", "settings", "rows", "note"),
    [
        ("quote-trailing-tab.tsv", {}, dict.fromkeys(SPREAD, 20), "line 7"),
        ("quote-swallows.csv", {}, 40, "line 7: .* 20 lines, which look like rows"),
        ("no-header.tsv", {"no_header": True}, SPREAD, ""),
        ("spill.csv", {}, SPREAD, "lines 4 and 11 run on into unnamed columns"),
        *[(name, {}, SPREAD, "^$") for name in ("doccano.jsonl", "label-studio.json", "fasttext.txt", "table.csv.gz")],
        ("doccano-hash-labels.csv", {}, 60, "several labels in one cell"),
        ("doccano-hash-labels.csv", {"multi_label": True}, {"repair": 30, "billing": 24, "delivery": 20}, "^$"),
        ("pairs-by-split.json", {}, 18, ""),
        ("single-quoted.csv", {}, SPREAD, "^$"),
        ("folder-per-class", {}, dict.fromkeys(SPREAD, 4), "^$"),
    ],
)
def test_the_shared_tables(name, settings, rows, note):
    dataset = load_dataset(DataSettings(train=str(shared(f"inputs/tables/{name}")), **settings))
    assert rows in (len(dataset.train), Counter(label for row in dataset.train for label in row.labels))
    assert re.search(note, " ".join(dataset.notes))
