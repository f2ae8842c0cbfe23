"""Decision rules and exports on real data, through the real command. Exits 1 if a figure misses its target.

python -m benchmarks.production FOLDER [PART...]    # FOLDER holds banking77/, clinc150/ and goemotions/, as published
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from runpy import run_path
from statistics import median
from typing import Any
from unittest import mock

import pandas as pd

from benchmarks.command import LINEAR, MINILM, Figure, measure, rungway
from rungway import Classifier
from rungway.server.embedded import NO_TELEMETRY, new_password, running_server

SEEDS, ROWS, FRESH_ROWS, EMOTIONS = range(100, 200), 2000, 5000, 6
QUICK = "{tfidf_c: 2, tfidf_features: 3000}"
RULES: dict[str, Callable[[dict[str, float]], bool]] = {
    "--min-precision 0.9": lambda found: found.get("precision", 0) >= 0.9,
    "--min-precision 0.7 --positive admiration": lambda found: found.get("precision", 0) >= 0.7,
    "--max-fpr 0.02 --positive admiration": lambda found: found["fpr"] <= 0.02,
}


@dataclass
class Production:
    folder: Path
    project: Path

    def clinc(self) -> Iterator[Figure]:
        yield from self._clinc("MiniLM", 0.945, 0.65, "--model", MINILM)

    def auto(self) -> Iterator[Figure]:
        yield from self._clinc("auto", 0.965, 0.70)
        ship = rungway(self.project, "threshold", "--max-abstain", 0.01)["ship"]
        print(f"  with --max-abstain 0.01: {ship['rule']['metrics']}")

    def promises(self) -> Iterator[Figure]:
        """Each resampling is a whole run on rows of its own, whose rule is then tried on fresh ones."""
        resampling = partial(self._resampling, self._emotions())
        with (
            mock.patch.dict(os.environ, NO_TELEMETRY, PREFECT_HOME=str(home := self.project / "prefect")),
            running_server(home, password := new_password()) as url,
            ThreadPoolExecutor(2) as pool,
        ):
            os.environ.update(PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=password, OMP_NUM_THREADS="1")
            found = zip(*pool.map(resampling, SEEDS), strict=True)
        for (rule, holds), rates in zip(RULES.items(), found, strict=True):
            print(f"  {rule}:\n{pd.DataFrame(rates).agg(['mean', 'min', 'max']).round(4)}", flush=True)
            yield f"{rule}: kept", sum(bool(each and holds(each)) for each in rates), "at least", 90

    def export(self) -> Iterator[Figure]:
        train, test = (self.folder / "banking77" / name for name in ("train.csv", "test.csv"))
        ship = rungway(self.project, "run", train, "--test", test, *LINEAR, "--model", MINILM)["ship"]["model_dir"]
        rows, model, onnx, int8 = pd.read_csv(test), Classifier(ship), self.project / "onnx", self.project / "onnx-int8"
        original = pd.Series(model.predict(texts := list(rows["text"])))
        for out in (onnx, int8):
            print(" ", out.name, rungway(self.project, "export", ship, "--format", out.name, "--out", out)["text"])
        yield "ONNX: agreement", (original == self._alone(onnx, texts)).mean(), "at least", 0.999
        lost = (original == rows["category"]).mean() - (self._alone(int8, texts) == rows["category"]).mean()
        yield "int8: accuracy lost", lost, "at most", 0.005
        sides = lambda text: model.predict([text]), run_path(str(int8 / "predict.py"))["Model"]().answer
        rounds = [[_latency_ms(side, texts[start::30]) for side in sides] for start in range(7)]
        slow, fast = map(median, zip(*rounds, strict=True))
        yield f"int8: {fast:.1f} ms a text against {slow:.1f} ms, times as fast", slow / fast, "at least", 3

    def _clinc(self, name: str, accuracy: float, turned_away: float, *flags: str) -> Iterator[Figure]:
        data = self.folder / "clinc150" / "data_full.json"
        result = rungway(self.project, "run", data, "--unknown-label", "oos", *LINEAR, *flags)
        found = result["ship"]["rule"]["metrics"]
        print(f"  {result['model']}: {result['ship']['name']}; {result['ship']['rule']['text']}", flush=True)
        yield f"CLINC150, {name}: in-scope accuracy", found["in_scope_accuracy"], "at least", accuracy
        yield f"CLINC150, {name}: out of scope turned away", found["unknown_turned_away"], "at least", turned_away

    def _resampling(self, rows: pd.DataFrame, seed: int) -> list[dict[str, float]]:
        """Gives each rule's rates on the fresh rows, or none if it was not promised."""
        (project := self.project / str(seed)).mkdir()
        (project / "rungway.yaml").write_text(f"recipe: {QUICK}")
        drawn = rows.sample(ROWS + FRESH_ROWS, random_state=seed)
        drawn[:ROWS].to_csv(own := project / "own.csv", index=False)
        drawn[ROWS:].to_csv(fresh := project / "fresh.csv", index=False)
        first, *others = map(str.split, RULES)
        results = [rungway(project, "run", own, "--test", fresh, "--rungs", "classical-floor", *first)]
        results += [rungway(project, "threshold", *flags) for flags in others]
        shutil.rmtree(project)
        return [{} if (rule := each["ship"]["rule"])["shortfall"] else rule["metrics"] for each in results]

    def _emotions(self) -> pd.DataFrame:
        """The distinct training comments that have just one label, of the commonest emotions."""
        folder = self.folder / "goemotions"
        rows = pd.read_csv(folder / "train.tsv", sep="\t", names=["text", "label", "id"], dtype=str)[["text", "label"]]
        names = {str(number): name for number, name in enumerate((folder / "labels.txt").read_text().split())}
        rows = rows.assign(label=rows["label"].map(names)).dropna().query("label != 'neutral'").drop_duplicates("text")
        return rows[rows["label"].isin(rows["label"].value_counts().index[:EMOTIONS])]

    def _alone(self, export: Path, texts: list[str]) -> "pd.Series[Any]":
        """Its predictions in a new environment that has only its requirements, with the Hub offline."""
        python = self.project / f"{export.name}-env" / "bin" / "python"
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qqr", export / "requirements.txt"], check=True)
        lines, command = "\n".join(map(json.dumps, texts)), [str(python), "-I", str(export / "predict.py"), "--json"]
        output = subprocess.check_output(command, input=lines, text=True, env={"HF_HUB_OFFLINE": "1"})
        return pd.Series([json.loads(line)["prediction"] for line in output.splitlines()])


def _latency_ms(answer: Callable[[str], Any], texts: list[str]) -> float:
    seconds = []
    for text in texts:
        started = time.perf_counter()
        answer(text)
        seconds.append(time.perf_counter() - started)
    return 1000 * median(seconds)


if __name__ == "__main__":
    sys.exit(measure(Production, ["clinc", "auto", "promises", "export"], __doc__))
