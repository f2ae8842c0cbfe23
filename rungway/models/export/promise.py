"""Makes the promise of a model's rule cover an export whose scores are only close to the model's.

The promise was made for the original's answers. So we raise the export's cutoff until it answers only where the
original would, and then count, on other texts, the answers that it still gives alone. No text needs a label.
"""

import random
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rungway.data.dataset import families_in
from rungway.data.rows import Row
from rungway.errors import ExportError
from rungway.models.bounds import fewest_rows
from rungway.models.margins import Estimate
from rungway.models.outcomes import bounds_in_words
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.model import Reading
from rungway.trainer.runtime.model_spec import DecisionRule, ModelSpec
from rungway.trainer.runtime.outputs import FLOOR
from rungway.wording import counted, percent

ROOM = 0.25
"""The answers that only the export gives may all be wrong, so they may be this share of the errors that are allowed.
A cutoff that was set on some thousands of rows leaves about that much between their rate and the promise."""
RISK = 0.05
SHARE_FOR_THE_MARGIN = 1 / 3
NEAR = 1.0
"""A score whose log-odds are within this of the cutoff's is near it."""
FEWEST_NEAR = 30


@dataclass(frozen=True)
class PromiseCheck:
    """The fields are the keys of `promise`, in the `check` of export.json and in `export --json`."""

    margin: float
    """The cutoff was raised by this much, in log-odds."""
    original_cutoff: float
    cutoff: float
    original_answers: int
    answers: int
    coverage_cost: float
    """It is how many fewer answers the export gives, as a share of the original's."""
    verifying_texts: int
    extra_answers: int
    """The export gave these to the verifying texts, and the original did not."""


@dataclass(frozen=True)
class Compared:
    """What the original and the export make of the same texts."""

    rows: list[Row]
    was_seen: Any
    """Marks the texts that the model learned from."""
    original: Reading
    exported: Reading


def keep_promise(spec: ModelSpec, compared: Compared) -> tuple[ModelSpec, PromiseCheck]:
    """Gives the export's own spec. Raises ExportError unless the texts show that the promise covers it."""
    original = Decider(spec)
    predictions = original.output.indicators(original.decide(compared.original.probabilities))
    # Families are told from shared boilerplate by their labels, for which the predictions stand in.
    labelled = [row._replace(label=given.tobytes()) for row, given in zip(compared.rows, predictions, strict=True)]
    families = families_in(labelled)
    verifies = _may_verify(families, compared.was_seen)

    scores, exported_scores = _scores(original, compared.original), _scores(original, compared.exported)
    margin = _margin(scores[~verifies], exported_scores[~verifies], _cutoffs(original))
    tightened_spec = _tightened(spec, margin)
    tightened = Decider(tightened_spec)

    promised, given = _answers(original, compared.original), _answers(tightened, compared.exported)
    is_extra = given & ~promised
    if spec.asked.get("min_precision"):
        _verify(spec, 1 - spec.asked["min_precision"], is_extra, given & verifies[:, None], families, compared)
    if spec.asked.get("max_fpr"):
        # Without labels, the texts to which the original refuses the label stand for those that lack it.
        _verify(spec, spec.asked["max_fpr"], is_extra, ~promised & verifies[:, None], families, compared)

    original_answers, answers = int(promised.sum()), int(given.sum())
    return tightened_spec, PromiseCheck(
        margin=margin,
        original_cutoff=float(_cutoffs(original).max()),
        cutoff=float(_cutoffs(tightened).max()),
        original_answers=original_answers,
        answers=answers,
        coverage_cost=max(original_answers - answers, 0) / max(original_answers, 1),
        verifying_texts=int(verifies.sum()),
        extra_answers=int(is_extra[verifies].sum()),
    )


def promise_in_words(spec: ModelSpec, check: PromiseCheck) -> str:
    noun = "answer" if spec.abstention else "promised label"
    return (
        f"To keep {bounds_in_words(spec.asked)}, its cutoff is {check.cutoff:.4f} where the original's is "
        f"{check.original_cutoff:.4f}. That costs {percent(check.coverage_cost)} of the coverage: it gives "
        f"{counted(check.answers, noun)} where the original gives {check.original_answers:,}. On "
        f"{counted(check.verifying_texts, 'text')} that did not set the cutoff, it gave "
        f"{counted(check.extra_answers, noun)} that the original did not."
    )


