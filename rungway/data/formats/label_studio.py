"""Label Studio's JSON export, in which each task holds its data and every annotation that was made of it."""

from collections import Counter
from typing import Any

from rungway.data.table import Unlabelled, as_text


def is_task(record: Any) -> bool:
    """A task keeps its text under `data`."""
    shaped = isinstance(record, dict) and isinstance(record.get("data"), dict) and "text" not in record
    return shaped and isinstance(record.get("annotations"), list)


def task_as_row(task: dict[str, Any]) -> dict[str, Any]:
    """Its data, and a column for each question that an annotation answers.

    An annotation that is marked as the ground truth decides. Otherwise more than half of them must agree.
    """
    made = [each for each in _objects(task["annotations"]) if not each.get("was_cancelled")]
    answers = list(map(_answers, [each for each in made if each.get("ground_truth")] or made))
    row = {"id": task.get("id"), **task["data"]}
    for question in dict.fromkeys(question for own in answers for question in own):
        [(choices, votes)] = Counter(own.get(question, ()) for own in answers).most_common(1)
        row[question] = list(choices) if 2 * votes > len(answers) else Unlabelled()
    return row


def questions_of(task: dict[str, Any]) -> list[str]:
    return [question for each in _objects(task["annotations"]) for question in _answers(each)]


def unanswered(task: dict[str, Any]) -> object:
    """The cell of a question that the task's annotations leave out. Someone who chose nothing has given no label."""
    return [] if any(not each.get("was_cancelled") for each in _objects(task["annotations"])) else Unlabelled()


def _answers(annotation: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """A taxonomy's choice is a path, which counts as one label."""
    answers = {}
    for result in _objects(annotation.get("result")):
        value = result["value"] if isinstance(result.get("value"), dict) else {}
        if isinstance(chosen := value.get("choices", value.get("taxonomy")), list) and "start" not in value:
            names = (" > ".join(map(as_text, each)) if isinstance(each, list) else as_text(each) for each in chosen)
            answers[as_text(result.get("from_name")) or "label"] = tuple(sorted(names))
    return answers


def _objects(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
