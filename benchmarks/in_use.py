"""A model in use: how often `drift` raises an alarm, and whether the words of `--explain` matter.

python -m benchmarks.in_use FOLDER [PART...]    # holds banking77/, clinc150/ and goemotions/
"""

import csv
import json
import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from benchmarks.command import LINEAR, MINILM, Figure, command_line, measure, rungway
from benchmarks.public_data import Labelled, banking, clinc, comments, written
from rungway import Classifier

SAMPLES = 100
ROWS = 500
STRANGE_ROWS = ROWS // 5
NEW_ROWS = 4000
"""The samples are drawn from so many rows that the run never gets."""
EXPLAINED = 200
TF_IDF = "--rungs", "classical-floor"


class InUse:
    def __init__(self, folder: Path, project: Path) -> None:
        self.folder = folder
        self.project = project
        self.rng = random.Random(31)

    def banking(self) -> Iterator[Figure]:
        yield from self._alarms(self._banking_rows(), *LINEAR)

    def clinc(self) -> Iterator[Figure]:
        yield from self._alarms(clinc(self.folder), *LINEAR)

    def banking_by_terms(self) -> Iterator[Figure]:
        yield from self._alarms(self._banking_rows(), *TF_IDF)

    def million(self) -> Iterator[Figure]:
        """No dataset here has a million rows, so they are drawn again and again from 20,000 that the run lacks."""
        rows = [(text, "neutral" if emotions == "27" else "felt") for text, emotions in comments(self.folder)]
        self.rng.shuffle(rows)
        model = self._shipped(rows[:20_000], *LINEAR)
        texts = written(self.project / "million.csv", self.rng.choices(rows[20_000:40_000], k=1_000_000))
        yield Figure("Exit code for a million rows", self._exit_code(model, texts), "at most", 0)

    def explain(self) -> Iterator[Figure]:
        for name, rungs in (("blend", LINEAR), ("TF-IDF", TF_IDF)):
            model = self._shipped(banking(self.folder, "train"), *rungs)
            texts = written(self.project / "texts.csv", self.rng.sample(banking(self.folder, "test"), EXPLAINED))
            rungway(self.project, "predict", model, texts, "--explain", "--out", self.project / "explained.csv")
            with (self.project / "explained.csv").open(encoding="utf-8-sig", newline="") as file:
                rows = list(csv.DictReader(file))
            classifier = Classifier(model)
            named = self._drop(classifier, rows, [row["words"].split() for row in rows])
            words = [list(dict.fromkeys(re.findall(r"[\w']+", row["text"].lower()))) for row in rows]
            at_random = mean(
                self._drop(classifier, rows, [self.rng.sample(own, min(len(own), 3)) for own in words])
                for _ in range(5)
            )
            print(f"{name}: the probability falls by {named:.4f}, and by {at_random:.4f} for random words")
            yield Figure(f"Ratio, {name}", named / at_random, "at least", 3)

    @staticmethod
    def _drop(classifier: Classifier, rows: list[dict[str, str]], words: list[list[str]]) -> float:
        shortened = []
        for row, own in zip(rows, words, strict=True):
            pattern = "|".join(rf"(?<![\w']){re.escape(word)}(?![\w'])" for word in own)
            shortened.append(re.sub(pattern, "", row["text"], flags=re.IGNORECASE).strip() or ".")
        after = classifier.probabilities(shortened)
        return mean(float(row["confidence"]) - now[row["prediction"]] for row, now in zip(rows, after, strict=True))

    def _banking_rows(self) -> list[Labelled]:
        return banking(self.folder, "train") + banking(self.folder, "test")

    def _alarms(self, rows: list[Labelled], *rungs: str) -> Iterator[Figure]:
        """A fifth of the classes are kept from the run."""
        self.rng.shuffle(rows)
        classes = sorted({label for _, label in rows})
        withheld = set(self.rng.sample(classes, len(classes) // 5))
        known = [row for row in rows if row[1] not in withheld]
        model = self._shipped(known[NEW_ROWS:], *rungs)
        classifier = Classifier(model)
        alike = [text for text, _ in known[:NEW_ROWS]]
        others = {
            "the same kind": alike,
            "another dataset": [text for text, _ in comments(self.folder)],
            "unseen classes": [text for text, label in rows if label in withheld],
        }
        for kind, strange in others.items():
            alarms = 0
            signals: Counter[str] = Counter()
            for seed in range(SAMPLES):
                rng = random.Random(seed)
                texts = rng.sample(alike, ROWS)
                if strange is not alike:
                    texts[:STRANGE_ROWS] = rng.sample(strange, STRANGE_ROWS)
                found = classifier.drift(texts)
                alarms += found["changed"]
                signals.update(signal["name"] for signal in found["signals"] if signal["changed"])
            last = written(self.project / "texts.csv", zip(texts), ["text"])
            assert self._exit_code(model, last) == found["changed"]
            what = f"Alarms with a fifth from {kind} {dict(signals)}"
            yield Figure(what, alarms, "at most", 5) if strange is alike else Figure(what, alarms, "at least", 90)

    def _exit_code(self, model: Path, texts: Path) -> int:
        command = command_line(self.project, "drift", model, texts, "--out", self.project / "drift.html")
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert json.loads(done.stdout)["changed"] == done.returncode, done.stderr
        return done.returncode

    def _shipped(self, rows: list[Labelled], *rungs: str) -> Path:
        result = rungway(self.project, "run", written(self.project / "train.csv", rows), "--model", MINILM, *rungs)
        return Path(result["ship"]["model_dir"])


if __name__ == "__main__":
    sys.exit(measure(InUse, ["banking", "clinc", "banking_by_terms", "million", "explain"], __doc__))
