import json
import sys
from datetime import date

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rungway import Classifier, RungwayError
from rungway.data.errors import DataError
from rungway.data.files import write_table, writer_for
from rungway.data.settings import DataSettings
from rungway.data.table import PART_ROWS, Table
from rungway.data.text_finder import TextFinder
from rungway.predicting import predict_file
from rungway.trainer.runtime.inputs import Inputs
from tests.data.helpers import run_script, saved, workbook, zipped
from tests.support import labelled_rows, read_csv, read_lines, write_csv
from tests.trainer.helpers import TrainingJob

LOOKALIKES = ["null", "NA", "None", "01", "1", "1.0"]
PEAKS = """
import json, re, sys
from pathlib import Path
from rungway.predicting import DataSettings, predict_file

model, folder, peaks = Path(sys.argv[1]), Path(sys.argv[2]), {}
for path in [*sorted(folder.glob("small.*")), *sorted(folder.glob("large.*"))]:
    rows, _ = predict_file(model, str(path), folder / f"out{path.suffix}", DataSettings(), verbatim=True)
    peaks[path.name] = rows, int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
print(json.dumps(peaks))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Has learned that each of LOOKALIKES is its own label."""
    rows = [(f"{label} {chr(97 + n) * 2}", label) for label in LOOKALIKES for n in range(12)]
    return TrainingJob(tmp_path_factory.mktemp("model"), "classical-floor", "none", rows).train().outputs / "model"


@pytest.fixture
def predict(model, tmp_path):
    def run(source, name, **settings):
        predict_file(model, str(source), tmp_path / name, DataSettings(**settings), verbatim=False)
        return tmp_path / name

    return run


def test_labels_that_look_missing_or_alike_stay_apart_through_every_format(predict, tmp_path):
    path = write_csv(tmp_path / "new.csv", [(each,) for each in LOOKALIKES], ("text",))
    for suffix in ("xlsx", "parquet", "jsonl", "tsv", "json", "csv"):
        path = predict(path, f"out.{suffix}")
    for row, label in zip(read_csv(path), LOOKALIKES, strict=True):
        assert {value for name, value in row.items() if name.endswith(("text", "prediction"))} == {label}
        assert len(row) == 1 + 6 * (1 + len(LOOKALIKES))


@pytest.mark.parametrize(("top", "given"), [(0, 0), (2, 2), (99, len(LOOKALIKES))])
def test_top_gives_only_the_likeliest_labels(model, project, top, given):
    write_csv(project.root / "new.csv", [(1, "null aa"), (2, "")], ("id", "text"))
    project.run("predict", model, "new.csv", "--out", "out.jsonl", "--top", top)
    answered, without_text = (list(row.items())[3:] for row in read_lines(project.root / "out.jsonl"))
    [shares] = Classifier(model).probabilities(["null aa"])
    expected = []
    for rank, label in enumerate(sorted(shares, key=shares.get, reverse=True)[:given], 1):
        expected += [(f"top_{rank}_label", label), (f"top_{rank}_prob", shares[label])]
    assert answered == expected
    assert without_text == [(name, None) for name, _ in expected]


def test_the_input_is_read_as_leniently_as_training_data(predict, tmp_path):
    (tmp_path / "new.csv").write_bytes('New;\r\n;\r\nid; TEXT ;\r\n007;"null\né";\r\n\r\n8;;\r\n'.encode("cp1252"))
    rows = read_lines(predict(tmp_path / "new.csv", "out.jsonl"))
    assert [list(row.values())[:3] for row in rows] == [["007", "null\né", "null"], ["8", "", None]]


