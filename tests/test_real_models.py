"""ModernBERT-base, the encoders of `auto`, and the example from an installed copy."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from rungway.models.base_model import MODERNBERT
from rungway.models.encoders import LISTED
from tests.support import FENCE, MINILM, REPOSITORY, read_csv, read_lines, write_csv

pytestmark = pytest.mark.long


def test_modernbert_trains_lora_on_88_modules_and_records_its_fallback(served):
    served.configure(model=MODERNBERT.name, recipe={"epochs": 2})
    result = served.json("run", "data.csv", "--rungs", "lora")
    cell = served.run_folder() / "lora" / "cells" / "seed-42"
    record = json.loads((cell / "record.json").read_text())
    assert (record["adapted_modules"], record["steps"], record["attention"]) == (88, 6, "sdpa")
    assert record["model"]["revision"] == MODERNBERT.revision
    events = read_lines(next(served.run_folder().glob("leases/*/events.jsonl")))
    [fallback] = (event for event in events if event["event"] == "flash_attn_fallback")
    assert fallback["gpu"] == "CPU"
    assert "CUDA" in fallback["reason"]
    assert result["rungs"][0]["metrics"]["accuracy"] > 0.6


def test_auto_tries_every_listed_encoder_and_climbs_with_a_base_model(served):
    rows = read_csv(REPOSITORY / "rungway/example/messages.csv")
    write_csv(served.root / "data.csv", [(row["text"], row["label"]) for row in rows])
    served.configure(auto_minutes=60)
    result = served.json("run", "data.csv", "--rungs", "frozen-probe")
    tried = {each["name"]: each["revision"] for each in result["encoders"] if each["score"]}
    assert tried == {each.name: each.revision for each in LISTED if not each.multilingual}
    assert result["model"] == result["encoders"][0]["name"] != MINILM
    assert result["ship"]["metrics"]["macro_f1"] > 0.8


def test_a_wheel_with_only_its_declared_dependencies_runs_the_example(project, tmp_path, monkeypatch):
    if os.environ.get("https_proxy") == FENCE["https_proxy"]:  # installing needs the package index
        monkeypatch.delenv("https_proxy")
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, REPOSITORY], check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    [wheel] = tmp_path.glob("*.whl")
    install = ["pip", "install", "--quiet", "--constraint", REPOSITORY / "constraints.txt", wheel]
    subprocess.run([tmp_path / "env/bin/python", "-m", *install], check=True, capture_output=True)
    for name in ("flows/__init__.py", "tasks.py", "trainer.py"):
        project.write(name, "raise SystemExit('the user\\'s own module was imported')")
    result = json.loads(project.run("demo", "--json", program=[tmp_path / "env/bin/rungway"]).stdout)
    scores = [rung["metrics"]["macro_f1"] for rung in result["rungs"]]
    assert len(scores) == 4
    assert scores[0] + 0.1 < max(scores[2:])
    shutil.rmtree(tmp_path / "env")
