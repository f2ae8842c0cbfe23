"""A deciding sentence is planted at a random place in 600 words of Reddit comments.

python -m benchmarks.long_texts FOLDER [PART...]    # holds banking77/ and goemotions/
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.command import MINILM, Figure, measure, rungway
from benchmarks.public_data import Labelled, banking, comments, written

WORDS = 600
INTENTS = 8
PROBE = "--rungs", "frozen-probe", "--model", MINILM


class Planted:
    def __init__(self, folder: Path, project: Path) -> None:
        self.folder = folder
        self.project = project
        self.rng = random.Random(31)
        self.comments = [text for text, _ in comments(folder)]
        self.rng.shuffle(self.comments)

    def intents(self) -> Iterator[Figure]:
        """The probe learns from long texts, under the default settings."""
        train, test = self._some_intents()
        alone = self._run(train, test)
        planted = self._run(self._planted(train, self.comments[:20_000]), self._planted(test, self.comments[20_000:]))
        print(f"Alone {_score(alone):.4f}, planted {_score(planted):.4f}. {planted['long_texts']}")
        yield Figure("Macro F1 lost, trained on long texts", _score(alone) - _score(planted), "at most", 0.08)

        exported = rungway(self.project, "export", planted["model_dir"], "--out", self.project / "export")
        yield Figure("Long texts on which ONNX agrees", exported["agreement"], "at least", 1)

    def intents_from_short_texts(self) -> Iterator[Figure]:
        train, test = self._some_intents()
        yield from self._from_short_texts(train, test, self.comments)

    def filter_from_short_texts(self) -> Iterator[Figure]:
        """It tells banking queries from comments, so the other text is of the kind that it has learned to pass."""
        queries = [text for text, _ in banking(self.folder, "train")]
        self.rng.shuffle(queries)
        train = [(text, "query") for text in queries[:600]] + [(text, "other") for text in self.comments[:3000]]
        test = [(text, "query") for text in queries[600:750]] + [(text, "other") for text in self.comments[3000:3150]]
        yield from self._from_short_texts(
            train, test, self.comments[20_000:], "--max-fpr", "0.01", "--positive", "query"
        )

    def _from_short_texts(
        self, train: list[Labelled], test: list[Labelled], filler: list[str], *rule: str
    ) -> Iterator[Figure]:
        long_test = written(self.project / "long.csv", self._planted(test, filler))
        lost = {}
        for way in ("first", "mean", "max"):
            alone = self._run(train, test, "--long-texts", way, *rule)
            page = "--out", self.project / "evaluation.html"
            planted = rungway(self.project, "evaluate", alone["model_dir"], long_test, *page)
            rates = planted["rule"]["metrics"] if rule else ""
            print(f"{way}: alone {_score(alone):.4f}, planted {_score(planted):.4f} {rates}", flush=True)
            lost[way] = _score(alone) - _score(planted)
        yield Figure("Macro F1 lost, trained on short texts", lost["max"], "at most", 0.08)

    def _some_intents(self) -> tuple[list[Labelled], list[Labelled]]:
        train, test = (banking(self.folder, split) for split in ("train", "test"))
        chosen = self.rng.sample(sorted({intent for _, intent in train}), INTENTS)
        return [row for row in train if row[1] in chosen], [row for row in test if row[1] in chosen]

    def _planted(self, rows: list[Labelled], filler: list[str]) -> list[Labelled]:
        planted = []
        for sentence, label in rows:
            pieces: list[str] = []
            while len(" ".join(pieces).split()) < WORDS:
                pieces.append(self.rng.choice(filler))
            pieces.insert(self.rng.randrange(len(pieces) + 1), sentence)
            planted.append((" ".join(pieces), label))
        return planted

    def _run(self, train: list[Labelled], test: list[Labelled], *flags: str) -> dict[str, Any]:
        files = written(self.project / "train.csv", train), "--test", written(self.project / "test.csv", test)
        return dict(rungway(self.project, "run", *files, *PROBE, *flags)["ship"])


def _score(document: dict[str, Any]) -> float:
    return float(document["metrics"]["macro_f1"])


if __name__ == "__main__":
    sys.exit(measure(Planted, ["intents", "intents_from_short_texts", "filter_from_short_texts"], __doc__))
