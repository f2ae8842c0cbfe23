from pathlib import Path

import pandas as pd
import pytest

from rungway.data.dataset import dataset_of_frames, load_dataset
from rungway.data.errors import DataError
from rungway.data.files import write_table, writer_for
from rungway.data.formats.frames import frame_as_table
from rungway.data.settings import DataSettings
from rungway.data.splits import make_splits


def frame_with(labels, start=0):
    return pd.DataFrame({"text": [f"text number {start + n}" for n in range(20)], "label": labels * 5})


def saved_as_parquet(frame, name):
    table, writer = frame_as_table(frame, name), writer_for(Path("rows.parquet"))
    writer.plan(table)
    write_table(writer, table.columns, [table], Path(name))
    return name


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (["a", "b", "A", "b"], {}),
        ([0, 1, 2, 1], {}),
        ([True, False, True, False], {}),
        (["a", "b", None, "other"], {"skip_empty": True, "unknown_label": "other"}),
        ([1, 2.5, None, "3"], {"skip_empty": True}),
        ([["a"], ["a", "b"], [], ["b"]], {"multi_label": True}),
        ([[1], [1, 2.5], [], [2.5]], {"multi_label": True}),
        ([["a"], "a;b", "b", ["b", "a"]], {"multi_label": True}),
    ],
)
def test_frames_give_the_dataset_of_their_parquet_files(tmp_path, monkeypatch, labels, settings):
    monkeypatch.chdir(tmp_path)
    train, validation, test = (frame_with(labels, start) for start in (0, 100, 200))
    files = {
        "train": saved_as_parquet(train, "The DataFrame"),
        "validation": saved_as_parquet(validation, "The validation DataFrame"),
        "test": saved_as_parquet(test, "The test DataFrame"),
    }

    assert dataset_of_frames(train, DataSettings(**settings), validation, test) == load_dataset(
        DataSettings(**files, **settings)
    )


def test_a_side_without_a_frame_comes_from_the_file_in_the_settings(tmp_path):
    path = saved_as_parquet(frame_with(["a", "b"] * 2, 100), str(tmp_path / "test.parquet"))
    settings = DataSettings(train="ignored.csv", test=path)

    dataset = dataset_of_frames(frame_with(["a", "b"] * 2), settings)

    assert (dataset.source, dataset.test[0].origin) == ("The DataFrame", f"{path}, row 1")
    assert make_splits(dataset, settings, [0])[0].test == list(range(20, 40))


def test_a_fault_in_a_frame_is_named_by_its_row():
    with pytest.raises(DataError, match=r"^The DataFrame, row 3: the label \(column 'label'\) is empty"):
        dataset_of_frames(frame_with(["a", "b", None, "b"]), DataSettings())
