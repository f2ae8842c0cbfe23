"""Label Studio's JSON export, in which each task holds its data and every annotation that was made of it."""

from collections import Counter
from typing import Any

from rungway.data.table import Unlabelled, as_text

JsonObject = dict[str, Any]


def is_task(record: Any) -> bool:
    """A task keeps its text under `data`."""
    if not isinstance(record, dict) or "text" in record:
        return False
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def task_as_row(task: JsonObject) -> JsonObject:
    """Gives the task's data, and a column for each question that an annotation answers.

    An annotation that is marked as the ground truth decides. Otherwise more than half of them must agree.
    """
    annotations = _completed(task)
    ground_truths = [annotation for annotation in annotations if annotation.get("ground_truth")]
    ballots = [_answers(annotation) for annotation in ground_truths or annotations]
    row = {"id": task.get("id"), **task["data"]}
    for question in dict.fromkeys(question for ballot in ballots for question in ballot):
        [(choices, votes)] = Counter(ballot.get(question, ()) for ballot in ballots).most_common(1)
        row[question] = list(choices) if 2 * votes > len(ballots) else Unlabelled()
    return row


def questions_of(task: JsonObject) -> list[str]:
    return [question for annotation in _objects(task["annotations"]) for question in _answers(annotation)]


def unanswered(task: JsonObject) -> object:
    """Gives the cell of a question that the annotations leave out. Someone who chose nothing has given no label."""
    return [] if _completed(task) else Unlabelled()


def _completed(task: JsonObject) -> list[JsonObject]:
    return [annotation for annotation in _objects(task["annotations"]) if not annotation.get("was_cancelled")]


def _answers(annotation: JsonObject) -> dict[str, tuple[str, ...]]:
    answers = {}
    for result in _objects(annotation.get("result")):
        value = result.get("value")
        if not isinstance(value, dict) or "start" in value:  # A value with a start labels a span, and not the text.
            continue
        choices = value.get("choices", value.get("taxonomy"))
        if isinstance(choices, list):
            question = as_text(result.get("from_name")) or "label"
            answers[question] = tuple(sorted(map(_label_of, choices)))
    return answers


def _label_of(choice: object) -> str:
    """A taxonomy's choice is a path, which counts as one label."""
    return " > ".join(map(as_text, choice)) if isinstance(choice, list) else as_text(choice)


def _objects(items: object) -> list[JsonObject]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
