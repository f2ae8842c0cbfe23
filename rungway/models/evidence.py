"""evidence.json: what the shipped model was chosen from, and how it scored. Standard library only."""

import json
from pathlib import Path
from typing import Any, NotRequired, TypedDict

EVIDENCE_FILE = "evidence.json"
PREDICTIONS_FILE = "predictions.parquet"
HELD_OUT_FILE = "held-out.safetensors"
"""It has the held-out `rows` and their `probabilities`, and the probabilities of the `test` rows."""
SUSPECTS_FILE = "suspects.parquet"


class Basis(TypedDict):
    """A model is built again when any of this changes."""

    rungs: list[str]
    max_latency_ms: float | None
    label_names: bool


class CurvePoint(TypedDict):
    rows: int
    score: float


class CandidateFacts(TypedDict):
    name: str
    held_out_rows: int
    held_out_score: float
    log_loss: float
    latency_ms: float | None


class Forecast(TypedDict):
    gain: float
    margin: float
    is_learning: bool
    """Whether the log loss fell reliably as the rows grew."""


class Outlook(TypedDict):
    """What more labels, and corrected ones, would bring."""

    curve: list[CurvePoint]
    from_twice_the_rows: NotRequired[Forecast | None]
    likely_wrong: int
    checked_rows: int
    is_english: NotRequired[bool]
    from_correcting: NotRequired[float | None]
    """It is None unless enough labels are wrong to be worth checking."""


class AgainstEarlier(TypedDict):
    """The model beside that of the run which it extends, on rows that neither saw. Neither has its decision rule."""

    run: str
    rows: int
    score: float | None
    earlier_score: float | None
    gain: float | None
    interval: list[float] | None
    problem: str | None
    """Why they could not be compared."""


class OfferedRule(TypedDict):
    """A rule that these rows can promise."""

    asked: dict[str, Any]
    text: str
    metrics: dict[str, float]


class IntervalOutcome(TypedDict):
    """How the 90% intervals of a model of scores fare on some rows."""

    coverage: float | None
    """It is None on the rows that the intervals were set on."""
    interval: list[float] | None
    """This is the 95% interval of the coverage."""
    width: float | None
    """It is None if the model has no intervals."""


class ModelLabels(TypedDict):
    """The labels that a language model gave."""

    teacher: str
    rows: int
    scores_are_agreement: bool
    are_held_out: bool
    """If so, the rows can promise nothing."""


class ChoiceEvidence(CandidateFacts):
    """The facts of the chosen candidate, and of the choice."""

    basis: Basis
    rungs: NotRequired[list[str]]
    """The rungs that its parts come from."""
    candidates: list[CandidateFacts]
    regularisation: dict[str, float]
    """The `c` of each part that was refitted."""
    label_names: int
    commonest_label: str
    """It is that of the rows that were drawn at random. Of scores, it is the median."""
    rows: int
    seconds: float
    notes: list[str]


class RuleEvidence(TypedDict):
    """This part changes with the decision rule."""

    asked: dict[str, Any]
    rule: dict[str, Any] | None
    has_cutoffs: NotRequired[bool]
    is_cross_validated: NotRequired[bool]
    """If so, the `test` scores and the rule's are on the held-out rows."""
    model_labels: NotRequired[ModelLabels | None]
    offered: NotRequired[list[OfferedRule]]
    curves: dict[str, list[list[float]]]
    test: dict[str, Any]
    long_texts: NotRequired[str | None]
    """How it reads them, in words."""
    score_intervals: NotRequired[IntervalOutcome | None]
    neighbours_mb: float


class BeforeTheRule(ChoiceEvidence, Outlook):
    size_mb: float
    """It counts the model's folder, and in fp32 the encoders that the model refers to."""
    data_sha256: str
    earlier: NotRequired[AgainstEarlier | None]


class Evidence(BeforeTheRule, RuleEvidence):
    pass


def model_labels_of(folder: Path) -> ModelLabels | None:
    """A copy that lacks its evidence cannot say, and neither can a rung's own model."""
    try:
        stored = json.loads((folder / EVIDENCE_FILE).read_bytes())["model_labels"]
        return ModelLabels(
            teacher=str(stored["teacher"]),
            rows=int(stored["rows"]),
            scores_are_agreement=bool(stored["scores_are_agreement"]),
            are_held_out=bool(stored["are_held_out"]),
        )
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def shortfall_of(folder: Path) -> str | None:
    """Says why the rule of the model in that folder was never promised. A copy that lacks its evidence cannot say.

    Its bounds then count as promised, in `evaluate` and in an export.
    """
    try:
        shortfall = json.loads((folder / EVIDENCE_FILE).read_bytes())["rule"]["shortfall"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None
    return str(shortfall) if shortfall else None
