"""Where the next dollar should go: more labels, corrected labels or a dearer rung. It goes by held-out rows."""

from dataclasses import dataclass
from typing import Any

from rungway.ladder.hints import Hints
from rungway.models.evidence import Evidence
from rungway.models.predictions import Score
from rungway.trainer.rungs.table import RUNGS
from rungway.wording import METRIC_NAMES

WORTH_HAVING = 0.005
"""A smaller gain in the metric is not worth paying for."""
MANY_WRONG_SHARE = 0.02
FEWEST_WRONG = 5
"""If this share and this number of labels are likely wrong, we advise checking them first, since that is cheap."""
ROWS_FOR_A_PLATEAU = 1000
"""On fewer held-out rows, a flat learning curve is more likely noise."""
UNLIKE_BY = 0.05
"""A test score whose whole interval is this far under the held-out score shows that the two kinds of rows differ."""

OPENINGS = {
    "corrected_labels": "Spend the next dollar on corrected labels",
    "more_labels": "Spend the next dollar on more labels",
    "dearer_rung": "Spend the next dollar on a dearer rung",
    "nothing": "There is nothing more to buy",
}


@dataclass(frozen=True)
class Prospects:
    """What more labels, and the next rung, can be expected to add."""

    gain_from_twice_the_rows: float | None
    top_rung: str
    top_rung_gain: float | None
    """This is the top rung's lead over the best rung below it, if one was trained."""
    next_rung: str | None

    @property
    def curve_is_flat(self) -> bool:
        return self.gain_from_twice_the_rows is not None and self.gain_from_twice_the_rows < WORTH_HAVING

    @property
    def next_rung_is_promising(self) -> bool:
        if RUNGS[self.top_rung].local:  # no encoder has been tried yet
            return True
        if self.top_rung_gain is None:
            return self.curve_is_flat
        return self.gain_from_twice_the_rows is not None and self.top_rung_gain > self.gain_from_twice_the_rows


def advise(evidence: Evidence, validation: dict[str, Score], metric: str, test: Score, hints: Hints) -> dict[str, Any]:
    """`test` is the shipped model's score. It shows whether the held-out rows speak for the test rows."""
    prospects = _prospects(evidence, validation)
    choice, reasons = _choose(evidence, prospects, metric, test, hints)
    gain, extrapolated = prospects.gain_from_twice_the_rows, evidence["extrapolated"]
    return {
        "next": choice,
        "text": ". ".join([OPENINGS[choice], *reasons]) + ".",
        "more_labels": {
            "rows": 2 * evidence["rows"],
            "gain": gain,
            "expected_score": None if gain is None else min(test.value + gain, 1),
            "held_out_score": extrapolated[1] if extrapolated and gain is not None else None,
            "curve": evidence["curve"],
        },
        "corrected_labels": {"likely_wrong": evidence["likely_wrong"], "checked_rows": evidence["checked_rows"]},
        "dearer_rung": {"rung": prospects.next_rung, "last_gain": prospects.top_rung_gain},
    }


def _prospects(evidence: Evidence, validation: dict[str, Score]) -> Prospects:
    *lower_rungs, top_rung = validation
    top_rung_gain = None
    if lower_rungs:
        top_rung_gain = validation[top_rung].value - max(validation[rung].value for rung in lower_rungs)
    ladder = list(RUNGS)
    next_rung = None if top_rung == ladder[-1] else ladder[ladder.index(top_rung) + 1]
    return Prospects(_gain_from_twice_the_rows(evidence), top_rung, top_rung_gain, next_rung)


def _gain_from_twice_the_rows(evidence: Evidence) -> float | None:
    if not evidence["extrapolated"]:
        return None
    with_all_rows, with_twice_as_many = evidence["extrapolated"]
    gain = with_twice_as_many - with_all_rows
    if gain < WORTH_HAVING and evidence["checked_rows"] < ROWS_FOR_A_PLATEAU:
        return None
    return gain


def _choose(evidence: Evidence, prospects: Prospects, metric: str, test: Score, hints: Hints) -> tuple[str, list[str]]:
    """Gives a key of OPENINGS, and the sentences that explain it."""
    held_out, likely_wrong = evidence["held_out_score"], evidence["likely_wrong"]
    on_more_labels = _on_more_labels(evidence, prospects, metric)
    on_wrong_labels = _on_wrong_labels(evidence, hints)

    if likely_wrong >= max(MANY_WRONG_SHARE * evidence["checked_rows"], FEWEST_WRONG):
        return "corrected_labels", [on_wrong_labels, on_more_labels]
    # A model with cutoffs gives up score on purpose, so its low test score says nothing about the rows.
    if held_out - test.interval[1] > UNLIKE_BY and not evidence.get("has_cutoffs"):
        return "more_labels", [f"Label texts like the test rows: on others the model scores {held_out:.3f}"]
    if held_out > 1 - WORTH_HAVING:
        return "nothing", ["The model is nearly perfect on the held-out rows"]
    if prospects.next_rung and prospects.next_rung_is_promising:
        untried = f"{prospects.next_rung} has not been trained"
        if prospects.top_rung_gain is not None:
            untried += f", and {prospects.top_rung} gained {prospects.top_rung_gain:.3f} on validation"
        return "dearer_rung", [untried, hints.add_rung(prospects.next_rung), on_more_labels]
    if not prospects.curve_is_flat:
        reasons = [on_more_labels]
        if likely_wrong >= FEWEST_WRONG:
            reasons.append(on_wrong_labels)
        return "more_labels", reasons
    on_rungs = f"{prospects.top_rung} added no more" if prospects.next_rung else "no dearer rung is left"
    return "nothing", [f"{on_more_labels}, and {on_rungs}"]


def _on_more_labels(evidence: Evidence, prospects: Prospects, metric: str) -> str:
    gain = prospects.gain_from_twice_the_rows
    if gain is not None:
        return f"Twice the {evidence['rows']:,} rows should add about {gain:.3f} {METRIC_NAMES[metric]}"
    return "The rows are too few to say what more would add" if evidence["curve"] else "There is no learning curve"


def _on_wrong_labels(evidence: Evidence, hints: Hints) -> str:
    count = f"{evidence['likely_wrong']:,} of {evidence['checked_rows']:,} labels are likely wrong"
    how_to_list = hints.list_suspects()
    return f"{count}; {how_to_list}" if how_to_list else count
