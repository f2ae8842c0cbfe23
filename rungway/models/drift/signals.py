"""Compares new texts with a model's profile.

A signal needs a difference that chance would seldom give, and that is large enough to matter. Without the second, any
million rows would differ from the few thousand that were held out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtri

from rungway.models.drift.measures import BREVITY, DISTANCE, DOUBT, LENGTH, RARITY, Measures
from rungway.models.drift.profile import Summary, Tail
from rungway.wording import percent

RISK = 0.003
"""Each comparison may raise a false alarm this often. All together raise about one in fifty."""
LEAST_RISE = 0.04
"""The share of the texts in a tail must rise by this much."""
LEAST_RISE_IN_LENGTH = 0.1
LEAST_RISE_IN_REPEATS = 0.15
FEWEST_IN_A_FLOOD = 20
LEAST_CHANGE_OF_AN_ANSWER = 0.05
LEAST_CHANGE_OF_THE_MIX = 0.2
"""This share of all the answers must have moved, where no one of them has changed much."""

SIGNAL_OF_MEASURE = {DOUBT: "confidence", LENGTH: "length", BREVITY: "length", RARITY: "words", DISTANCE: "distance"}


@dataclass(frozen=True)
class Signal:
    """The fields are the keys of an item of `signals`, in `drift --json`."""

    name: str
    changed: bool
    share: float
    expected: float
    text: str


@dataclass(frozen=True)
class Comparison:
    summary: Summary
    leverage: float
    """That of the new texts."""

    def of_answers(self, given: Any, names: list[str], are_exclusive: bool) -> Signal:
        """Takes what `answers_given` gives, and words for each of its columns."""
        shares, expected = given.mean(axis=0), np.array(self.summary.answers)
        strengths = abs(self._standard_errors(shares, expected, self.summary.leverage))
        is_plain = strengths > -ndtri(RISK / 2 / len(shares))
        has_changed = is_plain & (abs(shares - expected) >= LEAST_CHANGE_OF_AN_ANSWER)
        # Of two answers that trade places, the one that grew says more.
        column = int(np.argmax(np.where(has_changed, 2 + shares - expected, abs(shares - expected))))
        share, before = float(shares[column]), float(expected[column])
        text = f"{percent(share)} of the texts get {names[column]}, against {percent(before)}."
        if not has_changed.any() and are_exclusive:
            moved = self._share_that_moved(shares, expected)
            if moved >= LEAST_CHANGE_OF_THE_MIX:
                return Signal("answers", True, share, before, f"About {percent(moved)} of the mix has moved. {text}")
        return Signal("answers", bool(has_changed.any()), share, before, text)

    def of_measures(self, measures: Measures) -> list[Signal]:
        """Each signal goes by that of its tails which has grown most plainly."""
        by_name: dict[str, list[tuple[bool, float, Signal]]] = {name: [] for name in SIGNAL_OF_MEASURE.values()}
        for measure, tails in self.summary.tails.items():
            for tail in tails:
                share = float((measures[measure] > tail.cutoff).mean())
                strength = float(self._standard_errors(share, tail.share, tail.leverage))
                least = LEAST_RISE_IN_LENGTH if measure in (LENGTH, BREVITY) else LEAST_RISE
                changed = bool(strength > -ndtri(RISK) and share - tail.share >= least)
                text = f"{percent(share)} of the texts {_in_words(measure, tail)}, against {percent(tail.share)}."
                name = SIGNAL_OF_MEASURE[measure]
                by_name[name].append((changed, strength, Signal(name, changed, share, tail.share, text)))
        return [max(tried, key=lambda one: one[:2])[2] for tried in by_name.values() if tried]

    def of_repeats(self, share: float, texts: int) -> Signal:
        """The other signals take all copies of a text for little evidence, so they would miss a flood of one."""
        expected = self.summary.commonest_text
        changed = (share - expected) >= max(LEAST_RISE_IN_REPEATS, FEWEST_IN_A_FLOOD / texts)
        text = f"{percent(share)} of the texts are copies of one, against {percent(expected)}."
        return Signal("repeats", changed, share, expected, text)

    @property
    def least_share_seen(self) -> float:
        """Says how many texts would have to be plainly strange for these samples to show it, as a share."""
        expected = self.summary.tails[RARITY][0].share
        angle = np.arcsin(np.sqrt(expected)) - ndtri(RISK) * np.sqrt(self.leverage + self.summary.leverage) / 2
        return float(max(np.sin(min(angle, np.pi / 2)) ** 2 - expected, LEAST_RISE) / (1 - expected))

    def _standard_errors(self, share: Any, expected: Any, its_leverage: float) -> Any:
        """Under the arcsine of its root, a share has the same variance whatever its size."""
        difference = 2 * (np.arcsin(np.sqrt(share)) - np.arcsin(np.sqrt(expected)))
        return difference / np.sqrt(self.leverage + its_leverage)

    def _share_that_moved(self, shares: Any, expected: Any) -> float:
        """Gives 0 unless the two mixes differ beyond chance. With many labels, chance alone moves a good share."""
        leverage = self.leverage + self.summary.leverage
        pooled = (shares * self.summary.leverage + expected * self.leverage) / leverage
        is_given = pooled > 0
        differences, variances = (shares - expected)[is_given], pooled[is_given] * leverage
        if chdtrc(max(is_given.sum() - 1, 1), (differences**2 / variances).sum()) > RISK:
            return 0.0
        by_chance = np.sqrt(2 * variances / np.pi).sum() / 2
        return float(np.sqrt(max((abs(differences).sum() / 2) ** 2 - by_chance**2, 0)))


def _in_words(measure: str, tail: Tail) -> str:
    if measure == DOUBT:
        return f"get a confidence under {percent(1 - tail.cutoff)}"
    if measure == LENGTH:
        return f"have over {tail.cutoff:,.0f} characters"
    if measure == BREVITY:
        return f"have under {-tail.cutoff:,.0f} characters"
    return (
        "are full of words that the training rows seldom have"
        if measure == RARITY
        else "lie far from the training rows"
    )
