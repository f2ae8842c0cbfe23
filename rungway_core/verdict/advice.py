"""Where the next dollar should go: more labels, corrected labels or a dearer rung. It goes by held-out rows."""

from typing import Any

from rungway_core.verdict.intervals import Score
from rungway_core.wording import METRIC_NAMES
from trainer.rungs.table import RUNGS

WORTH_HAVING = 0.005
MANY_WRONG, FEWEST_WRONG = 0.02, 5
"""The share and the number of likely wrong labels from which they come first, since checking those is cheap."""


def advise(evidence: dict[str, Any], validation: dict[str, Score], metric: str, score: float) -> dict[str, Any]:
    """`score` is the shipped model's. It only turns the expected gain into an expected score."""
    rows, ahead, wrong = evidence["rows"], evidence["extrapolated"], evidence["likely_wrong"]
    twice = ahead[1] - ahead[0] if ahead else None
    *below, top = validation
    dearer = next(iter(list(RUNGS)[list(RUNGS).index(top) + 1 :]), None)
    step = validation[top].value - max(validation[rung].value for rung in below) if below else None
    share, name = wrong / evidence["checked_rows"], METRIC_NAMES[metric]

    more = f"{'There are too few rows' if evidence['curve'] else 'No linear rung was trained'} for a learning curve"
    if twice is not None:
        more = f"Twice the {rows:,} rows should add about {twice:.3f} {name}"
    checked = f"{wrong:,} of {evidence['checked_rows']:,} labels look wrong, and `rungway audit` lists them"
    climbing = f"{dearer} has not been tried"
    if step is not None:
        climbing += f", and {top} {'gained' if step >= 0 else 'lost'} {abs(step):.3f} on validation"
    if share >= MANY_WRONG and wrong >= FEWEST_WRONG:
        choice, reasons = "corrected labels", [checked, more]
    elif evidence["held_out_score"] > 1 - WORTH_HAVING:
        choice, reasons = "nothing", ["The model is right on nearly all of the held-out rows"]
    elif dearer and (RUNGS[top].local or (step or 0) > (twice or 0) or (twice is not None and twice < WORTH_HAVING)):
        choice, reasons = "a dearer rung", [climbing, more]
    elif twice is None or twice >= WORTH_HAVING:
        choice, reasons = "more labels", [more] + [checked] * (wrong >= FEWEST_WRONG)
    else:
        choice, reasons = "nothing", [f"{more}, and no dearer rung is left"]
    opening = "There is nothing more to buy" if choice == "nothing" else f"Spend the next dollar on {choice}"
    return {
        "next": choice.removeprefix("a ").replace(" ", "_"),
        "text": ". ".join([opening, *reasons]) + ".",
        "more_labels": {
            "rows": 2 * rows,
            "gain": twice,
            "expected_score": None if twice is None else min(score + twice, 1),
            "held_out_score": ahead and ahead[1],
            "curve": evidence["curve"],
        },
        "corrected_labels": {"likely_wrong": wrong, "checked_rows": evidence["checked_rows"]},
        "dearer_rung": {"rung": dearer, "last_gain": step},
    }