def test_a_workbook_keeps_its_numbers_and_dates_and_gains_no_formula(predict, tmp_path):
    rows = [("id", "text", "day", "=note"), (7, "=1+1", date(2026, 3, 2), "#REF!"), (8.25, "#N/A")]
    book = workbook(Notes=[("read me",)], New=rows)
    book["New"]["A2"].number_format = "000"
    for cell in ("B2", "D1", "D2"):
        book["New"][cell].data_type = "s"
    header, first, second = openpyxl.load_workbook(predict(saved(book, tmp_path / "new.xlsx"), "out.xlsx")).active
    assert (first[0].value, first[0].number_format, first[2].value.date()) == (7, "000", date(2026, 3, 2))
    assert [(cell.value, cell.data_type) for cell in (header[3], first[1], first[3])] == [
        ("=note", "s"),
        ("=1+1", "s"),
        ("#REF!", "s"),
    ]
    assert sum(cell.value for cell in first[5:]) == pytest.approx(1, abs=1e-5)
    assert second[4].value is None
    assert [row["id"] for row in read_lines(predict(tmp_path / "new.xlsx", "out.jsonl"))] == ["007", 8.25]


def test_a_workbook_never_rounds_an_id_or_cuts_a_text(predict, tmp_path):
    (tmp_path / "new.jsonl").write_text('{"id": 1234567890123456789, "text": "NA"}\n')
    assert (
        openpyxl.load_workbook(predict(tmp_path / "new.jsonl", "out.xlsx")).active["A2"].value == "1234567890123456789"
    )
    with pytest.raises(DataError, match="line 3: an Excel cell holds only 32,767"):
        predict(write_csv(tmp_path / "new.csv", [("a",), ("x" * 32_768,)], ("text",)), "out.xlsx")


def test_json_output_has_no_nan(predict, tmp_path):
    pq.write_table(pa.table({"text": ["NA", "01"], "score": [float("nan"), float("inf")]}), tmp_path / "new.parquet")
    assert [row["score"] for row in read_lines(predict(tmp_path / "new.parquet", "out.jsonl"))] == [None, "inf"]


def test_the_last_row_can_still_add_a_column_or_change_its_type(predict, tmp_path):
    first = {"text": "", "score": 1, "code": 1, "id": 2**60 + 1}
    last = {"text": "None", "score": 0.5, "code": "x", "id": 0.5, "late": [1]}
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, [*[first] * PART_ROWS, last])))
    rows = pq.read_table(predict(tmp_path / "new.jsonl", "out.parquet")).select(range(6)).to_pylist()
    assert len(rows) == PART_ROWS + 1
    assert rows[0] == first | {"code": "1", "id": str(2**60 + 1), "late": None, "prediction": None}
    assert rows[-1] == last | {"id": "0.5", "prediction": "None"}


def test_the_output_is_replaced_whole_or_not_at_all(predict, tmp_path):
    out = predict(write_csv(tmp_path / "new.csv", [("NA",)], ("text",)), "out.csv")
    before = out.read_bytes()
    with pytest.raises(DataError, match=f"line {PART_ROWS + 2}: 3 fields"):
        predict(write_csv(tmp_path / "new.csv", [*[("1", "a")] * PART_ROWS, ("1", "a", "b")]), "out.csv")

    def interrupted():
        yield Table("new", ["text"], [["a"]], [2])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_table(writer_for(out), ["text"], interrupted(), out)
    assert (out.read_bytes(), sorted(path.name for path in tmp_path.iterdir())) == (before, ["new.csv", "out.csv"])
    assert read_csv(predict(write_csv(tmp_path / "new.csv", [("01",)], ("text",)), "out.csv"))[0]["text"] == "01"


def test_the_input_is_never_overwritten(predict, tmp_path):
    path = saved(workbook(New=[("text",), ("NA",)]), tmp_path / "new.xlsx")
    for source in (path, f"{path}#New"):
        with pytest.raises(DataError, match="would overwrite the input"):
            predict(source, "new.xlsx")


