"""evidence.json: what the shipped model was chosen from, and how it scored. Standard library only."""

from typing import Any, NotRequired, TypedDict

EVIDENCE_FILE = "evidence.json"
PREDICTIONS_FILE = "predictions.parquet"
HELD_OUT_FILE = "held-out.safetensors"
"""It has the held-out `rows` and their `probabilities`, and the probabilities of the `test` rows."""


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


class Outlook(TypedDict):
    """What more labels, and corrected ones, would bring."""

    curve: list[CurvePoint]
    extrapolated: list[float] | None
    """The held-out score with all the rows, and with twice as many."""
    likely_wrong: int
    checked_rows: int


class ChoiceEvidence(CandidateFacts):
    """The facts of the chosen candidate, and of the choice."""

    basis: Basis
    candidates: list[CandidateFacts]
    regularisation: dict[str, float]
    """The `c` of each part that was refitted."""
    label_names: int
    commonest_label: str
    rows: int
    seconds: float
    notes: list[str]


class RuleEvidence(TypedDict):
    """This part changes with the decision rule."""

    asked: dict[str, Any]
    rule: dict[str, Any] | None
    has_cutoffs: NotRequired[bool]
    curves: dict[str, list[list[float]]]
    test: dict[str, Any]
    neighbours_mb: float


class BeforeTheRule(ChoiceEvidence, Outlook):
    size_mb: float
    data_sha256: str


class Evidence(BeforeTheRule, RuleEvidence):
    pass
