"""What a teacher's labels are worth, and whether their cost is foreseen. Exits 1 if a figure misses its target.

python -m benchmarks.teacher FOLDER [PART...]    # FOLDER holds banking77-teacher/answers.csv

That file has Banking77's test queries, their `category`, and a language model's recorded answers in `strong`. A
stand-in host replays those, and keeps a bill by a real tokenizer's counts. No paid API is called.
"""

import json
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

import pandas as pd

from benchmarks.command import LINEAR, MINILM, Figure, measure, rungway

SEEDS = (1, 2, 3)
TEST_ROWS = 1000
CORRECTED = 300
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class StandIn:
    flags: list[str]
    bill: dict[str, float] = field(default_factory=dict)
    """It is filled in once the host has ended."""


@contextmanager
def replaying(answers: Path) -> Iterator[StandIn]:
    command = [sys.executable, "-m", "tests.standins.teacher", str(answers), "strong", "--tokenizer", TOKENIZER]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        assert host.stdout
        stand_in = StandIn(host.stdout.readline().split())
        try:
            yield stand_in
        finally:
            host.terminate()
            stand_in.bill = json.loads(host.stdout.read())


def _joined_with_others(rows: pd.DataFrame, times: int) -> list[str]:
    """Each text is followed by others of its class."""
    of_the_class = rows.groupby("category")["text"].apply(list).to_dict()
    rng = random.Random(0)
    pairs = zip(rows["text"], rows["category"], strict=True)
    return [" ".join([text, *rng.sample(of_the_class[category], times - 1)]) for text, category in pairs]


@dataclass
class Benchmark:
    folder: Path
    scratch: Path

    @property
    def answers(self) -> Path:
        return self.folder / "banking77-teacher" / "answers.csv"

    def student(self) -> Iterator[Figure]:
        figures = defaultdict(list)
        for seed in SEEDS:
            scores = self._teach_and_correct(seed)
            print(f"  seed {seed}: " + ", ".join(f"{name} {value:.4f}" for name, value in scores.items()), flush=True)
            for name, value in scores.items():
                figures[name].append(value)
        teacher, student, corrected = (mean(figures[name]) for name in ("teacher", "student", "corrected"))
        yield Figure(f"The student ({student:.4f}) is under its teacher by", teacher - student, "at most", 0.02)
        yield Figure(f"Once corrected ({corrected:.4f}), it is ahead by", corrected - teacher, "at least", 0)
        yield Figure("The ledger is off the bill by", max(figures["ledger error"]), "at most", 0.01)

    def estimate(self) -> Iterator[Figure]:
        rows = pd.read_csv(self.answers, dtype=str).dropna()
        for times in (1, 10):
            longer = rows.assign(text=_joined_with_others(rows, times))
            project, flags = self._project(f"times-{times}", longer.sample(1000, random_state=0))
            with replaying(project / "answers.csv") as host:
                planned = rungway(project, "plan", *flags, *host.flags, "--cap", 5)["expected_usd"]
                rungway(project, "label", *flags, *host.flags, "--cap", 5, "--yes", "--out", project / "teacher.csv")
            bill = host.bill["bill_usd"]
            what = f"With texts {times} times as long, the plan (${planned:.3f}) is off the bill (${bill:.3f}) by"
            yield Figure(what, abs(planned - bill) / bill, "at most", 0.25)

    def _project(self, name: str, rows: pd.DataFrame) -> tuple[Path, list[object]]:
        project = self.scratch / name
        rungway(project, "init")
        rows.to_csv(project / "answers.csv", index=False)
        rows[["text"]].to_csv(project / "pool.csv", index=False)
        classes = sorted(set(pd.read_csv(self.answers)["category"]))
        (project / "classes.txt").write_text("\n".join(classes))
        return project, [project / "pool.csv", "--classes", project / "classes.txt", "--model", MINILM, *LINEAR]

    def _teach_and_correct(self, seed: int) -> dict[str, float]:
        rows = pd.read_csv(self.answers, dtype=str).sample(frac=1, random_state=seed)
        project, flags = self._project(f"seed-{seed}", rows[TEST_ROWS:])
        rows[:TEST_ROWS].rename(columns={"category": "label"})[["text", "label"]].to_csv(
            project / "test.csv", index=False
        )
        scoring = "--test", project / "test.csv", "--metric", "accuracy"
        with replaying(self.answers) as host:
            taught = rungway(project, "run", *flags, *scoring, *host.flags, "--cap", 5, "--yes")

        sheets: list[object] = ["--labels", project / "runs" / taught["run_id"] / "teacher.csv"]
        rungway(project, "audit", *flags, *sheets, "--out", project / "suspects.csv")
        suspects = pd.read_csv(project / "suspects.csv", dtype=str)[:CORRECTED]
        truth = dict(zip(rows["text"].str.strip(), rows["category"], strict=True))
        suspects["label"] = suspects["text"].str.strip().map(truth)
        suspects.to_csv(project / "suspects.csv", index=False)
        corrected = rungway(project, "run", *flags, *scoring, *sheets, "--labels", project / "suspects.csv")
        return {
            "teacher": taught["teacher"]["metrics"]["accuracy"],
            "student": taught["ship"]["metrics"]["accuracy"],
            "corrected": corrected["ship"]["metrics"]["accuracy"],
            "share of the suspects that were wrong": (suspects["label"] != suspects["old_label"]).mean(),
            "suspects": len(suspects),
            "ledger error": abs(taught["cost_usd"] - host.bill["bill_usd"]) / host.bill["bill_usd"],
        }


if __name__ == "__main__":
    sys.exit(measure(Benchmark, ["student", "estimate"], __doc__))