def test_texts_with_no_header_or_in_files_of_their_own(predict, tmp_path):
    (tmp_path / "lines.txt").write_text('null\n"NA, or so; I think\nNone\n')
    (tmp_path / "ids.tsv").write_text("".join(f"{n}\t{text} here\n" for n, text in enumerate(["null", "NA", "None"])))
    (tmp_path / "files.zip").write_bytes(zipped({"new/1.txt": "null", "new/2.txt": "NA", "new/3.txt": "None"}))
    (tmp_path / "commas.txt").write_text("null, null\nNA, NA\nNone, None\n")
    assert read_lines(predict(tmp_path / "commas.txt", "out.jsonl", no_header=True))[0]["1"] == "null, null"
    for name in ("lines.txt", "ids.tsv", "files.zip"):
        rows = read_lines(predict(tmp_path / name, "out.jsonl", no_header=True))
        assert [row["prediction"] for row in rows] == ["null", "NA", "None"]
    with pytest.raises(DataError, match="--no-header"):
        predict(tmp_path / "ids.tsv", "out.csv")


def test_without_a_header_the_column_that_was_trained_on_holds_while_it_has_words():
    finder = TextFinder(Inputs(("1",)))
    for first, column in (("Late lamp", 0), ("T-17", 1)):
        assert finder.columns(Table("new", ["1", "2"], [[first, "it has not come in all this time"]], [1])) == [column]


def test_a_model_finds_its_own_columns_in_a_file_or_a_data_frame(tmp_path):
    rows = [(*text.split(" ", 1), label) for text, label in labelled_rows(60)]
    job = TrainingJob(tmp_path, "classical-floor", "none", rows, ("a", "b", "label"), {"text_column": ["a", "b"]})
    model = Classifier(folder := job.train().outputs / "model")
    frame = pd.DataFrame({"text": "soup", "B": ["the storm", None], "a": ["rain", "goal"]}, index=[7, 3])
    expected = model.probabilities(["rain\nthe storm", "goal"])
    assert model.probabilities(frame) == model.probabilities([("rain", "the storm"), ("goal", "")]) == expected
    assert model.predict(pa.Table.from_pandas(frame)) == ["NA", "1.0"]
    frame.to_csv(tmp_path / "new.csv")
    predict_file(folder, str(tmp_path / "new.csv"), tmp_path / "out.csv", DataSettings(), verbatim=False)
    assert [row["prediction"] for row in read_csv(tmp_path / "out.csv")] == ["NA", "1.0"]
    with pytest.raises(RungwayError, match=r"no column 'a'.* trained on 'a' \+ 'b'"):
        model.predict(frame[["text", "B"]])
    assert model.predict(frame.assign(a=pd.NA)) == ["NA", None]
    for wrong in ("rain", [("rain", "storm", "snow")], [7], {"a": "rain"}, [{"a": "rain"}]):
        with pytest.raises(TypeError, match=r"not one row|takes"):
            model.predict(wrong)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_the_input(model, tmp_path):
    width, sizes = 20_000, {"small": 1200, "large": 4200}
    for name, count in sizes.items():
        rows = [("NA", f"{n:0{width}}") for n in range(count)]
        for suffix, mark in (("csv", ","), ("tsv", "\t")):
            (tmp_path / f"{name}.{suffix}").write_text("\n".join(map(mark.join, [("text", "more"), *rows])))
        (tmp_path / f"{name}.jsonl").write_text("".join(f'{{"text": "{a}", "more": "{b}"}}\n' for a, b in rows))
        table = pa.table(list(zip(*rows, strict=True)), names=["text", "more"])
        pq.write_table(table, tmp_path / f"{name}.parquet", compression="none", write_batch_size=16)
    peaks = run_script(PEAKS, model, tmp_path)
    for path in tmp_path.iterdir():
        path.unlink()
    assert [rows for rows, _ in peaks.values()] == [count for count in sizes.values() for _ in range(4)]
    assert peaks["large.tsv"][1] - peaks["small.tsv"][1] < width * (sizes["large"] - sizes["small"]) / 2
