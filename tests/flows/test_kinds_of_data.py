"""Joined columns, pairs, several labels and the user's own splits, through the real commands."""

import json
import sys

import pandas as pd
import pytest

from rungway.trainer.rungs.table import RUNGS
from tests.providers.rigs import QUICK_MODAL, QUICK_RUNPOD
from tests.standins.modal import serving_modal
from tests.standins.openssh import serving_openssh
from tests.standins.runpod import serving_runpod
from tests.support import labelled_rows, read_csv, read_lines, tagged_rows, write_csv

HEADER = ("subject", "body", "reply", "tags", "part")
FLAGS = ["tags.csv", "--text-column", "subject", "--text-column", "body", "--pair-column", "reply", "--multi-label"]


def write_tickets(project, count=200):
    """The labels follow from the subject and the body together."""
    rows = [
        (*text.split(" ", 1), reply, "|".join(own), ["train", "train", "train", "dev", "test"][n % 5])
        for n, ((text, own), (reply, _)) in enumerate(zip(tagged_rows(count), labelled_rows(count), strict=True))
    ]
    write_csv(project.root / "tags.csv", rows, HEADER)


def test_every_rung_trains_predicts_and_reports(served, tiny_model):
    write_tickets(served)
    served.configure(model=str(tiny_model), rungs=list(RUNGS), metric="micro_f1")
    summary = served.json("inspect", *FLAGS, "--split-column", "part")
    assert [summary[key] for key in ("rows", "validation_rows", "test_rows", "pair_column")] == [120, 40, 40, "reply"]
    assert len(served.json("plan", *FLAGS)["rungs"]) == 4

    result = served.json("run", *FLAGS, "--split-column", "part")
    assert [(rung["status"], set(rung["intervals"])) for rung in result["rungs"]] == [
        ("completed", {"accuracy", "macro_f1", "micro_f1"})
    ] * 4
    floor = result["rungs"][0]
    assert floor["metrics"]["micro_f1"] > 0.8
    page = (served.root / result["report"]).read_text()
    assert all(words in page for words in ("any of 3 labels", "Test micro F1", "Paired with", "in at least one label"))

    served.run("predict", floor["model_dir"], "tags.csv", "--out", "out.csv")
    served.run("predict", floor["model_dir"], "tags.csv", "--out", "out.jsonl")
    rows, lists = read_csv(served.root / "out.csv"), read_lines(served.root / "out.jsonl")
    assert [row["prediction"] for row in rows] == [";".join(row["prediction"]) for row in lists]
    tested = [row["prediction"] == row["tags"].replace("|", ";") for row in rows if row["part"] == "test"]
    assert sum(tested) / 40 == floor["metrics"]["accuracy"]


def test_a_sweep_and_a_grown_file(served, tiny_model):
    write_tickets(served)
    served.configure(model=str(tiny_model))
    swept = served.json("sweep", *FLAGS, "--rung", "frozen-probe", "--set", "max_length=8,32")
    assert (swept["completed"], len({trial["score"] for trial in swept["trials"]})) == (2, 2)

    write_tickets(served, 300)
    grown = served.json("run", *FLAGS, "--rungs", "classical-floor", "--extends", swept["run_id"])
    old, new = (
        pd.read_parquet(served.root / "runs" / each["run_id"] / "data/splits.parquet") for each in (swept, grown)
    )
    assert list(new["seed-42"][:200]) == list(old["seed-42"])
    assert set(new["seed-42"][200:]) == {"train", "validation", "test"}
    assert "no run nothing" in served.run("inspect", *FLAGS, "--extends", "nothing", expect=2).stderr


@pytest.mark.long
@pytest.mark.parametrize("provider", ["ssh", "runpod", "modal"])
def test_every_rung_on_another_machine(served, tiny_model, provider):
    write_tickets(served)
    box = served.root.with_name("box")
    with {"ssh": lambda: serving_openssh(box, served.root), "runpod": serving_runpod, "modal": serving_modal}[
        provider
    ]() as own:
        ssh = {"provider": "ssh", "host": "gpu-box", "ssh_config": str(own), "python": sys.executable}
        served.env.update(getattr(own, "environment", {}))
        entry = {"ssh": ssh, "runpod": QUICK_RUNPOD, "modal": QUICK_MODAL}[provider]
        served.configure(model=str(tiny_model), rungs=list(RUNGS), compute=[entry])
        rungs = served.json("run", *FLAGS, "--yes")["rungs"]
    assert {row["provider"] for row in served.ledger_rows() if row["target"] in list(RUNGS)[1:]} == {provider}
    assert all(rung["metrics"]["micro_f1"] > 0.3 for rung in rungs)
    served.run("predict", rungs[-1]["model_dir"], "tags.csv", "--out", "out.parquet")
    assert len(pd.read_parquet(served.root / "out.parquet").prediction) == 200


FROM_PYTHON = """
import json, pickle
import numpy as np, pandas as pd, rungway
from sklearn.model_selection import cross_val_score

single, tickets = (pd.read_csv(name, keep_default_na=False, dtype=str) for name in ("data.csv", "tags.csv"))
ladder, found = rungway.Ladder(rungs=["classical-floor"]), {}
numbers = single.label.map({"NA": 10, "01": 2, "1.0": 33})
found["cross-validated"] = cross_val_score(ladder, list(single.text), numbers, cv=2, scoring="roc_auc_ovr").tolist()

flags, columns = tickets.tags.str.get_dummies().assign(never=0), tickets[["subject", "body"]]
ladder = pickle.loads(pickle.dumps(ladder.fit(columns, flags)))
found["multi-label"] = ladder.score(columns.to_numpy(), flags), ladder.predict_proba(columns[:5]).shape

tickets["tags"] = [np.array(each.split("|")) if each else [] for each in tickets.tags]
options = {"text_column": ["subject", "body"], "multi_label": True, "rungs": "classical-floor", "seeds": [1, 2]}
result = rungway.run(tickets[:150], test=tickets[150:], split_column="", **options)
predicted = rungway.Classifier(result["rungs"][0]["model_dir"]).predict(tickets[150:].iloc[:, ::-1])
found["frames"] = np.mean([own == list(due) for own, due in zip(predicted, tickets.tags[150:], strict=True)])
print(json.dumps(found))
"""


def test_data_frames_and_scikit_learn(served):
    write_tickets(served)
    served.configure(data={"multi_label": True, "label_separator": "|", "split_column": "part"})
    found = json.loads(served.run("-c", FROM_PYTHON, program=[sys.executable]).stdout)
    assert min(*found["cross-validated"], found["multi-label"][0], found["frames"]) > 0.85
    assert (len(found["cross-validated"]), found["multi-label"][1]) == (2, [5, 5])
