import csv
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rungway.data.errors import DataError
from rungway.data.files import write_table, writer_for
from rungway.data.table import Table
from tests.data.helpers import load, pairs, pairs_in, saved, workbook

AWKWARD = [*"\"',;|\t\r\n =\\\x1a\x85\u2028\ufeff<&é数😀", "_x000D_", "null", "#N/A", "01", "\r\n"]
TEXTS = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8", min_codepoint=1), max_size=6).map("".join)
LABELS = st.sampled_from(["NA", "None", "01", "1", "1.0", "a b", "a,b", 'a"b', "=x", "#N/A"])
ROWS = st.lists(st.tuples(TEXTS.filter(str.strip), LABELS), min_size=1, max_size=5)
SOUND_ROWS = [(f"text\nnumber {number}", f"class {number}") for number in range(8)]
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])


def seeded(examples):
    return settings(derandomize=True, deadline=None, database=None, max_examples=examples)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@seeded(120)
@given(ROWS, st.sampled_from(",;|\t"), ENCODINGS, st.booleans(), st.sampled_from(["", 'Tickets, "spring\r\n\r\n']))
def test_delimited_rows_survive_any_dialect(folder, rows, delimiter, encoding, quote_all, title):
    with (folder / "a.csv").open("w", encoding=encoding, newline="") as file:
        file.write(title)
        csv.writer(file, delimiter=delimiter, quoting=int(quote_all)).writerows([("text", "label"), *rows])
    assert pairs_in(folder / "a.csv") == rows


PIECES = st.sampled_from(['"', '"', '""', "'", ",", ";", "|", "\t", " ", "word", "word", '24"'])
CARELESS_ROWS = st.lists(
    st.tuples(st.lists(PIECES, max_size=2), st.lists(PIECES, max_size=2), st.sampled_from([0] * 12 + [1, 2, -1])),
    min_size=4,
    max_size=9,
)


@seeded(1500)
@given(CARELESS_ROWS, st.sampled_from(",;|\t"), st.booleans(), st.booleans(), st.booleans())
def test_no_row_of_a_file_that_was_joined_without_quoting_is_lost_in_silence(
    folder, typed, delimiter, label_first, header, multi_label
):
    """Rows have stray quotes and separators, and some have fields too many or too few. Each is known by its number."""
    lines = [["label", "text"][:: 1 if label_first else -1]] * header
    for number, (before, after, surplus) in enumerate([*typed, *[([], [], 0)] * 12]):
        cells = [f"{''.join(before)}this is row {number} here{''.join(after)}", "ab"[number % 2]]
        # A line with no label that opens or closes a quote is, to any reader, part of a text of several lines.
        lines.append(
            [cells[0].replace('"', "").replace(delimiter, "")]
            if surplus < 0
            else cells[:: -1 if label_first else 1] + [""] * surplus
        )
    name, content = "a.tsv" if delimiter == "\t" else "a.csv", "".join(delimiter.join(line) + "\n" for line in lines)
    try:
        dataset, said = load(folder, name, content, no_header=not header, multi_label=multi_label), None
    except DataError as error:
        dataset, said = None, str(error)
    found = dataset and [re.findall(r"row (\d+)", row.text) for row in dataset.train]
    if found != [[str(number)] for number in range(len(typed) + 12)]:
        assert re.search(r"line \d+", said or " ".join(dataset.notes)), said or (content, dataset.notes)


@seeded(300)
@given(
    st.lists(st.tuples(*[st.sampled_from(["", "", '"', '" ', ' 24"', "'"])] * 2, st.booleans()), min_size=2, max_size=9)
)
def test_unquoted_tsv_gives_a_row_for_each_line_whatever_its_quotation_marks(folder, typed):
    rows = [(f"{start}row {n}{end}", "ab"[n % 2]) for n, (start, end, _) in enumerate([*typed, *[("", "", 0)] * 2])]
    ends = ["\t" * tab for *_, tab in typed] + ["", ""]
    content = "text\tlabel\n" + "".join(
        f"{text}\t{label}{end}\n" for (text, label), end in zip(rows, ends, strict=True)
    )
    found = pairs(load(folder, "a.tsv", content))
    assert [(text.replace('"', ""), label) for text, label in found] == [(a.replace('"', ""), b) for a, b in rows]


@seeded(80)
@given(ROWS, ENCODINGS, st.booleans(), st.sampled_from(["lines", "list", "wrapped"]))
def test_json_rows_survive_any_shape(folder, rows, encoding, escaped, shape):
    records = [{"text": text, "label": label} for text, label in rows]
    values = {"lines": records, "list": [records], "wrapped": [{"data": records}]}[shape]
    (folder / "a.json").write_text("\n".join(json.dumps(each, ensure_ascii=escaped) for each in values), encoding)
    assert pairs_in(folder / "a.json") == rows


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"])
@seeded(25)
@given(ROWS)
def test_what_is_written_reads_back(folder, suffix, rows):
    path, table = folder / f"b.{suffix}", Table("rows", ["text", "label"], list(map(list, rows)), [0] * len(rows))
    writer = writer_for(path, verbatim=True)
    writer.plan(table)
    write_table(writer, table.columns, [table], path)
    assert pairs_in(path) == rows


@pytest.fixture(scope="module")
def sound(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table(dict(zip(("text", "label"), zip(*SOUND_ROWS, strict=True), strict=True)))
    pq.write_table(table, folder / "c.parquet", compression="none", use_dictionary=False)
    return {
        "csv": "".join(f'"{text}",{label}\n' for text, label in [("text", "label"), *SOUND_ROWS]).encode(),
        "json": json.dumps({"data": table.to_pylist()}).encode(),
        "parquet": (folder / "c.parquet").read_bytes(),
        "xlsx": saved(workbook(Data=[("text", "label"), *SOUND_ROWS]), folder / "c.xlsx").read_bytes(),
    }


@seeded(400)
@given(st.sampled_from(["csv", "json", "parquet", "xlsx"]), st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3))
def test_damage_is_refused_by_name_or_changes_only_the_rows_that_it_touches(folder, sound, suffix, where, lost, gained):
    path, at = folder / f"damaged.{suffix}", int(where * len(sound[suffix]))
    path.write_bytes(sound[suffix][:at] + gained + sound[suffix][at + lost :])
    try:
        rows, refusal = pairs_in(path), None
    except DataError as error:
        rows, refusal = None, str(error)
    if refusal:
        assert refusal.startswith(str(path))
    else:  # a workbook has checksums; elsewhere, a few bytes can reach across the end of one row
        touched = 0 if suffix == "xlsx" else 2
        assert len([row for row in rows if row not in SOUND_ROWS]) <= touched
        assert len(kept := [row for row in SOUND_ROWS if row in rows]) >= len(SOUND_ROWS) - touched
        assert [row for row in rows if row in SOUND_ROWS] == kept
