import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.standins.hub import serving_datasets


def parquet(texts, labels):
    features = {"label": {"_type": "ClassLabel", "names": ["NA", "spam"]}}
    table = pa.table({"text": list(texts), "label": labels})
    buffer = io.BytesIO()
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), buffer)
    return buffer.getvalue()


SHARDED = {
    "README.md": b"",
    "data/train-00000-of-00002.parquet": parquet("abc", [0, 0, 1]),
    "data/train-00001-of-00002.parquet": parquet("de", [0, 1]),
    "data/test-00000-of-00001.parquet": parquet("fg", [0, 1]),
}
REPOSITORIES = {
    ("acme/mail", "main"): SHARDED,
    ("acme/mail", "v1"): {"mail.csv": b"text,label\na,None\nb,01\n"},
    ("acme/script", "main"): {"script.py": b""},
    ("acme/script", "refs/convert/parquet"): {"default/train/0000.parquet": parquet("ab", [0, 1])},
    ("acme/languages", "main"): {f"{code}/train.parquet": parquet("ab", [1, 1]) for code in ("de", "en")},
    ("acme/contest", "main"): {"train.parquet": parquet("ab", [0, 1]), "test.parquet": parquet("c", [-1])},
}


@pytest.fixture
def hub(project, tmp_path):
    with serving_datasets(REPOSITORIES) as address:
        project.env.update(HF_ENDPOINT=address, HF_HOME=str(tmp_path / "cache"), HF_HUB_DISABLE_XET="1")
        yield project


@pytest.mark.parametrize(
    ("address", "labels", "test_rows"),
    [
        ("hf://acme/mail", {"NA": 3, "spam": 2}, 2),
        ("hf://datasets/acme/mail/data/train-00001-of-00002.parquet", {"NA": 1, "spam": 1}, 0),
        ("hf://acme/mail#test", {"NA": 1, "spam": 1}, 0),
        ("hf://acme/mail@v1", {"None": 1, "01": 1}, 0),
        ("hf://acme/script", {"NA": 1, "spam": 1}, 0),
        ("hf://acme/languages/de", {"spam": 2}, 0),
        ("hf://acme/contest", {"NA": 1, "spam": 1}, 0),
    ],
)
def test_a_hub_dataset_is_read_with_its_class_names(hub, address, labels, test_rows):
    summary = hub.json("inspect", address)
    assert (summary["labels"], summary["test_rows"]) == (labels, test_rows)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://acme/missing", "no such dataset"),
        ("hf://acme/languages", "several train sets (de/train.parquet, en/train.parquet)"),
        ("hf://acme/mail#dev", "no dev split"),
        ("hf://mail", "hf://OWNER/NAME"),
    ],
)
def test_a_wrong_address_is_explained(hub, address, message):
    assert message in hub.run("inspect", address, expect=2).stderr
