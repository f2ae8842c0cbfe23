"""From what the user asks of the answers to a rule that keeps to it, on held-out rows."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from rungway.data.errors import some
from rungway.errors import ConfigError
from rungway.jobs.run import Run
from rungway.models.bounds import PRECISION_RISK, Cutoff, fewest_rows, for_fpr, for_precision
from rungway.models.outcomes import Scored
from rungway.settings.experiment import Rule
from rungway.trainer.decision import Abstention, Decider
from rungway.wording import percent

GIVEN_UP = 0.02
"""The share of texts to abstain on, where there is an unknown label and no rule."""
FAR_SHARE, POWER, POWER_BY_TERMS = 0.05, 4.0, 1.0
"""The distance counts against so many of the held-out rows, the least like the training rows; and how steeply.
TF-IDF does not see the terms that it lacks, so its distance says less than an encoder's."""
FAR_SHARES, POWERS, ENOUGH_UNKNOWN = (0.05, 0.25, 1.0), (0.0, 1.0, 2.0, 4.0), 30


def rule_of(run: Run) -> Rule:
    """Refuses a rule that makes no sense for the run's data."""
    rule, labels = Rule(**run.config.rule()), run.training.labels
    about_a_label, data = rule.max_fpr or rule.min_precision, run.training.experiment.data
    if rule.max_fpr and rule.positive is None:
        raise ConfigError(f"max_fpr needs the label that it is about: add --positive with one of {some(labels)}.")
    if rule.positive is not None and rule.positive not in labels:
        raise ConfigError(f"positive: there is no label {rule.positive!r}. The labels are {some(labels)}.")
    if rule.positive is not None and not about_a_label:
        raise ConfigError("positive names the label that a rule is about, so add --max-fpr or --min-precision.")
    if rule.max_abstain and about_a_label and (rule.positive is not None or data.multi_label):
        raise ConfigError("A rule about labels answers every text, so max_abstain has no use beside it. Drop one.")
    if rule.rule() and not run.config.ship:
        raise ConfigError("A decision rule is for the shipped model, and `ship` is false. Turn that on.")
    return Rule(max_abstain=GIVEN_UP) if data.unknown_label and not rule.rule() else rule


def abstains(rule: Rule, multi_label: bool) -> bool:
    return bool(rule.max_abstain or (rule.min_precision and rule.positive is None and not multi_label))


def foreseen_shortfall(rule: Rule, rows: int) -> str | None:
    """What is plain before any training. `rows` counts all of the data."""
    for_a_precision = fewest_rows(1 - rule.min_precision, PRECISION_RISK) if rule.min_precision else 0
    if rows < (needed := max(for_a_precision, fewest_rows(rule.max_fpr) if rule.max_fpr else 0)):
        return f"The rule cannot be promised: that takes at least {needed:,} held-out rows, and the data has {rows:,}."
    return None


def fit_cutoffs(rule: Rule, decider: Decider, rows: Scored) -> tuple[dict[str, Any], str | None]:
    """For the positive label, or for all of a multi-label model's. Gives the stored rule, and any shortfall."""
    labels = decider.labels if rule.positive is None else [rule.positive]
    columns = list(map(decider.labels.index, labels))
    scores, truth = rows.probabilities[:, columns].ravel().astype(float), rows.truth[:, columns].ravel()
    found = [for_fpr(scores[~truth], rule.max_fpr)] if rule.max_fpr else []
    if rule.min_precision:
        found.append(for_precision(scores, truth, rule.min_precision, len(rows.truth), found[0].value if found else 0))
    # Below the last row that has the label, a lower cutoff would add nothing but errors.
    cutoff = max(found[-1].value, float(scores[truth].min(initial=0.5)))
    return {"cutoffs": dict.fromkeys(labels, cutoff)}, " ".join(
        filter(None, (each.shortfall for each in found))
    ) or None


def fit_abstention(
    rule: Rule, decider: Decider, rows: Scored, abstention: Abstention
) -> tuple[dict[str, Any], str | None]:
    """Gives the stored rule, and any shortfall."""
    confidence, right, known = decider.confidence(rows.probabilities), rows.right(decider), ~rows.unknown
    sureness = abstention.sureness(confidence, rows.similarity)
    most = float(np.quantile(sureness[known], rule.max_abstain or 0, method="lower"))
    cutoff = Cutoff(most)
    if rule.min_precision:
        cutoff = for_precision(sureness, right, rule.min_precision, len(right))
        if rule.max_abstain is not None and cutoff.value > most:
            needed = percent((sureness[known] < cutoff.value).mean())
            conflict = f"it would abstain on {needed} of texts, and max_abstain is {percent(rule.max_abstain)}"
            cutoff = Cutoff(most, cutoff.shortfall or f"That precision cannot be promised: {conflict}.")
    return {"abstention": asdict(replace(abstention, least=cutoff.value))}, cutoff.shortfall


def weighing(decider: Decider, rows: Scored, part: str, by_terms: bool) -> Abstention:
    """How much the distance counts. With enough unknown rows, as much as best tells them from the others."""
    known, confidence = ~rows.unknown, decider.confidence(rows.probabilities)

    def at(far_share: float, power: float) -> Abstention:
        return Abstention(part, max(float(np.quantile(rows.similarity[known], far_share)), 1e-6), power)

    def turned_away(abstention: Abstention) -> float:
        sureness = abstention.sureness(confidence, rows.similarity)
        cutoffs = np.quantile(sureness[known], np.linspace(0.005, 0.05, 10))
        return float((sureness[rows.unknown, None] < cutoffs).mean())

    if rows.unknown.sum() < ENOUGH_UNKNOWN:
        return at(FAR_SHARE, POWER_BY_TERMS if by_terms else POWER)
    return max((at(share, power) for share in FAR_SHARES for power in POWERS), key=turned_away)
