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

SEEDS = range(100, 200)
ROWS = 2000
FRESH_ROWS = 5000
EMOTIONS = 6
QUICK = "{tfidf_c: 2, tfidf_features: 3000}"
RULES: dict[str, Callable[[dict[str, float]], bool]] = {
    "--min-precision 0.9": lambda rates: rates.get("precision", 0) >= 0.9,
    "--min-precision 0.7 --positive admiration": lambda rates: rates.get("precision", 0) >= 0.7,
    "--max-fpr 0.02 --positive admiration": lambda rates: rates["fpr"] <= 0.02,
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
        home = self.project / "prefect"
        password = new_password()
        with (
            mock.patch.dict(os.environ, NO_TELEMETRY, PREFECT_HOME=str(home)),
            running_server(home, password) as url,
            ThreadPoolExecutor(2) as pool,
        ):
            os.environ.update(PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=password, OMP_NUM_THREADS="1")
            rates_by_seed = list(pool.map(resampling, SEEDS))
        for rule, holds in RULES.items():
            all_rates = [rates_by_rule[rule] for rates_by_rule in rates_by_seed]
            print(f"  {rule}:\n{pd.DataFrame(all_rates).agg(['mean', 'min', 'max']).round(4)}", flush=True)
            kept = sum(1 for rates in all_rates if rates and holds(rates))
            yield Figure(f"{rule}: kept", kept, "at least", 90)

    def export(self) -> Iterator[Figure]:
        train = self.folder / "banking77" / "train.csv"
        test = self.folder / "banking77" / "test.csv"
        ship = rungway(self.project, "run", train, "--test", test, *LINEAR, "--model", MINILM)["ship"]["model_dir"]
        rows = pd.read_csv(test)
        texts = list(rows["text"])
        model = Classifier(ship)
        original = pd.Series(model.predict(texts))
        onnx = self.project / "onnx"
        int8 = self.project / "onnx-int8"
        for out in (onnx, int8):
            print(" ", out.name, rungway(self.project, "export", ship, "--format", out.name, "--out", out)["text"])
        yield Figure("ONNX: agreement", (original == self._alone(onnx, texts)).mean(), "at least", 0.999)
        lost = (original == rows["category"]).mean() - (self._alone(int8, texts) == rows["category"]).mean()
        yield Figure("int8: accuracy lost", lost, "at most", 0.005)
        sides = lambda text: model.predict([text]), run_path(str(int8 / "predict.py"))["Model"]().answer
        rounds = [[_latency_ms(side, texts[start::30]) for side in sides] for start in range(7)]
        slow, fast = map(median, zip(*rounds, strict=True))
        yield Figure(f"int8: {fast:.1f} ms a text against {slow:.1f} ms, times as fast", slow / fast, "at least", 3)

    def _clinc(self, name: str, accuracy: float, turned_away: float, *flags: str) -> Iterator[Figure]:
        data = self.folder / "clinc150" / "data_full.json"
        result = rungway(self.project, "run", data, "--unknown-label", "oos", *LINEAR, *flags)
        rates = result["ship"]["rule"]["metrics"]
        print(f"  {result['model']}: {result['ship']['name']}; {result['ship']['rule']['text']}", flush=True)
        yield Figure(f"CLINC150, {name}: in-scope accuracy", rates["in_scope_accuracy"], "at least", accuracy)
        what = f"CLINC150, {name}: out of scope turned away"
        yield Figure(what, rates["unknown_turned_away"], "at least", turned_away)

    def _resampling(self, rows: pd.DataFrame, seed: int) -> dict[str, dict[str, float]]:
        """Gives each rule's rates on the fresh rows, or none if it was not promised."""
        project = self.project / str(seed)
        project.mkdir()
        (project / "rungway.yaml").write_text(f"recipe: {QUICK}")
        drawn = rows.sample(ROWS + FRESH_ROWS, random_state=seed)
        train = project / "own.csv"
        fresh = project / "fresh.csv"
        drawn[:ROWS].to_csv(train, index=False)
        drawn[ROWS:].to_csv(fresh, index=False)
        first, *others = RULES
        results = {first: rungway(project, "run", train, "--test", fresh, "--rungs", "classical-floor", *first.split())}
        for flags in others:
            results[flags] = rungway(project, "threshold", *flags.split())
        shutil.rmtree(project)
        rates = {}
        for flags, result in results.items():
            rule = result["ship"]["rule"]
            rates[flags] = {} if rule["shortfall"] else rule["metrics"]
        return rates

    def _emotions(self) -> pd.DataFrame:
        """Gives the distinct training comments that have just one label, of the commonest emotions."""
        folder = self.folder / "goemotions"
        rows = pd.read_csv(folder / "train.tsv", sep="\t", names=["text", "label", "id"], dtype=str)[["text", "label"]]
        names = {str(number): name for number, name in enumerate((folder / "labels.txt").read_text().split())}
        rows = rows.assign(label=rows["label"].map(names)).dropna().query("label != 'neutral'").drop_duplicates("text")
        return rows[rows["label"].isin(rows["label"].value_counts().index[:EMOTIONS])]

    def _alone(self, export: Path, texts: list[str]) -> "pd.Series[Any]":
        """Gives an export's predictions in a new environment that has only its requirements, with the Hub offline."""
        python = self.project / f"{export.name}-env" / "bin" / "python"
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qqr", export / "requirements.txt"], check=True)
        lines = "\n".join(json.dumps(text) for text in texts)
        command = [str(python), "-I", str(export / "predict.py"), "--json"]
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
