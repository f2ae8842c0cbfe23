import gzip
import io
import json
import re
import socket

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from huggingface_hub import constants

from rungway.data.errors import DataError
from rungway.data.hub import CONVERTED, open_dataset
from rungway.data.table import ReadOptions, Unlabelled, as_text
from tests.standins.hub import CUT_OFF, GATED, serving_datasets

OPTIONS = ReadOptions(["text", "label"])
DATA = "hf://acme/data"


def parquet(texts, labels, names=("NA", "spam")):
    features = {"label": {"_type": "ClassLabel", "names": names}} if names else {}
    table = pa.table({"text": list(texts), "label": labels})
    buffer = io.BytesIO()
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), buffer)
    return buffer.getvalue()


def table(name, labels):
    """A file in the format that its name asks for, in which every text is that name."""
    if name.endswith(".gz"):
        return gzip.compress(table(name[:-3], labels).replace(name[:-3].encode(), name.encode()))
    if name.endswith(".parquet"):
        return parquet([name] * len(labels), labels, None)
    if ".json" in name:
        return "".join(json.dumps({"text": name, "label": label}) + "\n" for label in labels).encode()
    return ("text,label\n" + "".join(f"{name},{label}\n" for label in labels)).encode()


def tables(names):
    return {name: table(name, ["x"]) for name in names.split()}


