"""Decision rules and exports on real data, through the real command. Exits 1 if a figure misses its target.

python -m benchmarks.production FOLDER [PART...]    # FOLDER holds banking77/ and clinc150/, as published
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from runpy import run_path
from statistics import median
from typing import Any

import pandas as pd

from benchmarks.command import LINEAR, MINILM, Figure, measure, rungway
from rungway import Classifier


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
        what = f"CLINC150, {name}: out of scope rejected"
        yield Figure(what, rates["unknown_turned_away"], "at least", turned_away)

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
    sys.exit(measure(Production, ["clinc", "auto", "export"], __doc__))
