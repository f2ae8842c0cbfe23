"""Rungway beside its peers, on the same rows of Banking77 in one run. Exits 1 if a ratio misses its bound.

pip install '.[peers]'
python -m benchmarks.peers FOLDER [PART...]    # FOLDER holds train.csv and test.csv, from PolyAI (CC BY 4.0)

The part `few_rows` takes up to half an hour on two cores, and runs only if it is named.
`start_up` needs the git history.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from benchmarks.command import LINEAR, MINILM, Figure, command_line, measure, rungway
from benchmarks.peer_sides import SIDES

REPOSITORY = Path(__file__).parent.parent
RELEASE = "2073569"
ROUNDS = 3
TEXTS_FOR_TF_IDF = 200_000
TEXTS_FOR_AN_ENCODER = 6000


@dataclass
class Peers:
    folder: Path
    project: Path

    def start_up(self) -> Iterator[Figure]:
        """Each side has a Prefect database from a first run, and no server is up."""
        release = self.project / "release"
        subprocess.run(["git", "archive", "--output", f"{release}.zip", RELEASE], cwd=REPOSITORY, check=True)
        shutil.unpack_archive(f"{release}.zip", release)

        def run_with(code: Path) -> None:
            project = self.project / f"with-{code.name}"
            example = REPOSITORY / "rungway/example/messages.csv"
            variables = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
            variables |= {"PYTHONPATH": str(code), "PREFECT_HOME": str(self.project / "prefect")}
            command = command_line(project, "run", example, "--rungs", "classical-floor")
            subprocess.run(command, cwd=project, env=variables, capture_output=True, check=True)

        sides = partial(run_with, REPOSITORY), partial(run_with, release)
        for first_run in sides:
            first_run()
        ours, theirs = _seconds_in_turns(*sides)
        yield Figure(
            f"A TF-IDF run: {ours:.1f} s against {RELEASE}'s {theirs:.1f} s, or", ours / theirs, "at most", 0.5
        )

    def encoder(self) -> Iterator[Figure]:
        """Both times are those of a whole process, with the encoder downloaded and Prefect's database made."""
        texts = self._texts(TEXTS_FOR_AN_ENCODER)
        rungway(self.project, "exec", "--", "true")
        peer = self._peer("sentence-transformers", texts)
        ship, seconds = self._run(*LINEAR, "--model", MINILM)
        yield Figure("Two linear rungs: accuracy", ship["metrics"]["accuracy"], "at least", 0.945)
        against = f"{seconds:.0f} s against {peer['seconds']:.0f} s for {peer['accuracy']:.4f}"
        yield Figure(f"Two linear rungs: {against}, or", seconds / peer["seconds"], "at most", 1.5)

        theirs = peer["texts_a_second"]
        ours = TEXTS_FOR_AN_ENCODER / _seconds(self._export_on(texts, ship, "onnx-int8"))
        yield _speed("The blend's int8 export", ours, theirs, "sentence-transformers", least=2)

    def tf_idf(self) -> Iterator[Figure]:
        """Our times are those of a whole process, from file to file. The peers' texts and answers stay in memory."""
        texts = self._texts(TEXTS_FOR_TF_IDF)
        ship, seconds = self._run("--rungs", "classical-floor")
        peers = {name: self._peer(name, texts) for name in ("scikit-learn", "fasttext")}
        print(f"  Rungway: accuracy {ship['metrics']['accuracy']:.4f} in {seconds:.0f} s")
        for name, peer in peers.items():
            speed = f"{peer['texts_a_second']:,.0f} texts a second"
            print(f"  {name}: accuracy {peer['accuracy']:.4f} in {peer['seconds']:.0f} s, {speed}")

        table = self.project / "texts.csv"
        pd.DataFrame({"text": texts.read_text(encoding="utf-8").splitlines()}).to_csv(table, index=False)
        predict = partial(rungway, self.project, "predict", ship["model_dir"], table, "--out", self.project / "out.csv")
        sides: dict[str, Callable[[], object]] = {
            "predict": predict,
            "predict --top 1": partial(predict, "--top", 1),
            "The export": self._export_on(texts, ship, "onnx"),
        }
        theirs = peers["scikit-learn"]["texts_a_second"]
        for name, side in sides.items():
            yield _speed(name, TEXTS_FOR_TF_IDF / _seconds(side), theirs, "scikit-learn", least=1)

    def few_rows(self) -> Iterator[Figure]:
        """Every side gets the same ten rows of each class."""
        few = self.project / "few.csv"
        pd.read_csv(self.folder / "train.csv").groupby("category").sample(10, random_state=0).to_csv(few, index=False)
        ship, seconds = self._run("--rungs", "classical-floor", train=few)
        print(f"  Rungway's TF-IDF: accuracy {ship['metrics']['accuracy']:.4f} in {seconds:.0f} s", flush=True)
        ship, seconds = self._run(*LINEAR, "--model", MINILM, train=few)
        accuracy = ship["metrics"]["accuracy"]
        print(f"  Rungway's linear rungs: accuracy {accuracy:.4f} in {seconds:.0f} s", flush=True)
        for name in SIDES:
            peer = self._peer(name, train=few)
            what = f"10 rows a class: accuracy, beside that of {name} in {peer['seconds']:.0f} s"
            yield Figure(what, accuracy, "at least", peer["accuracy"])

    def _run(self, *flags: str, train: Path | None = None) -> tuple[dict[str, Any], float]:
        """Gives the shipped model, and the seconds that the whole command took."""
        data = train or self.folder / "train.csv", "--test", self.folder / "test.csv"
        started = time.perf_counter()
        ship = rungway(self.project, "run", *data, *flags)["ship"]
        return ship, time.perf_counter() - started

    def _peer(self, name: str, texts: Path | None = None, train: Path | None = None) -> dict[str, float]:
        """Its `seconds` are those that it takes to train, and to score the test rows."""
        files = [train or self.folder / "train.csv", self.folder / "test.csv", *filter(None, [texts])]
        command = [sys.executable, "-m", "benchmarks.peer_sides", name, *map(str, files)]
        started = time.perf_counter()
        done = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
        figures = json.loads(done.stdout.splitlines()[-1])
        return {**figures, "seconds": time.perf_counter() - started - figures.get("seconds_on_the_texts", 0)}

    def _texts(self, count: int) -> Path:
        """Writes a text a line. They repeat only after 13,000 lines, which is more than any batch holds."""
        rows = pd.concat([pd.read_csv(self.folder / name) for name in ("test.csv", "train.csv")])
        lines = [" ".join(text.split()) for text in rows["text"].sample(frac=1, random_state=0)]
        path = self.project / "texts.txt"
        path.write_text("".join(f"{lines[number % len(lines)]}\n" for number in range(count)), encoding="utf-8")
        return path

    def _export_on(self, texts: Path, ship: dict[str, Any], format_name: str) -> Callable[[], None]:
        out = self.project / format_name
        rungway(self.project, "export", ship["model_dir"], "--format", format_name, "--out", out)

        def answer() -> None:
            with texts.open("rb") as lines, tempfile.TemporaryFile() as answers:
                subprocess.run([sys.executable, out / "predict.py"], stdin=lines, stdout=answers, check=True)

        return answer


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _seconds_in_turns(*sides: Callable[[], object]) -> list[float]:
    rounds = [list(map(_seconds, sides)) for _ in range(ROUNDS)]
    return [median(of_a_side) for of_a_side in zip(*rounds, strict=True)]


def _speed(name: str, ours: float, theirs: float, peer: str, least: float) -> Figure:
    return Figure(f"{name}: {ours:,.0f} texts a second, {peer} {theirs:,.0f}, or", ours / theirs, "at least", least)


if __name__ == "__main__":
    sys.exit(measure(Peers, ["start_up", "encoder", "tf_idf"], __doc__, only_if_named=["few_rows"]))