def _may_verify(families: Any, was_seen: Any) -> Any:
    """A model is surer of the texts that it learned than of new ones, so those may only help to set the margin."""
    new_families = np.setdiff1d(families, families[was_seen]).tolist()
    random.Random(0).shuffle(new_families)
    return np.isin(families, new_families[round(SHARE_FOR_THE_MARGIN * len(new_families)) :])


def _scores(decider: Decider, reading: Reading) -> Any:
    """Gives what the rule compares with its cutoffs, with a column for each."""
    if decider.abstention:
        return decider.sureness(reading.probabilities, reading.similarity)[:, None]
    return reading.probabilities[:, list(decider.cutoffs)]


def _cutoffs(decider: Decider) -> Any:
    return np.array([decider.abstention.least] if decider.abstention else list(decider.cutoffs.values()))


def _answers(decider: Decider, reading: Reading) -> Any:
    """Marks the answers that the promise is about, with a row for each text and a column for each of its labels."""
    given = decider.output.indicators(decider.decide(reading.probabilities))
    if decider.abstention:
        return given & ~decider.abstains(reading.probabilities, reading.similarity)[:, None]
    return given[:, list(decider.cutoffs)]


def _margin(scores: Any, exported_scores: Any, cutoffs: Any) -> float:
    """Gives the most that a score rose, of those near the cutoff and those that crossed it.

    It is in log-odds, since a cutoff of 0.999 has no room above it for the rises of the scores around 0.9.
    """
    rises = (_log_odds(exported_scores) - _log_odds(scores)).ravel()
    distances = np.abs(_log_odds(scores) - _log_odds(cutoffs)).ravel()
    is_near = distances <= NEAR
    is_near[np.argsort(distances)[:FEWEST_NEAR]] = True
    has_crossed = ((scores < cutoffs) & (exported_scores >= cutoffs)).ravel()
    return float(rises[is_near | has_crossed].max(initial=0))


def _log_odds(scores: Any) -> Any:
    clipped = np.clip(np.asarray(scores, dtype=float), FLOOR, 1 - FLOOR)
    return np.log(clipped / (1 - clipped))


def _tightened(spec: ModelSpec, margin: float) -> ModelSpec:
    def raised(cutoff: float) -> float:
        return max(cutoff, float(1 / (1 + np.exp(-_log_odds(cutoff) - margin))))

    assert spec.rule
    if spec.abstention:
        rule = DecisionRule(abstention=replace(spec.abstention, least=raised(spec.abstention.least)))
    else:
        rule = DecisionRule(cutoffs={label: raised(cutoff) for label, cutoff in spec.rule.cutoffs.items()})
    return replace(spec, rule=rule)


def _verify(spec: ModelSpec, allowed: float, is_extra: Any, among: Any, families: Any, compared: Compared) -> None:
    """The promise allows that share of errors `among` the marked cases."""
    room = ROOM * allowed
    texts_of_the_cases, _ = np.nonzero(among)
    extra = Estimate.of_cases(is_extra[among], families[texts_of_the_cases])
    if among.any() and extra.highest(RISK) <= room:
        return

    promise = bounds_in_words(spec.asked)
    extra_answers, cases = int(is_extra[among].sum()), int(among.sum())
    if among.any() and extra.rate > room:
        raise ExportError(
            f"Even with a tighter cutoff, the int8 export gives an answer that the original does not in "
            f"{extra_answers:,} of {counted(cases, 'case')}, and the promise of {promise} has room for "
            f"{percent(room)}. Nothing was written. Use --format onnx."
        )
    found = f"Its {counted(len(compared.rows), 'text')} leave {counted(cases, 'case')} to verify on"
    unrelated = round(1 / float(extra.leverage))
    if unrelated < cases:
        found += f", which for their near copies weigh as {unrelated:,} unrelated ones"
    found += "."
    if extra_answers:
        found += f" In {extra_answers:,} of those, only the export answers."
    if compared.was_seen.any():
        found += f" The model was trained on {int(compared.was_seen.sum()):,} of the texts, and those verify nothing."
    raise ExportError(
        f"The check has too few texts to tell whether the int8 export keeps {promise}. That takes at least "
        f"{fewest_rows(room, RISK):,} unrelated cases. {found} Nothing was written. Use --format onnx, or give --data "
        "more new texts, which need no labels."
    )
