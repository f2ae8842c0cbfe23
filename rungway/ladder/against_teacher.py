"""Sets a model beside the language model that taught it: on the same test rows, and in dollars."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from rungway.data.sheets.teacher_facts import TeacherFacts
from rungway.jobs.events import VerdictEntry
from rungway.ladder.commands import Commands
from rungway.ledger.money import usd
from rungway.models.outcomes import on_one_line
from rungway.models.predictions import Predictions, with_intervals
from rungway.models.slices import scores_on
from rungway.wording import METRIC_NAMES, counted, span

FEWEST_ROWS = 20


def against_teacher(
    teacher: TeacherFacts, teachers_labels: dict[int, Any], ours: Predictions, metric: str, machines_usd: float
) -> dict[str, Any]:
    """Gives the `teacher` of a run's document. Its scores are None unless people have labelled rows that it did."""
    document: dict[str, Any] = {
        "name": teacher.name,
        "model_labelled_rows": teacher.rows,
        "corrected_rows": teacher.corrected_rows,
        "cost_usd": teacher.cost_usd,
        "usd_per_1000_texts": None if teacher.usd_a_text is None else 1000 * teacher.usd_a_text,
        "break_even_texts": None,
        "test_rows": 0,
        "has_all_test_rows": False,
        **dict.fromkeys(("metrics", "intervals", "gain")),
    }
    if teacher.usd_a_text and teacher.rows:
        texts = ((teacher.cost_usd or 0) + machines_usd) / teacher.usd_a_text
        document["break_even_texts"] = math.ceil(round(texts, 6))

    shared = ours.on_rows(np.array(list(teachers_labels), dtype=np.int64))
    rows = len(np.unique(shared.rows))
    has_all_rows = len(shared.rows) == len(ours.rows)
    if not rows or (rows < FEWEST_ROWS and not has_all_rows) or metric not in scores_on(shared, resamples=1)["metrics"]:
        return document
    theirs = _predictions_of_the_teacher(shared, teachers_labels)
    gain = theirs.against(shared, metric)
    return document | {
        "test_rows": rows,
        "has_all_test_rows": has_all_rows,
        **with_intervals(theirs.scores()),
        "gain": {"over": "the model", "value": gain.value, "interval": gain.interval},
    }


def _predictions_of_the_teacher(ours: Predictions, teachers_labels: dict[int, Any]) -> Predictions:
    """Where it gave no label, or one that is no class here, that counts as a wrong answer."""
    task = ours.task
    truths = task.names(ours.truth)
    answers = [teachers_labels[row] for row in ours.rows.tolist()]
    if task.labels_compete:
        counts = Counter(truths)
        commonest, second = sorted(task.labels, key=lambda label: -counts[label])[:2]
        wrong_answers = (second if truth == commonest else commonest for truth in truths)
        answers = [
            answer if answer in task.labels else wrong for answer, wrong in zip(answers, wrong_answers, strict=True)
        ]
    else:
        wrong_sets = ([] if truth else task.labels[:1] for truth in truths)
        answers = [
            wrong if answer is None else [label for label in answer if label in task.labels]
            for answer, wrong in zip(answers, wrong_sets, strict=True)
        ]
    predicted = task.encode(answers)
    probabilities = None if ours.probabilities is None else task.indicators(predicted).astype(np.float32)
    return replace(ours, predicted=predicted, probabilities=probabilities)


def teacher_entry(teacher: dict[str, Any], metric: str, scores_are_agreement: bool, commands: Commands) -> VerdictEntry:
    name, rows = on_one_line(teacher["name"]), teacher["model_labelled_rows"]
    lines = [f"{counted(rows, 'row is', 'rows are')} model-labelled, by {name}."] if rows else []
    if teacher["metrics"]:
        lines.append(_on_the_scores(teacher, name, metric))
    elif not scores_are_agreement:
        lines.append(
            "It has no score, since it has answered too few test rows. "
            "As a run's teacher it is asked about them, if the cap has room."
        )
    if teacher["break_even_texts"]:
        lines.append(
            f"It costs {usd(teacher['usd_per_1000_texts'])} for 1,000 texts, so the model has paid for its labels and "
            f"machines after {counted(teacher['break_even_texts'], 'text')}, if it runs for free."
        )
    if scores_are_agreement:
        if teacher["corrected_rows"]:
            corrected = counted(teacher["corrected_rows"], "row")
            lines.append(
                f"The scores include {corrected} that a person has corrected, which inflates them after an audit."
            )
        lines.append("Agreement does not say how often either is right. Label some random rows to learn that.")
        return VerdictEntry(title="Teacher", lines=lines, command=commands.pick_rows())
    command = commands.check_teacher() if rows else None
    if command:
        lines.append("To list its labels that most need a person's check:")
    return VerdictEntry(title="Teacher", lines=lines, command=command)


def _on_the_scores(teacher: dict[str, Any], name: str, metric: str) -> str:
    low, high = teacher["gain"]["interval"]
    if high < 0:
        outcome = "The model beats it"
    elif low > 0:
        outcome = "It beats the model"
    else:
        outcome = "The rows cannot tell which is better"
    count = teacher["test_rows"]
    rows = f"the same {counted(count, 'row')}" if teacher["has_all_test_rows"] else f"{count:,} of the same rows"
    score = f"{teacher['metrics'][metric]:.3f} {METRIC_NAMES[metric]} ({span(teacher['intervals'][metric], ' to ')})"
    return f"On {rows}, {name} scores {score}, which is {low:+.3f} to {high:+.3f} against the model. {outcome}."
