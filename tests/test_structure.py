"""What the layout promises to those who change it."""

import json
import shutil
import sys

import pytest

from tests.support import REPOSITORY, read_csv

TOY_ROW = """    Rung("toy", "toy", "It counts characters.", ("class_weights",), cap_usd=3, local=True),\n"""
TOY_MODULE = """
import numpy as np

from rungway.trainer.data import Predictor, Trained
from rungway.trainer.linear import Head
from rungway.trainer.task import objective_of


def features(texts):
    return np.array([[text.count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts], "float32")


class trainer:
    def __init__(self, spec, corpus, context):
        self.corpus = corpus

    def train(self, rows):
        corpus = self.corpus
        head, log = corpus.task.fit(features(corpus.texts_of(rows.train)), corpus.targets[rows.train], 1.0, True)
        probabilities = corpus.task.probabilities(head, features(corpus.texts_of(rows.scored)))
        return Trained([probabilities], [log], 1, 1.0, head.save)


def load(folder, about):
    return Predictor(features, lambda rows: objective_of(about).probabilities(Head.load(folder), rows))


def usage(record):
    return "numpy", "print('toy')"
"""
COUNTING = """
import atexit, sys
opened = []

def is_read(path, *_):
    return str(path).endswith(".yaml") and "credentials" not in sys._getframe(3).f_code.co_filename

sys.addaudithook(lambda name, what: name == "open" and is_read(*what) and opened.append(str(what[0])))
atexit.register(lambda: print("opened", *(each for each in opened if "site-packages" not in each), file=sys.stderr))
from rungway.cli.app import main
main()
"""


@pytest.mark.slow
def test_a_fifth_rung_is_one_row_and_one_module(served, tmp_path):
    shutil.copytree(REPOSITORY / "rungway", tmp_path / "source/rungway")
    table = tmp_path / "source/rungway/trainer/rungs/table.py"
    table.write_text(table.read_text().replace("]  # fmt: skip", f"{TOY_ROW}]"))
    table.with_name("toy.py").write_text(TOY_MODULE)
    served.env["PYTHONPATH"] = str(tmp_path / "source")
    served.configure(rungs="toy,classical-floor", compute=[{"provider": "local", "hourly_rate_usd": 3.6}])

    planned = served.json("plan", "data.csv", "--rungs", "toy")
    assert [rung["rung"] for rung in planned["rungs"]] == ["toy"]
    assert 0 < planned["expected_usd"] < planned["worst_case_usd"] == 3

    result = served.json("run", "data.csv", "--yes")
    toy = result["rungs"][1]
    assert (toy["rung"], toy["status"], toy["gain"]["over"]) == ("toy", "completed", "classical-floor")
    assert toy["metrics"]["accuracy"] > 0.6
    assert [row["target"] for row in served.ledger_rows()] == ["classical-floor", "toy"]
    assert "What toy gets wrong" in (served.root / result["report"]).read_text()
    assert "It counts characters." in (served.root / toy["model_dir"] / "README.md").read_text()

    served.run("predict", toy["model_dir"], "data.csv", "--out", "out.csv")
    rows = read_csv(served.root / "out.csv")
    assert sum(row["prediction"] == row["label"] for row in rows) > 0.6 * len(rows)

    del served.env["PYTHONPATH"]  # a release without that rung must not load the model as another's
    served.configure(rungs="classical-floor")
    assert "newer Rungway" in served.run("predict", toy["model_dir"], "data.csv", "--out", "x.csv", expect=2).stderr


@pytest.mark.slow
def test_the_configuration_is_read_once_by_each_command(served, tiny_model):
    served.configure(model=str(tiny_model), rungs="classical-floor,frozen-probe")
    served.write(".gitignore", "*.yaml")  # or a command's upload would copy them
    served.write("more.yaml", json.dumps({"seeds": [1]}))
    for words in ("run data.csv", "resume", "map --items 2 --machines 2", "ledger add judge 1"):
        arguments = *words.split(), "--config", "more.yaml", *["--", "true"] * words.startswith("map")
        opened = served.run("-c", COUNTING, *arguments, program=[sys.executable]).stderr.rpartition("opened ")[2]
        assert [path.rpartition("/")[2] for path in opened.split()] == ["rungway.yaml", "more.yaml"], words
