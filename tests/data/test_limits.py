"""Files past a limit are refused by a process whose memory and CPU time are capped."""

import gzip
import json
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rungway.data import limits
from rungway.data.dataset import load_dataset
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from rungway.data.splits import make_splits
from tests.data.helpers import pairs_in, run_script, saved, workbook, zipped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")

CAPPED = """
import json, resource, sys
from pathlib import Path
import openpyxl, pyarrow.parquet, pyarrow.compute
from rungway.settings.yaml_file import read_yaml
from rungway.data.dataset import DataSettings, load_dataset
from rungway.ledger.sheet import read_sheet

pyarrow.set_memory_pool(pyarrow.system_memory_pool())  # the default pool reserves address space by the gigabyte
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
readers = {".yaml": read_yaml, ".ledger": read_sheet}
outcomes = {}
for path in sorted(Path(sys.argv[1]).iterdir()):
    # Each file gets the same room, whatever threads and libraries the ones before it have left mapped.
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**29, resource.getrlimit(resource.RLIMIT_AS)[1]))
    try:
        readers.get(path.suffix, lambda path: load_dataset(DataSettings(train=str(path))))(path)
        outcomes[path.name] = "accepted"
    except Exception as error:
        outcomes[path.name] = f"{type(error).__name__}: {error}"
print(json.dumps(outcomes))
"""
HEADER, ROW = ("text", "label"), ("a", "b")


def text(make):
    return lambda path: path.write_text(make())


def sparse(size):
    def write(path):
        with path.open("wb") as file:
            file.truncate(size + 1)

    return write


def long_value():
    return "x" * (limits.MAX_FIELD_CHARACTERS + 1)


def laughs(template):
    levels = (f"l{n}: &l{n} " + template.format(", ".join([f"*l{n - 1}"] * 9)) for n in range(1, 12))
    return "\n".join(["l0: &l0 {a: b}", *levels])


def repeated_parquet(rows, value, **options):
    def write(path):
        column = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), [value()])
        pq.write_table(pa.table({"text": column, "label": pa.repeat(True, rows)}), path, **options)

    return write


def padded_workbook(path):
    saved(workbook(Data=[HEADER, ROW]), path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * limits.WORKBOOK_ALLOWANCE_BYTES)


def merged_workbook(path):
    book = workbook(Data=[HEADER, ("x" * 30_000, "a"), *[(None, "a")] * 3000])
    book.active.merge_cells("A2:A3002")
    saved(book, path)


def gzipped(make, times=1):
    return lambda path: path.write_bytes(gzip.compress(make().encode(), 1) * times)


def zip_that_declares(size):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.csv", b"a" * (size // limits.MAX_EXPANSION + 1))
            archive.getinfo("a.csv").file_size = size

    return write


def edited_workbook(*edits):
    return lambda path: saved(workbook(Data=[HEADER, ROW]), path, edits)


