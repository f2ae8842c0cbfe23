import pytest

from rungway.data.errors import DataError
from rungway.errors import ConfigError
from rungway.models.audit import audit_labels
from tests.support import labelled_rows, new_run, paired_rows, read_csv, read_lines, tagged_rows, write_csv


def audit(root, rows, out="out.jsonl", header=("text", "label"), rungs="classical-floor", model="auto", **data):
    data["train"] = str(write_csv(root / "rows.csv", rows, header))
    config = new_run(root, data=data, rungs=rungs, model=model).config
    return audit_labels(config.data, config.rungs, config, root / out)


def test_the_wrong_labels_come_first_with_their_lines_and_stay_text(project):
    rows = labelled_rows(150)
    rows[7], rows[90] = ("=rain storm snow", "01"), ("soup bread tea cake", "NA")
    write_csv(project.root / "data.csv", rows)
    write_csv(project.root / "test.csv", [("goal team coach", "01"), *labelled_rows(10, 1)])
    found = project.json("audit", "data.csv", "--test", "test.csv", "--rungs", "classical-floor", "--out", "out.csv")
    listed = read_csv(project.root / "out.csv")
    assert (found["rows"], found["suspects"], found["likely_wrong"]) == (161, len(listed), 3)
    assert {(row["text"], row["label"], row["suggested"], row["origin"]) for row in listed[:3]} == {
        ("'=rain storm snow", "01", "NA", "data.csv, line 9"),
        ("soup bread tea cake", "NA", "01", "data.csv, line 92"),
        ("goal team coach", "01", "1.0", "test.csv, line 2"),
    }
    assert (doubts := [float(row["doubt"]) for row in listed]) == sorted(doubts, reverse=True)
    assert not {"runs", "ledger"} & {path.name for path in project.root.iterdir()}


def test_a_missing_one_of_several_labels(tmp_path):
    rows = [("rain storm soup bread", "NA"), *((text, "|".join(own)) for text, own in tagged_rows(150))]
    audit(tmp_path, rows, multi_label=True)
    first = read_lines(tmp_path / "out.jsonl")[0]
    assert (first["text"], first["label"], first["suggested"]) == (rows[0][0], ["NA"], ["01", "NA"])


def test_pairs_with_an_encoder(tmp_path, tiny_model):
    rows, options = paired_rows(80), {"rungs": "frozen-probe", "model": str(tiny_model), "pair_column": "other"}
    audit(tmp_path, rows, header=("text", "other", "label"), **options)
    listed = {(row["text"], row["pair"], row["label"]) for row in read_lines(tmp_path / "out.jsonl")}
    assert set() < listed < set(rows)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "json"])
def test_clean_labels_give_an_empty_list(tmp_path, suffix):
    rows = [(f"{word} {n}", word) for word in ("apple", "banana") for n in range(20)]
    found = audit(tmp_path, rows, f"out.{suffix}")
    assert found == {"rows": 40, "suspects": 0, "likely_wrong": 0, "unlabelled_rows": 0}
    assert (tmp_path / f"out.{suffix}").stat().st_size


def test_what_cannot_be_audited_is_refused(tmp_path):
    with pytest.raises(DataError, match="would overwrite the input"):
        audit(tmp_path, labelled_rows(20), "rows.csv")
    with pytest.raises(DataError, match="too few texts or labels"):
        audit(tmp_path, [(text, "one") for text, _ in labelled_rows(20)])
    with pytest.raises(ConfigError, match="needs a linear rung"):
        audit(tmp_path, labelled_rows(20), rungs="lora")
