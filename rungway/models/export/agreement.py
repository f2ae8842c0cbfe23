"""Checks an export against the model that it came from."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean

from rungway.data.new_rows import load_texts
from rungway.data.settings import DataSettings
from rungway.data.text_finder import TextFinder
from rungway.errors import ConfigError
from rungway.models.export.promise import PromiseCheck
from rungway.models.rows import RowsOfModel
from rungway.models.serving import latency_ms
from rungway.trainer.inference import SavedModel
from rungway.trainer.runtime.decider import Answer
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model_spec import Scale
from rungway.wording import short

MOST_ROWS = 5000
"""With so many texts, an int8 export cannot verify a promise that allows under about 0.4% of errors."""

AnswerTexts = Callable[[list[Text]], list[Answer]]


@dataclass(frozen=True)
class ExportCheck:
    """The fields are keys of export.json and of `export --json`."""

    format: str
    agreement: float
    rows: int
    confidence_gap: float
    latency_ms: float
    promise: PromiseCheck | None = None
    """Only an int8 export of a model that makes a promise has it."""


def texts_to_check(saved: SavedModel, data: DataSettings, rows_of_model: RowsOfModel) -> list[Text]:
    """Gives the texts of `data.train`, or else those that the model's run held out."""
    texts: list[Text]
    if data.train:
        texts = load_texts(data, TextFinder(saved.spec.inputs, data.text_columns, data.pair_column))
    elif rows := rows_of_model(saved.folder):
        texts = [row.input for row in rows.unseen]
    else:
        raise ConfigError(
            f"{short(saved.folder)} is no longer in its run, so there are no held-out rows to check an export on. "
            "Name a file of texts with --data. It needs no labels."
        )
    return random.Random(0).sample(texts, min(len(texts), MOST_ROWS))


def check_export(
    format_name: str,
    answers: AnswerTexts,
    texts: list[Text],
    expected: list[Answer],
    tolerance: float,
    scale: Scale | None,
) -> ExportCheck:
    """Two answers agree if they predict and abstain alike, and their confidences are within `tolerance`.

    Two scores agree if they are that many of the `scale`'s standard deviations apart, or fewer.
    """
    gaps: list[float] = []
    agreeing = 0
    for exported, original in zip(answers(texts), expected, strict=True):
        if scale:
            gap, decides_alike = abs(exported["prediction"] - original["prediction"]) / scale.spread, True
        else:
            gap = abs(exported["confidence"] - original["confidence"])
            decides_alike = all(exported.get(key) == original.get(key) for key in ("prediction", "abstained"))
        gaps.append(gap)
        if decides_alike and gap <= tolerance:
            agreeing += 1
    return ExportCheck(format_name, agreeing / len(texts), len(texts), mean(gaps), latency_ms(answers, texts))
