"""Requests that name an earlier run, made as a form makes them: by calling a flow with its parameters."""

import json
import sys

import pytest

from tests.support import labelled_rows, write_csv

CALLER = """
import json, sys
import rungway
from rungway.flows import ladder, series

for line in sys.stdin:
    name, parameters = json.loads(line)
    flow = {"ladder": ladder.ladder, "train-rung": ladder.train_rung, "sweep": series.sweep}[name]
    state = flow(**parameters, return_state=True)
    print(json.dumps([state.type.value, state.message]), flush=True)
"""


@pytest.fixture
def submit(served, tmp_path):
    """Gives the state's type and its message. One process makes all the calls, since starting one takes seconds."""
    with (tmp_path / "caller.log").open("w") as log:
        caller = served.start("-c", CALLER, program=[sys.executable], stdin=-1, stderr=log, cwd=tmp_path)

    def submit(flow, **parameters):
        print(json.dumps([flow, {"project": str(served.root), **parameters}]), file=caller.stdin, flush=True)
        return json.loads(caller.stdout.readline())

    yield submit
    caller.communicate()


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_refused_request_changes_nothing_and_a_finished_ladder_takes_one_more_rung(served, submit, tiny_model):
    served.configure(model=str(tiny_model), recipe={"epochs": 1}, target_score=0.01)
    assert submit("ladder", data="data.csv", rungs="classical-floor")[0] == "COMPLETED"
    run_id = (folder := served.run_folder()).name
    before, asked = files_of(folder), {"run_id": run_id, "cap_usd": 7, "name": "mine"}
    served.write("paid.yaml", "compute: [{provider: local, hourly_rate_usd: 36}]")
    write_csv(served.root / "other.csv", labelled_rows(90))
    for flow, parameters, words in [
        ("ladder", {"data": "other.csv"}, "`data`"),
        ("train-rung", {"rung": "lora", "seeds": "7"}, "`seeds`"),
        ("ladder", {"max_fpr": 0.1, "positive": "nobody"}, "no label 'nobody'"),
        ("train-rung", {"rung": "lora", "cap_usd": 0, "config": "paid.yaml"}, "No room for lora"),
        ("sweep", {}, "belongs to the ladder flow"),
        ("ladder", {"run_id": f"elsewhere/{run_id}"}, "is not a run's folder"),
    ]:
        state, message = submit(flow, **asked | parameters)
        assert (state, words in message, files_of(folder) == before) == ("FAILED", True, True), message

    state, message = submit("ladder", rungs="lora", run_id=f"runs/{run_id}", data="data.csv")
    assert (state, "The run cost $" in message) == ("COMPLETED", True), message
    result = json.loads((folder / "result.json").read_text())
    assert [rung["status"] for rung in result["rungs"]] == ["completed"] * 2
    assert json.loads((folder / "ship/evidence.json").read_text())["basis"]["rungs"] == ["classical-floor", "lora"]
    kept = [path for path in before if path.parent.name == "data" or "classical-floor" in path.parts]
    assert all(path.read_bytes() == before[path] for path in kept)
    assert [row["target"] for row in served.ledger_rows()] == ["classical-floor", "lora"]


def test_a_second_sweep_from_the_form_has_its_own_run_and_cap_and_names_its_winner(served, submit):
    served.configure(compute=[{"provider": "local", "hourly_rate_usd": 0.36}])
    asked = {"rung": "classical-floor", "data": "data.csv"}
    state, message = submit("sweep", values="tfidf_c=0.1, 10", name="first", **asked)
    assert state == "COMPLETED", message
    first = (served.root / "runs/first").resolve()
    result, before = json.loads((first / "result.json").read_text()), files_of(first)
    assert all(words in message for words in ("The best is tfidf_c=", f"{first}/outputs/{result['best']}/model", "$"))

    assert submit("sweep", values="tfidf_c=0.1", name="second", cap_usd=0, **asked)[0] == "COMPLETED"
    second = json.loads((served.root / "runs/second/result.json").read_text())
    assert (second["cost_usd"], (served.root / "runs/second/outputs" / second["best"] / "model").exists()) == (0, True)
    assert "No room" in submit("sweep", values="tfidf_c=0.1", fresh=True, cap_usd=0, **asked)[1]
    assert "`values`" in submit("sweep", values="tfidf_c=5", run_id="first")[1]
    assert "called first already" in submit("sweep", values="tfidf_c=0.1,10", name="third", **asked)[1]
    assert files_of(first) == before