def readme(**header):
    return {"README.md": f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n".encode()}


def config(name, **splits):
    return {"config_name": name, "data_files": [{"split": split, "path": path} for split, path in splits.items()]}


def info(*names, kind="dtype"):
    return {"features": [{"name": "label", kind: {"class_label": {"names": dict(enumerate(names))}}}]}


SHARDED = {
    "README.md": b"",
    "data/train-00000-of-00002.parquet": parquet("abc", [0, 0, 1]),
    "data/train-00001-of-00002.parquet": parquet("de", [0, 1]),
    "data/test-00000-of-00001.parquet": parquet("fg", [0, 1]),
}
REPOSITORIES = {
    ("acme/mail", "main"): SHARDED,
    ("acme/mail", "v1"): {"mail.csv": b"text,label\na,None\nb,01\n"},
    ("acme/script", "main"): {"script.py": b"raise SystemExit", "train.csv.gz": table("train.csv.gz", ["raw"])},
    ("acme/script", CONVERTED): {"default/train/0000.parquet": parquet("ab", [0, 1])},
    ("acme/languages", "main"): {f"{code}/train.parquet": parquet("ab", [1, 1]) for code in ("de", "en")},
    ("acme/contest", "main"): {"train.parquet": parquet("ab", [0, 1]), "test.parquet": parquet("c", [-1])},
}


class Hub:
    def __init__(self):
        self.repositories, self.requests = dict(REPOSITORIES), []

    def open(self, files, ending="", revision="main"):
        self.repositories["acme/data", revision] = files
        return open_dataset(DATA + ending, OPTIONS)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The client read its environment when it was imported, so its settings are changed in place."""
    hub = Hub()
    with serving_datasets(hub.repositories, hub.requests) as hub.address:
        monkeypatch.setattr(constants, "ENDPOINT", hub.address)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.address + template[template.index("/{") :])
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        yield hub


def column(source, side, index):
    return [row[index] for stream in source.tables(side) for row in stream.whole().rows]


def labels(source, side="train"):
    cells = column(source, side, 1)
    return [None if isinstance(cell, Unlabelled) else cell if type(cell) is list else as_text(cell) for cell in cells]


def files(source):
    return {side: " ".join(column(source, side, 0)) for side in source.sides}


def noted(source):
    return "\n".join(source.notes)


def advised(error):
    return re.search(r"as in (hf://\S+)\.", str(error.value))[1]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("hf://acme/mail", {"train": ["NA", "NA", "spam", "NA", "spam"], "test": ["NA", "spam"]}),
        ("hf://datasets/acme/mail/data/train-00001-of-00002.parquet", {"whole": ["NA", "spam"]}),
        ("hf://acme/mail#test", {"whole": ["NA", "spam"]}),
        ("hf://acme/mail@v1", {"train": ["None", "01"]}),
        ("hf://acme/script", {"train": ["NA", "spam"]}),
        ("hf://acme/script/default", {"train": ["NA", "spam"]}),
        ("hf://acme/languages/de", {"train": ["spam", "spam"]}),
        ("hf://acme/mail/data/#test", {"whole": ["NA", "spam"]}),
    ],
)
def test_a_hub_dataset_is_read_with_its_class_names(hub, address, expected):
    source = open_dataset(address, OPTIONS)
    assert ({side: labels(source, side) for side in source.sides}, source.notes) == (expected, [])


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://acme/missing", "no such dataset"),
        ("hf://acme/mail@v9", "did not list the dataset"),
        ("hf://acme/languages", "'en/train.parquet'). Name a folder, as in hf://acme/languages/de."),
        ("hf://acme/languages/fr", "no CSV, TSV, JSON or Parquet file is there. It has 'de/train.parquet'"),
        ("hf://acme/mail#dev", "no dev split"),
        ("hf://mail", "hf://OWNER/NAME"),
    ],
)
def test_a_wrong_address_is_explained(hub, address, message):
    with pytest.raises(DataError, match=re.escape(message)):
        open_dataset(address, OPTIONS).tables("train")


@pytest.mark.parametrize(
    ("expected", "unread"),
    [
        ({"train": "train.csv", "validation": "dev.csv", "test": "test.csv"}, ""),
        ({"train": "train.csv", "test": "eval.csv"}, ""),
        ({"train": "train.csv", "validation": "eval.csv", "test": "test.csv"}, ""),
        ({"train": "train.csv", "validation": "val.csv", "test": "test.csv"}, "eval.csv"),
        ({"train": "Train.csv", "test": "Test.CSV"}, "config.json .ipynb_checkpoints/Train-checkpoint.csv"),
        ({"train": "train/holdout.csv"}, ""),
        ({"train": "train_dev.csv", "test": "test.csv"}, ""),
        ({"train": "data/train-00000-of-00001.csv"}, "data/dev_a-00000-of-00001.csv data/dev_b-00000-of-00001.csv"),
        ({"train": "data/full-00000-of-00001.csv"}, ""),
        ({"train": "rows.csv"}, "pictures.zip"),
        ({"train": "c4-00000-of-00002.csv c4-00001-of-00002.csv"}, ""),
        ({"train": "en-train-00000-of-00001.csv"}, ""),
        ({"train": "text/train-00000-of-00001.csv"}, "text/unsupervised-00000-of-00001.csv"),
        ({"train": "train.parquet"}, "train.jsonl train.csv"),
        ({"train": "rows.parquet"}, "raw/a.csv raw/b.csv"),
        ({"train": "rows-0.jsonl.gz rows-1.jsonl.gz"}, "stats.json"),
        ({"train": "rows.csv.gz"}, "stats.json"),
        ({"train": "train_1.csv train_2.csv"}, "train_stats.json"),
    ],
)
def test_without_configs_the_names_of_the_files_tell_the_splits(hub, expected, unread):
    source = hub.open(tables(" ".join([*expected.values(), unread])))
    assert files(source) == expected
    assert all(re.split(r"\.\w+$|-0", name.removeprefix("data/"))[0] in noted(source) for name in unread.split())


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train.csv test/rows.csv", "train.csv"),
        ("dev/train.csv dev/test.csv", "dev/train.csv"),
        ("train.csv test.csv eval_results/scores.json", "train.csv"),
        ("data/en-train-00000-of-00001.csv", "data/en-train-00000-of-00001.csv"),
        ("train.csv train_extra.csv", "train.csv"),
        ("train_1000.csv train_2000.csv", "train_1000.csv"),
        ("data/de/train.csv data/en/train.csv", "data/de/train.csv"),
    ],
)
def test_a_layout_without_one_train_split_is_refused_with_an_address_that_works(hub, names, expected):
    with pytest.raises(DataError) as error:
        hub.open(tables(names)).tables("train")
    assert column(open_dataset(advised(error), OPTIONS), "train", 0) == [expected]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [("/dev", {"train": "dev/train.csv", "test": "dev/test.csv"}), ("/en/test", {"test": "en/test/0000.csv"})],
)
def test_the_name_of_a_folder_counts_only_if_its_files_name_no_split(hub, ending, expected):
    assert files(hub.open(tables("dev/train.csv dev/test.csv en/test/0000.csv"), ending)) == expected


@pytest.mark.parametrize(
    "sides", [{"train": "train", "test": "eval"}, {"train": "train", "validation": "eval", "test": "test"}]
)
def test_an_eval_split_in_the_readme_is_used(hub, sides):
    header = readme(configs=[config("default", **{split: f"{split[::-1]}.csv" for split in sides.values()})])
    expected = {side: f"{split[::-1]}.csv" for side, split in sides.items()}
    assert files(hub.open(tables(" ".join(expected.values())) | header)) == expected


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("#validation", "dev.csv"),
        ("#dev", "dev.csv"),
        ("#valid", "dev.csv"),
        ("#extra", "more/extra_rows.csv"),
        ("#train_2", "train_2.csv"),
        ("#train", "train_1.csv train_2.csv"),
    ],
)
def test_a_split_is_named_by_its_side_or_by_a_word_of_its_files(hub, ending, expected):
    source = hub.open(tables("train_1.csv train_2.csv dev.csv more/extra_rows.csv"), ending)
    assert files(source) == {"whole": expected}


ENGLISH = config("english", train="rows/en-a*", validation="rows/en-b.csv", test="rows/en-c.csv", spare="rows/en-d.csv")
GERMAN = config("german", train="rows/de-a.csv", test="rows/de-c.csv")
ROWS = tables("rows/en-a0.csv rows/en-a1.csv rows/en-b.csv rows/en-c.csv rows/en-d.csv rows/de-a.csv rows/de-c.csv")


def test_the_readme_says_which_files_make_the_default_config(hub):
    source = hub.open(ROWS | readme(configs=[ENGLISH, GERMAN | {"default": True}]))
    assert files(source) == {"train": "rows/de-a.csv", "test": "rows/de-c.csv"}
    assert noted(source) == f"{DATA}: these configs were not read: 'english'. Name one after a / sign to read it."


def test_the_advice_for_several_configs_gives_a_whole_config_at_the_same_revision(hub):
    with pytest.raises(DataError, match=r"several configs \('english', 'german'\)") as error:
        hub.open(ROWS | readme(configs=[ENGLISH, GERMAN]), "@refs%2Fpr%2F1", "refs/pr/1")
    source = open_dataset(advised(error), OPTIONS)
    expected = {"train": "rows/en-a0.csv rows/en-a1.csv", "validation": "rows/en-b.csv", "test": "rows/en-c.csv"}
    assert files(source) == expected
    assert "these splits were not read: 'spare'" in noted(source)
    assert files(open_dataset(f"{advised(error)}#spare", OPTIONS)) == {"whole": "rows/en-d.csv"}


def test_the_advice_for_several_folders_keeps_every_shard_and_the_test_split(hub):
    names = "{0}/train/0000.parquet {0}/train/0001.parquet {0}/test/0000.parquet"
    hub.repositories["acme/data", CONVERTED] = tables(f"{names.format('de')} {names.format('en')}")
    with pytest.raises(DataError, match="several sets") as error:
        hub.open({"data.py": b""}).tables("train")
    source = open_dataset(advised(error), OPTIONS)
    assert (" ".join(files(source).values()), source.notes) == (names.format("de"), [])


def test_configs_that_differ_only_in_a_number_are_not_merged(hub):
    configs = [{"config_name": year, "data_files": f"{year}.csv"} for year in (2019, 2020)]
    with pytest.raises(DataError, match="several configs") as error:
        hub.open(tables("2019.csv 2020.csv") | readme(configs=configs))
    assert files(open_dataset(advised(error), OPTIONS)) == {"train": "2019.csv"}


@pytest.mark.parametrize(
    ("configs", "note"),
    [
        ([{"config_name": "all", "data_dir": "rows"}], ""),
        ([{"config_name": "all", "data_files": "./rows/*.csv"}], ""),
        ([config("default", train="gone/*")], "no table matches the README's 'gone/*'"),
        ("none", "the README's header is faulty"),
    ],
)
def test_file_names_decide_where_the_readme_does_not(hub, configs, note):
    source = hub.open(tables("rows/train.csv rows/test.csv") | readme(configs=configs))
    assert files(source) == {"train": "rows/train.csv", "test": "rows/test.csv"}
    assert note in noted(source) if note else not source.notes


def test_training_sets_of_several_sizes_are_not_merged(hub):
    source = hub.open(tables("train_8.csv train_16.csv train_64.csv test.csv"))
    with pytest.raises(DataError, match=r"\('train_16.csv', 'train_64.csv', 'train_8.csv'\).*--test") as error:
        source.tables("train")
    assert column(source, "test", 0) == ["test.csv"]
    assert files(open_dataset(advised(error), OPTIONS)) == {"whole": "train_16.csv"}


@pytest.mark.parametrize("ending", ["", "#train"])
def test_training_splits_of_several_sizes_in_the_readme_are_not_merged(hub, ending):
    header = readme(configs=[config("default", train_8="train_8.csv", train_16="train_16.csv")])
    with pytest.raises(DataError, match="split among 'train_8', 'train_16'"):
        hub.open(tables("train_8.csv train_16.csv") | header, ending)
    assert files(open_dataset(f"{DATA}#train_8", OPTIONS)) == {"whole": "train_8.csv"}


@pytest.mark.parametrize(
    ("names", "header"),
    [("train_1.csv train_2.csv", {}), ("train_16.csv train_8.csv", readme(configs=[config("all", train="train_*")]))],
)
def test_files_that_are_not_plainly_shards_are_merged_with_a_note(hub, names, header):
    source = hub.open(tables(names) | header)
    assert files(source) == {"train": names}
    assert "are read together" in noted(source)


@pytest.mark.parametrize("ending", ["", "#train", "/default/partial-train/0000.parquet"])
def test_a_split_that_the_hub_converted_in_part_says_so(hub, ending):
    hub.repositories["acme/data", CONVERTED] = tables("default/partial-train/0000.parquet")
    source = hub.open({"data.py": b""}, ending)
    assert labels(source) == ["x"]
    assert "default/partial-train holds only the first part of its split" in noted(source)


def test_packed_tables_give_way_to_their_conversion_unless_they_are_named(hub):
    packed = tables("rows.csv.gz")
    assert files(hub.open(packed)) == {"train": "rows.csv.gz"}
    hub.repositories["acme/data", CONVERTED] = tables("default/train/0000.parquet")
    assert files(hub.open(packed)) == {"train": "default/train/0000.parquet"}
    assert files(hub.open(packed, "/rows.csv.gz")) == {"whole": "rows.csv.gz"}
    assert files(hub.open(packed, "@main")) == {"train": "rows.csv.gz"}
    assert files(hub.open(packed | readme(configs=[config("all", train="rows*")]))) == {"train": "rows.csv.gz"}


@pytest.mark.parametrize("name", ["train.csv", "train.jsonl", "train.parquet"])
@pytest.mark.parametrize(
    ("names", "stored", "expected"),
    [
        (["NA", "spam"], [1, 0, -1], ["spam", "NA", None]),
        (["NA", "spam"], ["spam", "NA"], ["spam", "NA"]),
        (["1", "2", "3"], ["1", "2", "-1"], ["1", "2", None]),
        (["-1", "1"], ["-1", "1"], ["-1", "1"]),
    ],
)
def test_numbers_become_the_readmes_class_names_and_minus_one_no_label(hub, name, names, stored, expected):
    assert labels(hub.open({name: table(name, stored)} | readme(dataset_info=info(*names)))) == expected


@pytest.mark.parametrize(("name", "expected"), [("train.jsonl", ["1", "2"]), ("train.csv", ["0", "1"])])
def test_among_names_that_are_numbers_only_a_typed_number_is_a_position(hub, name, expected):
    assert labels(hub.open({name: table(name, [0, 1])} | readme(dataset_info=info(1, 2)))) == expected


def test_a_number_beyond_the_class_names_is_refused(hub):
    source = hub.open({"train.csv": table("train.csv", [1, 2])} | readme(dataset_info=info("NA", "spam")))
    with pytest.raises(DataError, match="column 'label' holds 2, but the README only names 'NA', 'spam'"):
        labels(source)


@pytest.mark.parametrize("name", ["train.csv", "train.jsonl", "train.parquet"])
def test_without_class_names_minus_one_is_kept(hub, name):
    stored = [-1, 0, 1, 2]
    [stream] = hub.open({name: table(name, stored)}).tables("train")
    assert [as_text(label) for _, label in stream.whole().rows] == list(map(str, stored))


def test_names_that_a_parquet_file_supplies_are_not_taken_for_positions(hub):
    names = ["1", "0"]
    source = hub.open({"train.parquet": parquet("ab", [0, 1], names)} | readme(dataset_info=info(*names)))
    assert labels(source) == names


@pytest.mark.parametrize("kind", ["sequence", "list"])
def test_lists_of_classes_are_named(hub, kind):
    rows = {"train.jsonl": table("train.jsonl", [[1, 0], [], [-1]])}
    assert labels(hub.open(rows | readme(dataset_info=info("NA", "spam", kind=kind)))) == [["spam", "NA"], [], None]


@pytest.mark.parametrize(("ending", "expected"), [("/de", "ja"), ("/en", "yes"), ("/en.csv", "yes")])
def test_each_config_has_its_own_class_names(hub, ending, expected):
    header = readme(
        configs=[config(code, train=f"{code}.csv") for code in ("de", "en")],
        dataset_info=[{"config_name": "de"} | info("ja"), {"config_name": "en"} | info("yes")],
    )
    assert labels(hub.open({name: table(name, [0]) for name in ("de.csv", "en.csv")} | header, ending)) == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GATED, r"is gated\. Accept its terms at .*/datasets/acme/data, and set HF_TOKEN"),
        (CUT_OFF, r"could not download train\.csv \(.*\)\. Check the connection"),
    ],
)
def test_a_download_that_fails_says_what_to_do(hub, monkeypatch, content, message):
    monkeypatch.setattr("time.sleep", lambda _: None)  # the client waits between its own tries
    with pytest.raises(DataError, match=message):
        labels(hub.open({"train.csv": content}))


def test_only_the_endpoint_is_asked_and_only_for_the_files_that_are_read(hub, monkeypatch, tmp_path):
    reached, lookup = set(), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *place, **rest: reached.add(place[:2]) or lookup(*place, **rest))
    (own := tmp_path / "own.csv").write_bytes(table("own.csv", ["x"]))
    outside = [f"{hub.address}/elsewhere.csv", str(own), f"../../{own}"]
    header = readme(configs=[config("default", train=["a.csv", *outside], test="b.csv")])
    source = hub.open(tables("a.csv b.csv") | header | {"data.py": b"raise SystemExit"})
    assert column(source, "train", 0) == ["a.csv"]
    assert "elsewhere.csv" in noted(source)
    assert {f"http://{host}:{port}" for host, port in reached} == {hub.address}
    assert {path.rpartition("/")[2] for path in hub.requests} == {"data", "README.md", "a.csv"}


def inspected(hub, project, address):
    project.env.update(HF_ENDPOINT=hub.address, HF_HOME=constants.HF_HUB_CACHE, HF_HUB_DISABLE_XET="1")
    return project.json("inspect", address)


def test_inspect_reads_a_config_with_all_its_splits(hub, project):
    stored = {"a.csv": [0, 1, 1, -1], "b.csv": [0], "c.csv": [0, 1], "d.csv": [0]}
    splits = config("default", train="a.csv", validation="b.csv", test="c.csv", spare="d.csv")
    hub.repositories["acme/data", "main"] = readme(configs=[splits], dataset_info=info("NA", "spam")) | {
        name: ("text,label\n" + "".join(f"{name} {at},{label}\n" for at, label in enumerate(each))).encode()
        for name, each in stored.items()
    }
    summary = inspected(hub, project, DATA)
    assert (summary["labels"], summary["validation_rows"], summary["test_rows"]) == ({"NA": 1, "spam": 2}, 1, 2)
    assert "'spare'" in " ".join(summary["notes"])


def test_inspect_leaves_out_a_test_split_whose_labels_are_withheld(hub, project):
    summary = inspected(hub, project, "hf://acme/contest")
    assert (summary["labels"], summary["test_rows"]) == ({"NA": 1, "spam": 1}, 0)
