"""The facts of errors.html: what a model gets wrong on some labelled rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from rungway.jobs.run import Run
from rungway.ladder.cells import prediction_tables
from rungway.ladder.entrants import read_rows
from rungway.ladder.record import training_of
from rungway.trainer.metrics import label_scores, worst_labels
from rungway.trainer.runtime.words import bare_words, distinct_words

if TYPE_CHECKING:
    from rungway.trainer.task import Task

MOST_CLASSES_IN_A_MATRIX = 12
"""A larger matrix fits neither a page nor a reader."""
SHOWN = 10
MOST_POINTS = 600
SHOWN_CHARACTERS = 400

LookUp = Callable[[list[int]], dict[int, dict[str, Any]]]
"""Gives the text, pair and origin of the rows with these numbers."""


class Piece(NamedTuple):
    text: str
    is_marked: bool = False


@dataclass(frozen=True)
class WrongRow:
    text: list[Piece]
    pair: list[Piece] | None
    cut_from: int | None
    """The characters of a text that is not shown whole."""
    origin: str
    labels: list[str]
    predicted: list[str]
    severity: float
    cells_wrong: int
    cells_scored: int

    @property
    def has_marks(self) -> bool:
        return any(piece.is_marked for piece in (*self.text, *(self.pair or ())))


@dataclass(frozen=True)
class ClassErrors:
    """The errors are pooled over cells, so a row counts once for each cell that tested it."""

    task: "Task"
    abstained: int
    predictions: int
    """It counts the rows that the model answered, as does everything below."""
    wrong: int
    classes: list[dict[str, Any]]
    matrix: list[list[int]] | None
    """It has a row for each true class. It is None with too many classes, and for multi-label data."""
    worst: list[dict[str, Any]]
    confusions: list[tuple[str, str, int]]
    """Each is a label that was missed, one that was wrongly given instead, and how often."""
    mistakes: list[WrongRow]


@dataclass(frozen=True)
class ScoreErrors:
    task: "Task"
    predictions: int
    median_error: float
    large_error: float
    """Nine in ten errors are no larger."""
    points: list[list[float]]
    """The true scores of a sample of the rows, and their predicted ones."""
    mistakes: list[WrongRow]


def read_errors(run: Run, model: str) -> ClassErrors | ScoreErrors:
    table = pa.concat_tables(prediction_tables(run, model, "test"))
    return errors_in(table, training_of(run).task, partial(read_rows, run))


def errors_in(table: pa.Table, task: "Task", look_up: LookUp) -> ClassErrors | ScoreErrors:
    """`table` is laid out like a cell's predictions. A row on which the model abstained has no answer to be wrong."""
    tested = len(table)
    if "abstained" in table.column_names:
        table = table.filter(np.logical_not(table["abstained"].to_numpy()))
    truth, predicted = (task.encode(table[name].to_pylist()) for name in ("label", "prediction"))
    errors = task.errors(truth, predicted) if len(table) else np.zeros(0)
    mistakes = _worst_rows(table, task, errors > 0, look_up)
    if not task.has_classes:
        sample = np.random.default_rng(0).permutation(len(table))[:MOST_POINTS]
        median, large = np.quantile(errors, [0.5, 0.9]).tolist()
        return ScoreErrors(task, tested, median, large, [truth[sample].tolist(), predicted[sample].tolist()], mistakes)

    labels = np.array(task.labels, dtype=object)
    has_label, was_given = task.indicators(truth), task.indicators(predicted)
    confusions: Counter[tuple[str, str]] = Counter()
    for place in np.flatnonzero(errors):
        missed, added = has_label[place] & ~was_given[place], was_given[place] & ~has_label[place]
        confusions.update(product(labels[missed], labels[added]))

    scores = label_scores(has_label, was_given)
    has_matrix = task.labels_compete and len(labels) <= MOST_CLASSES_IN_A_MATRIX
    return ClassErrors(
        task,
        abstained=tested - len(table),
        predictions=len(table),
        wrong=int(errors.sum()),
        classes=[{"label": label, **of_label} for label, of_label in zip(task.labels, scores, strict=True)],
        matrix=(has_label.T.astype(int) @ was_given).tolist() if has_matrix else None,
        worst=worst_labels(task.labels, scores, SHOWN),
        confusions=[(*pair, count) for pair, count in confusions.most_common(SHOWN)],
        mistakes=mistakes,
    )


def _worst_rows(table: pa.Table, task: "Task", is_wrong: Any, look_up: LookUp) -> list[WrongRow]:
    from rungway.models.mistakes import MOVED_BY, worst_places  # SciPy, which a command's run never needs

    worst = worst_places(table, task)
    if not worst:
        return []

    rows = table["row"].to_numpy()
    stored = look_up(rows[list(worst)].tolist())
    mistakes = []
    for severity, cells in zip(worst.values(), table.take(list(worst)).to_pylist(), strict=True):
        row = stored[cells["row"]]
        text, pair = row["text"], row.get("pair")
        words = list(distinct_words(text if pair is None else (text, pair)))
        marked = [words[place] for place in cells.get(MOVED_BY) or []]
        mistakes.append(
            WrongRow(
                text=excerpt(text, marked),
                pair=None if pair is None else excerpt(pair, marked),
                cut_from=len(text) if len(text) > SHOWN_CHARACTERS else None,
                origin=row["origin"],
                labels=_as_names(cells["label"]),
                predicted=_as_names(cells["prediction"]),
                severity=severity,
                cells_wrong=int(is_wrong[rows == cells["row"]].sum()),
                cells_scored=int((rows == cells["row"]).sum()),
            )
        )
    return mistakes


def _as_names(answer: str | list[str] | float) -> list[str]:
    if isinstance(answer, float):
        return [f"{round(answer, 3):g}"]
    return [answer] if isinstance(answer, str) else answer


def excerpt(text: str, marked: list[str]) -> list[Piece]:
    """Of a long text, it shows the part around the first of the `marked` words, which are in folded case."""
    spans = [span for span in bare_words(text) if text[span.start : span.end].casefold() in marked] if marked else []
    strongest = min(spans, key=lambda span: marked.index(text[span.start : span.end].casefold()), default=None)
    start = 0
    if strongest and strongest.end > SHOWN_CHARACTERS:
        start = min(strongest.start - SHOWN_CHARACTERS // 2, len(text) - SHOWN_CHARACTERS)
    end = start + SHOWN_CHARACTERS

    pieces, shown_to = [Piece("…")] if start else [], start
    for span in spans:
        if start <= span.start and span.end <= end:
            pieces += [Piece(text[shown_to : span.start]), Piece(text[span.start : span.end], is_marked=True)]
            shown_to = span.end
    return [*pieces, Piece(text[shown_to:end] + ("…" if end < len(text) else ""))]