ENTITIES = '<!DOCTYPE w [<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 9}">' for n in range(11)) + "]>"
FAR_CELL = '<row r="1000000"><c r="XFD1000000"><v>1</v></c></row></sheetData>'
CASES = {
    "size.csv": (sparse(limits.MAX_DATASET_BYTES), "larger than 8 GiB"),
    "size.ledger": (sparse(limits.MAX_TEXT_BYTES), "larger than 256 MiB"),
    "size.yaml": (sparse(limits.MAX_DATASET_BYTES), "larger than 256 KiB"),
    "rows.csv": (text(lambda: "text,label\n" + "a,b\n" * (limits.MAX_ROWS + 1)), "more than 10,000,000 rows"),
    "rows.jsonl": (text(lambda: "{}\n" * (limits.MAX_ROWS + 1)), "more than 10,000,000 rows"),
    "rows.parquet": (repeated_parquet(limits.MAX_ROWS + 1, lambda: "a"), "more than 10,000,000 rows"),
    "field.csv": (text(lambda: f"text,label\n{long_value()},a"), "line 2: a value is longer than 10,000,000"),
    "field.jsonl": (text(lambda: json.dumps({"text": long_value()})), "line 1: a value is longer than 10,000,000"),
    "field.parquet": (repeated_parquet(4000, long_value, store_schema=False), "row 1: a value is longer than"),
    "line.csv": (text(lambda: "text,label\n" + "," * 21_000_000), "line 2: it is longer than 20,000,000"),
    "columns.csv": (text(lambda: "text,label" + ",c" * limits.MAX_COLUMNS), "more than 20,000 columns"),
    "columns.jsonl": (text(lambda: "".join(f'{{"{n}": 1}}\n' for n in range(10**5))), "more than 20,000 columns"),
    "deep.json": (text(lambda: "[" * 10**6), "line 1: the JSON is nested more than 64"),
    "deep.jsonl": (text(lambda: '{"text": "a", "a": ' + "[" * 64 + "]" * 64 + "}"), "nested more than 64"),
    "deep.yaml": (text(lambda: "a: " + "[" * 10**5), "line 1: the settings are nested more than 64"),
    "chain.yaml": (text(lambda: "- &0 a\n" + "".join(f"- &{n + 1} [*{n}]\n" for n in range(999))), "nested more"),
    "aliases.yaml": (text(lambda: laughs("[{}]")), "over 100,000 values"),
    "merges.yaml": (text(lambda: laughs("{{<<: [{}]}}")), "over 100,000 values"),
    "repeats.parquet": (repeated_parquet(10**5, lambda: "x" * 10**6, store_schema=False), "unpack to more than 256"),
    "categories.parquet": (repeated_parquet(10**5, lambda: "x" * 10**6), "unpack to more than 256 MiB"),
    "packed.csv.gz": (gzipped(lambda: "a" * limits.MIB, 9000), "unpack to more than"),
    "rows.csv.gz": (gzipped(lambda: "text,label\n" + "a,b\n" * (limits.MAX_ROWS + 1)), "more than 10,000,000 rows"),
    "size.zip": (zip_that_declares(limits.MAX_DATASET_BYTES + 1), "unpacked: it is larger than 8 GiB"),
    "field.zip": (
        lambda path: path.write_bytes(zipped({"a/1.txt": long_value(), "b/1.txt": "b"})),
        "a/1.txt: a value is longer than 10,000,000",
    ),
    "packed.xlsx": (padded_workbook, "unpack to more than 64 MiB"),
    "merged.xlsx": (merged_workbook, "unpack to more than 64 MiB"),
    "far.xlsx": (edited_workbook(("</sheetData>", FAR_CELL)), "the limit is 200,000,000 cells"),
    "rows.xlsx": (edited_workbook(('<row r="2"', '<row r="999999999"')), "than Excel allows"),
    "entities.xlsx": (edited_workbook(("<worksheet", ENTITIES + "<worksheet"), (">a<", ">&e11;<")), "not a readable"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (write, _) in CASES.items():
        write(folder / name)
    try:
        return run_script(CAPPED, folder)
    finally:
        for path in folder.iterdir():
            path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_file_past_a_limit_is_refused(outcomes, name):
    assert outcomes[name].startswith(("DataError", "ConfigError", "LedgerError")), outcomes[name]
    assert name in outcomes[name]
    assert CASES[name][1] in outcomes[name]


def test_a_file_at_the_limits_is_read(tmp_path):
    nested = "[" * (limits.MAX_NESTING - 1) + "]" * (limits.MAX_NESTING - 1)
    (tmp_path / "a.jsonl").write_text(f'{{"text": "{long_value()[1:]}", "label": "a", "more": {nested}}}')
    (tmp_path / "a.csv").write_text(f"text,label\n{long_value()[1:]},a")
    assert [len(pairs_in(path)[0][0]) for path in tmp_path.iterdir()] == [limits.MAX_FIELD_CHARACTERS] * 2


def test_too_many_classes_stop_a_run(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nb,c0\n" + "".join(f"a,c{n}\n" for n in range(limits.MAX_CLASSES + 1)))
    settings = DataSettings(train=str(tmp_path / "a.csv"))
    with pytest.raises(DataError, match="10,001 different values, and the limit is 10,000 classes"):
        make_splits(load_dataset(settings), settings, [0])
