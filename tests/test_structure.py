"""What the layout promises to those who change it."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import REPOSITORY, read_csv

TOY_ROW = """    Rung("toy", "toy", "It counts characters.", ("class_weights",), cap_usd=3, local=True),\n"""
TOY_MODULE = """
from ..data import Fitted, Trained
from ..standalone.rungs.toy import LetterCounts

load_features = LetterCounts.load


class trainer:
    def __init__(self, spec, corpus, context):
        self.corpus = corpus

    def train(self, rows):
        corpus, features = self.corpus, LetterCounts("abcdefghijklmnopqrstuvwxyz")
        head, log = corpus.task.fit(features(corpus.texts_of(rows.train)), corpus.targets[rows.train], 1.0, True)
        probabilities = corpus.task.probabilities(head, features(corpus.texts_of(rows.scored)))
        return Trained([probabilities], [log], 1, 1.0, Fitted(head, None, log, features).save)
"""
TOY_STANDALONE_MODULE = """
import numpy as np

from ..folder_model import LOADERS, RungLoader


class LetterCounts:
    def __init__(self, letters):
        self.letters = letters

    def __call__(self, texts):
        return np.array([[text.count(letter) for letter in self.letters] for text in texts], "float32")

    def save(self, folder):
        (folder / "letters.txt").write_text(self.letters)

    @classmethod
    def load(cls, folder):
        return cls((folder / "letters.txt").read_text())


LOADERS["toy"] = RungLoader(lambda folder, spec: LetterCounts.load(folder), compares_pairs=True)
"""
COUNTING = """
import atexit, sys
opened = []

def is_read(path, *_):
    return str(path).endswith(".yaml") and "credentials" not in sys._getframe(3).f_code.co_filename

sys.addaudithook(lambda name, what: name == "open" and is_read(*what) and opened.append(str(what[0])))
atexit.register(lambda: print("opened", *(path for path in opened if "site-packages" not in path), file=sys.stderr))
from rungway.cli.app import main
main()
"""


@pytest.mark.slow
def test_a_fifth_rung_is_one_row_and_its_own_modules(served, tmp_path):
    shutil.copytree(REPOSITORY / "rungway", tmp_path / "source/rungway")
    table = tmp_path / "source/rungway/trainer/rungs/table.py"
    table.write_text(table.read_text().replace("]\nRUNGS =", f"{TOY_ROW}]\nRUNGS ="))
    table.with_name("toy.py").write_text(TOY_MODULE)
    (tmp_path / "source/rungway/trainer/standalone/rungs/toy.py").write_text(TOY_STANDALONE_MODULE)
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

    assert served.json("export", toy["model_dir"], "--out", "router")["agreement"] == 1
    lines = "\n".join(row["text"] for row in rows)
    for folder in (served.root / "router", served.root / toy["model_dir"]):
        printed = subprocess.check_output([sys.executable, "-I", folder / "predict.py"], input=lines, text=True)
        answers = [json.loads(line) for line in printed.splitlines()]
        assert [answer["prediction"] for answer in answers] == [row["prediction"] for row in rows]
        confidences = [float(row[f"prob_{row['prediction']}"]) for row in rows]
        assert [answer["confidence"] for answer in answers] == pytest.approx(confidences, abs=1e-4)

    del served.env["PYTHONPATH"]  # a release without that rung must not load the model as another's
    served.configure(rungs="classical-floor")
    assert "newer Rungway" in served.run("predict", toy["model_dir"], "data.csv", "--out", "x.csv", expect=2).stderr


@pytest.mark.slow
def test_the_configuration_is_read_once_by_each_command(served, tiny_model):
    served.configure(model=str(tiny_model), rungs="classical-floor,frozen-probe")
    served.write(".gitignore", "*.yaml")  # or a command's upload would copy them
    served.write("more.yaml", json.dumps({"seeds": [1]}))
    for words in ("run data.csv", "resume", "map --items 2 --machines 2", "ledger add judge 1"):
        arguments = [*words.split(), "--config", "more.yaml"]
        if words.startswith("map"):
            arguments += ["--", "true"]
        opened = served.run("-c", COUNTING, *arguments, program=[sys.executable]).stderr.rpartition("opened ")[2]
        assert [path.rpartition("/")[2] for path in opened.split()] == ["rungway.yaml", "more.yaml"], words
