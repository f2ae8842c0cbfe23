"""A project and its state folder, as 2073569 stored them. Every later release must open them whole.

The archive never changes. It was written by that commit's own commands, and `answers.json` by its `Classifier`. Its
run `left` has an open lease: the job has ended, and its controller was killed before that.
"""

import json
import shutil
import subprocess
import sys
import tarfile

import pytest

from rungway import Classifier
from rungway.errors import ConfigError
from rungway.jobs.run import Run
from rungway.ladder.recipe_sweep import trains_alike
from rungway.ladder.work import LadderWork
from tests.ladder.helpers import export, from_the_card, predictions_of, with_rule
from tests.support import REPOSITORY, Project, read_csv

ARCHIVE = REPOSITORY / "tests" / "fixtures" / "project-v2.tar.gz"
SETTLED_USD = 1.303995

with tarfile.open(ARCHIVE) as archive:
    RECORDED = json.load(archive.extractfile("answers.json"))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with Project(tmp_path / "project") as project, tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
        yield project


def as_recorded(model):
    recorded = RECORDED["answers"][model]
    return [answer | {"confidence": pytest.approx(answer["confidence"], abs=1e-4)} for answer in recorded]


def terms_of_single_rows(project):
    texts = [f" {row['text']} " for row in read_csv(project.root / "data.csv")]
    words = json.loads((project.root / "router/classical-floor/tfidf.json").read_text())["vectorizers"][0]
    return [term for term in words["vocabulary"] if sum(f" {term} " in text.replace(" a ", " ") for text in texts) == 1]


@pytest.mark.parametrize("model", RECORDED["answers"])
def test_its_models_give_the_answers_that_they_gave(stored, model):
    given = list(map(tuple, RECORDED["pairs"])) if model.startswith("pairs") else RECORDED["texts"]
    assert Classifier(stored.root / "runs" / model).answers(given) == as_recorded(model)


def test_its_journal_alone_restores_the_ledger_and_its_open_lease_is_collected(stored):
    before = {row["target"] + row["lease"]: row for row in stored.ledger_rows()}
    shutil.rmtree(stored.root / "ledger" / "leases")
    stored.books.csv.unlink()
    [reaped] = stored.json("reap")["leases"]
    after = {row["target"] + row["lease"]: row for row in stored.ledger_rows()}
    collected = after.pop("command" + reaped["lease"])
    assert (after, collected["outcome"]) == (before, "completed")
    assert (stored.root / "runs/left/command/out").read_text() == "kept\n"
    assert 0.004 <= float(collected["est_cost_usd"]) < 0.02  # it ran for four seconds, at a tenth of a cent each
    assert stored.json("ledger", "check")["total_usd"] == pytest.approx(SETTLED_USD + float(collected["est_cost_usd"]))


def test_its_runs_are_listed_and_its_sweep_has_nothing_left(stored, server):
    stored.env["PREFECT_API_URL"] = server.url
    statuses = {run["name"]: run["status"] for run in stored.json("runs")["runs"]}
    assert statuses.pop("left") != "completed"
    assert statuses == dict.fromkeys(["swept", "tags", "pairs", "probe", "abstains"], "completed")
    before = json.loads((stored.root / "runs/swept/result.json").read_text())
    after = stored.json("resume", "swept", "-y")
    assert (after["completed"], after["best"]) == (2, before["best"])
    assert [row["target"] for row in stored.ledger_rows()].count("sweep-0001") == 1


def test_no_new_sweep_takes_over_its_trials_whose_models_hold_private_terms(stored):
    swept = Run.open(stored.root, "swept")
    assert not trains_alike(swept, swept)
    shutil.rmtree(swept.path / "outputs")
    assert trains_alike(swept, swept)


def test_its_export_answers_and_is_replaced_only_while_it_is_unedited(stored):
    def answers():
        lines = "\n".join(RECORDED["texts"])
        printed = subprocess.check_output([sys.executable, "-I", out / "predict.py"], input=lines, text=True)
        return list(map(json.loads, printed.splitlines()))

    out, model = stored.root / "router", stored.root / "runs/abstains/ship"
    assert answers() == as_recorded("abstains/ship")
    edited = shutil.copytree(out, stored.root / "edited")
    (edited / "predict.py").write_text("# mine\n" + (out / "predict.py").read_text())
    with pytest.raises(ConfigError, match=r"'predict\.py' changed"):
        export(model, edited)
    export(model, out)
    assert answers() == as_recorded("abstains/ship")


def test_its_model_gets_a_script_with_a_new_rule_although_its_parts_stay_as_they_were(stored):
    run = (stored.root / "runs/abstains").resolve()
    with_rule(run, max_abstain=0.2)
    assert json.loads((run / "ship/parts/classical-floor/classifier.json").read_text())["format_version"] == 1
    assert predictions_of(from_the_card(run / "ship"), RECORDED["texts"]) == Classifier(run).predict(RECORDED["texts"])


def test_exporting_its_model_warns_of_private_terms_until_it_is_shipped_again(stored):
    def warns():
        return "single training rows" in stored.run("export", "runs/abstains/ship", "--out", "router").stderr

    run = (stored.root / "runs/abstains").resolve()
    with_rule(run, max_abstain=0.2)
    assert warns()
    assert terms_of_single_rows(stored)
    LadderWork(Run.open(stored.root, run.name).configure()).ship()
    assert (warns(), terms_of_single_rows(stored)) == (False, [])
