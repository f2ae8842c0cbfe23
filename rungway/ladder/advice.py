"""Where the next dollar should go: more labels, corrected labels or a dearer rung. It goes by held-out rows."""

from typing import Any

import numpy as np

from rungway.models.evidence import Evidence
from rungway.models.intervals import Score
from rungway.trainer.rungs.table import RUNGS
from rungway.wording import METRIC_NAMES

WORTH_HAVING = 0.005
MANY_WRONG, FEWEST_WRONG = 0.02, 5
"""The share and the number of likely wrong labels from which they come first, since checking those is cheap."""
SHOWS_A_PLATEAU = 1000
"""On fewer held-out rows, a flat learning curve is more likely noise."""
UNLIKE = 0.05
"""A test score whose whole interval is this far under the held-out score shows that the two kinds of rows differ."""


def advise(evidence: Evidence, validation: dict[str, Score], metric: str, test: Score, run_id: str) -> dict[str, Any]:
    """`test` is the shipped model's score. It shows whether the held-out rows speak for the test rows."""
    rows, ahead, wrong, checked = (
        evidence["rows"],
        evidence["extrapolated"],
        evidence["likely_wrong"],
        evidence["checked_rows"],
    )
    twice, held_out = ahead[1] - ahead[0] if ahead else None, evidence["held_out_score"]
    if twice is not None and twice < WORTH_HAVING and checked < SHOWS_A_PLATEAU:
        twice = None
    *below, top = validation
    dearer = next(iter(list(RUNGS)[list(RUNGS).index(top) + 1 :]), None)
    step = validation[top].value - max(validation[rung].value for rung in below) if below else None
    flat = twice is not None and twice < WORTH_HAVING

    more = "The rows are too few to say what more would add" if evidence["curve"] else "There is no learning curve"
    if twice is not None:
        more = f"Twice the {rows:,} rows should add about {twice:.3f} {METRIC_NAMES[metric]}"
    errors = f"{wrong:,} of {checked:,} labels are likely wrong; `rungway audit DATA --out FILE` lists the suspects"
    climbed = "" if step is None else f", and {top} gained {step:.3f} on validation"
    if wrong >= max(MANY_WRONG * checked, FEWEST_WRONG):
        choice, reasons = "corrected labels", [errors, more]
    elif held_out - test.interval[1] > UNLIKE and not evidence.get("has_cutoffs"):  # those give up score on purpose
        choice, reasons = "more labels", [f"Label texts like the test rows: on others the model scores {held_out:.3f}"]
    elif held_out > 1 - WORTH_HAVING:
        choice, reasons = "nothing", ["The model is nearly perfect on the held-out rows"]
    elif dearer and (RUNGS[top].local or (flat if step is None else step > (np.inf if twice is None else twice))):
        command = f"To add it: `rungway resume {run_id} --rungs {dearer}`"
        choice, reasons = "a dearer rung", [f"{dearer} has not been trained{climbed}", command, more]
    elif not flat:
        choice, reasons = "more labels", [more] + [errors] * (wrong >= FEWEST_WRONG)
    else:
        choice, reasons = "nothing", [f"{more}, and {f'{top} added no more' if dearer else 'no dearer rung is left'}"]
    opening = "There is nothing more to buy" if choice == "nothing" else f"Spend the next dollar on {choice}"
    return {
        "next": choice.removeprefix("a ").replace(" ", "_"),
        "text": ". ".join([opening, *reasons]) + ".",
        "more_labels": {
            "rows": 2 * rows,
            "gain": twice,
            "expected_score": None if twice is None else min(test.value + twice, 1),
            "held_out_score": ahead[1] if ahead and twice is not None else None,
            "curve": evidence["curve"],
        },
        "corrected_labels": {"likely_wrong": wrong, "checked_rows": checked},
        "dearer_rung": {"rung": dearer, "last_gain": step},
    }
