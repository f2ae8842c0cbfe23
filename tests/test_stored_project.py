"""A project as format version 1 stored it. Every later release must open it whole, so its files never change."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import rungway
from tests.support import REPOSITORY, read_lines

STORED = REPOSITORY / "tests" / "fixtures" / "project-v1"


@pytest.fixture
def stored(project):
    shutil.copytree(STORED, project.root, dirs_exist_ok=True)
    project.ladder, project.interrupted, project.mapped = sorted((project.root / "runs").iterdir())
    return project


def test_its_ledger_adds_up_and_is_rebuilt_unchanged(stored):
    assert stored.json("ledger", "check") == json.loads((STORED / "ledger-check.json").read_text())
    assert stored.json("reap")["leases"] == []
    assert stored.books.csv.read_bytes() == (STORED / "ledger" / "cost_ledger.csv").read_bytes()
    page = stored.json("report")["report"]
    result = json.loads((stored.ladder / "result.json").read_text())
    assert f"Use {result['recommended']}: 1.000 macro F1" in (stored.root / page).read_text()
    assert (
        result["verdict"].partition(":")[2][:30]
        in (stored.root / stored.json("report", stored.ladder.name)["report"]).read_text()
    )


@pytest.mark.parametrize("rung", ["classical-floor", "frozen-probe", "lora"])
def test_its_models_repeat_their_predictions(stored, rung):
    saved = pd.read_parquet(sorted((stored.ladder / rung).glob("cells/*/predictions-*"))[-1])
    texts = pd.read_parquet(stored.ladder / "data" / "rows.parquet").text[saved.row]
    found = pd.DataFrame(rungway.Classifier(stored.ladder / rung / "model").probabilities(list(texts)))
    np.testing.assert_allclose(found, saved[[f"prob_{label}" for label in found]], atol=1e-4)


@pytest.mark.slow
def test_its_interrupted_run_goes_on_from_its_checkpoint_and_its_map_has_nothing_left(stored, served):
    stored.run("resume", stored.interrupted.name, "-y")
    log = read_lines(stored.interrupted / "lora" / "cells" / "seed-42" / "log.jsonl")
    assert [line["step"] > 0 for line in log if line["event"] == "resumed"] == [True]
    rows = len(stored.ledger_rows())
    assert (stored.json("resume", stored.mapped.name, "-y")["completed"], len(stored.ledger_rows())) == (3, rows)


@pytest.mark.slow
def test_its_finished_ladder_is_shipped_by_resume_and_keeps_its_rungs(stored, served):
    before, rows = json.loads((stored.ladder / "result.json").read_text()), len(stored.ledger_rows())
    result = stored.json("resume", stored.ladder.name, "-y", "--max-latency-ms", "0.000001")
    assert [rung["metrics"] for rung in result["rungs"]] == [rung["metrics"] for rung in before["rungs"]]
    assert ("so the fastest is shipped" in result["ship"]["notes"][0], len(stored.ledger_rows())) == (True, rows)
    assert rungway.Classifier(result["ship"]["model_dir"]).labels == rungway.Classifier(stored.ladder / "lora").labels
