"""What more labels, corrected labels and the next rung would each add, and which of them to buy.

A gain is None where the rows cannot tell. `make truth` buys what is advised, and checks that it gains.
"""

from dataclasses import dataclass
from typing import Any

from rungway.models.curve import LITTLE_LEFT, ROWS_FOR_A_PLATEAU, WORTH_HAVING, gain_from_twice_the_rows
from rungway.models.evidence import Evidence
from rungway.models.predictions import Score
from rungway.trainer.rungs.table import PROBE, RUNGS, Rung

UNLIKE_BY = 0.05
"""A test score whose whole interval is this far under the held-out score shows that the two kinds of rows differ."""
FEW_ROWS_A_LABEL = 300
MANY_ROWS_A_LABEL = 1000
"""Between these two, fine-tuning gains something about as often as not."""
ENCODER_LEAD = 0.01
"""A probe that leads TF-IDF by this much has an encoder that knows the task already."""
ENCODER_LAG = 0.15
"""A probe that is further behind TF-IDF than this has an encoder that makes little of the texts."""
FINE_TUNING_SHARE = 0.04
"""Where fine-tuning helps, it removes about this share of the error that is left."""

CORRECTED_LABELS, MORE_LABELS, DEARER_RUNG = "corrected_labels", "more_labels", "dearer_rung"
NOTHING, CANNOT_TELL = "nothing", "cannot_tell"


@dataclass(frozen=True)
class Advice:
    next: str
    from_more_labels: float | None
    from_correcting: float | None
    next_rung: str | None
    from_next_rung: float | None
    last_gain: float | None
    """The top rung's lead over the best rung below it, if one was trained."""
    test_rows_differ: bool


def advise(evidence: Evidence, validation: dict[str, Score], test: Score, labels: int, *, own_test: bool) -> Advice:
    """`validation` has each finished rung, and `test` is the shipped model's score."""
    held_out = evidence["held_out_score"]
    # A model with cutoffs gives up score on purpose, so its test score says nothing about the rows.
    has_cutoffs = evidence.get("has_cutoffs")
    error_left = 1 - (held_out if has_cutoffs else max(held_out, test.value * (1 - test.untested_share)))
    test_rows_differ = own_test and not has_cutoffs and held_out - test.interval[1] > UNLIKE_BY

    *lower_rungs, top_rung = validation
    ladder = list(RUNGS)
    next_rung = None if top_rung == ladder[-1] else ladder[ladder.index(top_rung) + 1]
    last_gain = None
    if lower_rungs:
        last_gain = validation[top_rung].value - max(validation[rung].value for rung in lower_rungs)

    forecast = None if test_rows_differ else evidence.get("from_twice_the_rows")
    from_more_labels = gain_from_twice_the_rows(forecast, error_left, evidence["checked_rows"])
    from_next_rung = (
        _from_next_rung(evidence, RUNGS[top_rung], from_more_labels, error_left, labels) if next_rung else None
    )
    from_correcting = evidence.get("from_correcting")

    # Checking labels and training a rung cost far less than new labels, so they come first.
    if from_correcting is not None:
        choice = CORRECTED_LABELS
    elif (from_next_rung or 0) >= WORTH_HAVING and not test_rows_differ:
        choice = DEARER_RUNG
    elif (from_more_labels or 0) >= WORTH_HAVING or test_rows_differ:
        choice = MORE_LABELS
    elif from_more_labels is not None and (next_rung is None or from_next_rung is not None):
        choice = NOTHING
    else:
        choice = CANNOT_TELL
    return Advice(choice, from_more_labels, from_correcting, next_rung, from_next_rung, last_gain, test_rows_differ)


def as_json(advice: Advice, evidence: Evidence, test: Score) -> dict[str, Any]:
    def raised(score: float) -> float | None:
        return None if advice.from_more_labels is None else min(score + advice.from_more_labels, 1)

    return {
        "next": advice.next,
        MORE_LABELS: {
            "rows": 2 * evidence["rows"],
            "gain": advice.from_more_labels,
            "expected_score": raised(test.value),
            "held_out_score": raised(evidence["held_out_score"]),
            "curve": evidence["curve"],
        },
        CORRECTED_LABELS: {
            "likely_wrong": evidence["likely_wrong"],
            "checked_rows": evidence["checked_rows"],
            "gain": advice.from_correcting,
        },
        DEARER_RUNG: {"rung": advice.next_rung, "last_gain": advice.last_gain, "gain": advice.from_next_rung},
    }


def _from_next_rung(
    evidence: Evidence, top_rung: Rung, from_more_labels: float | None, error_left: float, labels: int
) -> float | None:
    if error_left < WORTH_HAVING and from_more_labels is not None:
        return 0
    if not top_rung.has_encoder:
        lacks_rows = (from_more_labels or 0) >= WORTH_HAVING
        # What TF-IDF lacks for want of rows, a pretrained encoder has read elsewhere, if it knows the language.
        return from_more_labels if lacks_rows and evidence.get("is_english") else None
    if top_rung is not PROBE:
        judged_on = {candidate["name"]: candidate["held_out_rows"] for candidate in evidence["candidates"]}
        has_no_place = top_rung.name not in evidence.get("rungs", [top_rung.name])
        return 0 if has_no_place and judged_on.get(top_rung.name, 0) >= ROWS_FOR_A_PLATEAU else None
    cross_validated = {candidate["name"]: candidate["held_out_score"] for candidate in evidence["candidates"]}
    without_encoder = [
        score for name, score in cross_validated.items() if name in RUNGS and not RUNGS[name].has_encoder
    ]
    if not without_encoder or PROBE.name not in cross_validated:
        return None
    probe_lead = cross_validated[PROBE.name] - max(without_encoder)
    rows_a_label = evidence["rows"] / labels
    if rows_a_label < FEW_ROWS_A_LABEL and probe_lead >= ENCODER_LEAD and error_left < LITTLE_LEFT:
        return 0
    forecast = evidence.get("from_twice_the_rows")
    is_still_learning = forecast and forecast["is_learning"]
    if (
        rows_a_label >= MANY_ROWS_A_LABEL
        and is_still_learning
        and evidence.get("is_english")
        and probe_lead > -ENCODER_LAG
    ):
        gain = FINE_TUNING_SHARE * error_left
        return gain if gain >= 2 * WORTH_HAVING else None
    return None
