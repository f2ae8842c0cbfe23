"""Reads new texts with a model, and says whether they have changed and which are the strangest."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rungway.data.errors import DataError
from rungway.data.keys import text_key
from rungway.data.near_copies import NUMBER, families_of
from rungway.models.drift.measures import DISTANCE, RARITY, Measures, answers_given, measures_of, words_in
from rungway.models.drift.profile import Profile, commonest_share, leverage_of
from rungway.models.drift.signals import Comparison, Signal
from rungway.models.outcomes import on_one_line
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import Abstention, DecisionRule
from rungway.trainer.runtime.words import halves_of
from rungway.wording import counted, in_turn, percent

MOST_TEXTS = 5000
"""A sample of this size shows any change that is large enough to count."""
STRANGEST = 20
NEW_WORDS = 12
FEWEST_USES = 3
THIN_FROM = 0.2
"""If the samples could miss this share of plainly strange texts, the verdict says so."""


class NewText(NamedTuple):
    text: Text
    origin: str


class Strange(NamedTuple):
    text: Text
    origin: str
    answer: dict[str, Any]


@dataclass(frozen=True)
class Drift:
    rows: int
    rows_without_text: int
    sampled_rows: int
    held_out_rows: int
    signals: list[Signal]
    strangest: list[Strange]
    new_words: list[str]
    least_share_seen: float

    @property
    def changed(self) -> bool:
        return any(signal.changed for signal in self.signals)

    @property
    def verdict(self) -> str:
        blank = f" Rows without a text were left out: {self.rows_without_text:,}." if self.rows_without_text else ""
        return self._finding + blank

    @property
    def _finding(self) -> str:
        texts = counted(self.rows, "text")
        if self.changed:
            names = in_turn([signal.name for signal in self.signals if signal.changed])
            return f"The {texts} differ from the training rows in their {names}."
        if self.least_share_seen >= THIN_FROM:
            missed = percent(min(round(self.least_share_seen, 2), 1))
            doubt = f"so few different rows would not show it if {missed} of them were new"
            return f"No change shows in the {texts}, but {doubt}."
        return f"No change shows in the {texts}."

    def as_json(self) -> dict[str, Any]:
        """It holds no text, since it goes into logs and events."""
        return {
            "changed": self.changed,
            "verdict": self.verdict,
            "rows": self.rows,
            "rows_without_text": self.rows_without_text,
            "sampled_rows": self.sampled_rows,
            "held_out_rows": self.held_out_rows,
            "signals": list(map(asdict, self.signals)),
            "strangest": [strange.origin for strange in self.strangest],
        }


def drift_of(model: Model, profile: Profile, new_rows: Iterable[tuple[Text | None, str]]) -> Drift:
    """Takes each row's text, and where the row is."""
    sample, rows, rows_without_text = _sampled(new_rows)
    if not sample:
        raise DataError("No row has a text.")
    texts = [new.text for new in sample]
    summary = profile.summary
    # The profile is of the model without its rule. This one never abstains, and has the distances measured.
    rule = DecisionRule(abstention=Abstention(summary.part, near=1, power=0)) if summary.part else None
    reader = Model(replace(model.spec, rule=rule), model.parts, profile.prototypes)
    probabilities, similarity = reader.read(texts)

    def share_of(word: str) -> float:
        return summary.word_shares.get(word, summary.rarest_share)

    measures = measures_of(texts, probabilities, similarity, reader.decider, share_of)
    families = families_of([text_key(*halves_of(text)) for text in texts], None)
    comparison = Comparison(summary, leverage_of(families))
    given = answers_given(probabilities, reader.decider, summary.band_edges)
    names = _answers_in_words(model, summary.band_edges)
    are_exclusive = model.decider.output.labels_compete or not model.decider.output.has_classes

    places = _strangest(measures, families)
    answers = model.answers([texts[place] for place in places])
    return Drift(
        rows=rows,
        rows_without_text=rows_without_text,
        sampled_rows=len(sample),
        held_out_rows=summary.rows,
        signals=[
            comparison.of_answers(given, names, are_exclusive),
            *comparison.of_measures(measures),
            comparison.of_repeats(commonest_share(families), len(families)),
        ],
        strangest=[Strange(*sample[place], answer) for place, answer in zip(places, answers, strict=True)],
        new_words=_new_words(texts, families, profile),
        least_share_seen=comparison.least_share_seen,
    )


def _sampled(new_rows: Iterable[tuple[Text | None, str]]) -> tuple[list[NewText], int, int]:
    """Draws from all of a file, however large, in one pass. Also counts its rows with a text, and those without."""
    rng = random.Random(0)
    sample: list[NewText] = []
    with_text = without_text = 0
    for text, origin in new_rows:
        if not text:
            without_text += 1
            continue
        with_text += 1
        if len(sample) < MOST_TEXTS:
            sample.append(NewText(text, origin))
        elif (place := rng.randrange(with_text)) < MOST_TEXTS:
            sample[place] = NewText(text, origin)
    return sample, with_text, without_text


def _answers_in_words(model: Model, band_edges: list[float]) -> list[str]:
    scale = model.spec.scale
    if scale is None:
        return [f'the label "{on_one_line(label)}"' for label in model.spec.labels]
    edges = [scale.lowest, *band_edges, scale.highest]
    return [f"a score from {low:.3g} to {high:.3g}" for low, high in pairwise(edges)]


def _strangest(measures: Measures, families: Any) -> list[int]:
    """Gives one text of each family, by the sum of its ranks in rarity and distance."""
    ranks = sum(measures[name].argsort().argsort() for name in (RARITY, DISTANCE) if name in measures)
    order = np.argsort(-np.asarray(ranks), kind="stable")
    _, firsts = np.unique(families[order], return_index=True)
    return list(order[np.sort(firsts)[:STRANGEST]])


def _new_words(texts: Sequence[Text], families: Any, profile: Profile) -> list[str]:
    """Gives the most common words that the profile lacks, if they are far more common than it allows."""
    _, one_of_each = np.unique(families, return_index=True)
    summary = profile.summary
    uses = Counter(
        word for place in one_of_each for word in sorted(words_in(texts[place])) if word not in summary.word_shares
    )
    uses.pop(NUMBER, None)
    by_chance = len(one_of_each) * min(summary.word_shares.values(), default=1)
    return [word for word, count in uses.most_common(NEW_WORDS) if count >= FEWEST_USES + 3 * by_chance]
