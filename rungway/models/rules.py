"""Fits a decision rule on held-out rows, so that the answers keep to the bounds that the user asks for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from rungway.data.errors import some
from rungway.errors import ConfigError
from rungway.models.bounds import PRECISION_RISK, Answers, Cutoff, fewest_rows, for_fpr, for_precision
from rungway.models.outcomes import Scored
from rungway.settings.experiment import Rule
from rungway.spelling import option
from rungway.trainer.runtime.decider import Decider, sureness
from rungway.trainer.runtime.model_spec import MAX, Abstention, DecisionRule
from rungway.trainer.runtime.outputs import FLOOR
from rungway.trainer.task import Task
from rungway.wording import percent

GIVEN_UP = 0.02
"""The model abstains on this share of texts where there is an unknown label and no rule."""
FAR_SHARE = 0.05
"""The distance counts against this share of the held-out rows: those that are least like the training rows."""
POWER = 4.0
"""It says how steeply the distance counts."""
POWER_BY_TERMS = 1.0
"""TF-IDF does not see the terms that it lacks, so its distance says less than an encoder's."""
ENOUGH_UNKNOWN = 30
"""With at least this many unknown rows, the share and the power are chosen from the values below."""
FAR_SHARES = (0.05, 0.25, 1.0)
POWERS = (0.0, 1.0, 2.0, 4.0)
WIDER_ONCE_REFITTED = 0.15
"""Scores that are noise spread with the root of the rows, and a fold has three quarters of them or more."""
USUAL_PRECISIONS = (0.8, 0.9, 0.95, 0.99)
USUAL_PRECISIONS_OF_LABELS = (0.7, 0.8, 0.9, 0.95)
USUAL_FPRS = (0.1, 0.05, 0.01, 0.001)


class FittedRule(NamedTuple):
    rule: DecisionRule | None
    shortfall: str | None
    """Why the rule cannot be promised."""


def checked_rule(rule: Rule, task: Task, unknown_label: str | None, long_texts: str) -> Rule:
    """Refuses a rule that makes no sense for the data. An unknown label without a rule gets the default one."""
    labels = task.labels
    if rule.rule() and not task.has_classes:
        raise ConfigError(f"{some(list(rule.rule()))}: a decision rule is for classes. A score has its 90% interval.")
    sets_a_bound = rule.max_fpr or rule.min_precision
    if rule.max_fpr and rule.positive is None:
        advice = f"add {option('--positive')} with one of {some(labels)}"
        raise ConfigError(f"max_fpr needs the label that it is about: {advice}.")
    if rule.positive is not None and rule.positive not in labels:
        raise ConfigError(f"positive: there is no label {rule.positive!r}. The labels are {some(labels)}.")
    if rule.positive is not None and not sets_a_bound and long_texts != MAX:
        advice = f"add {option('--max-fpr')} or {option('--min-precision')}"
        raise ConfigError(f"positive names the label that a rule is about, so {advice}.")
    if rule.max_abstain and sets_a_bound and _is_about_labels(rule, task):
        raise ConfigError("A rule about labels answers every text, so max_abstain has no use beside it. Drop one.")
    if unknown_label and not rule.rule():
        return Rule(max_abstain=GIVEN_UP)
    return rule


def abstains(rule: Rule, task: Task) -> bool:
    return bool(rule.max_abstain or (rule.min_precision and not _is_about_labels(rule, task)))


def usual_rules(task: Task, positive: str | None) -> list[Rule]:
    if not task.has_classes:
        return []
    precisions = USUAL_PRECISIONS if task.labels_compete else USUAL_PRECISIONS_OF_LABELS
    rules = [Rule(min_precision=precision) for precision in precisions]
    if positive is not None:
        rules += [Rule(max_fpr=fpr, positive=positive) for fpr in USUAL_FPRS]
    return rules


def foreseen_shortfall(rule: Rule, rows: int) -> str | None:
    """Says what is plain before any training. `rows` counts all of the data."""
    for_the_precision = fewest_rows(1 - rule.min_precision, PRECISION_RISK) if rule.min_precision else 0
    for_the_fpr = fewest_rows(rule.max_fpr) if rule.max_fpr else 0
    needed = max(for_the_precision, for_the_fpr)
    if rows < needed:
        return f"The rule cannot be promised: that takes at least {needed:,} held-out rows, and the data has {rows:,}."
    return None


def fit_cutoffs(rule: Rule, decider: Decider, scenarios: Sequence[Scored]) -> FittedRule:
    """The cutoff is for the positive label, or for all labels of a multi-label model.

    The first of the `scenarios` has the held-out rows. The promise must hold in the others too.
    """
    labels = decider.labels if rule.positive is None else [rule.positive]
    columns = [decider.labels.index(label) for label in labels]
    answers = [
        Answers(
            rows.probabilities[:, columns].ravel(), rows.truth[:, columns].ravel(), rows.clusters.repeat(len(columns))
        )
        for rows in scenarios
    ]
    cutoffs = []
    if rule.max_fpr:
        cutoffs.append(_for_the_refitted_model(for_fpr(answers, rule.max_fpr), answers[0]))
    if rule.min_precision:
        at_least = cutoffs[0].value if cutoffs else 0
        cutoffs.append(for_precision(answers, rule.min_precision, len(scenarios[0].truth), at_least))
    # Below the last row that has the label, a lower cutoff would add nothing but errors.
    held_out = answers[0]
    value = max(cutoffs[-1].value, float(held_out.scores[held_out.is_right].min(initial=0.5)))
    shortfalls = [cutoff.shortfall for cutoff in cutoffs if cutoff.shortfall]
    return FittedRule(DecisionRule(cutoffs=dict.fromkeys(labels, value)), " ".join(shortfalls) or None)


def _for_the_refitted_model(cutoff: Cutoff, held_out: Answers) -> Cutoff:
    """More rows spread a model's scores. As far as it tells the rows apart, the negatives then leave the cutoff.

    As far as it cannot, some of them cross it, so the cutoff moves out with them.
    """
    if held_out.is_right.all() or not held_out.is_right.any():
        return cutoff
    separation = max(2 * roc_auc_score(held_out.is_right, held_out.scores) - 1, 0)
    usual, at_the_cutoff = logit(
        np.clip([np.median(held_out.scores[~held_out.is_right]), cutoff.value], FLOOR, 1 - FLOOR)
    )
    moved = expit(at_the_cutoff + WIDER_ONCE_REFITTED * (1 - separation) * (at_the_cutoff - usual))
    return replace(cutoff, value=max(cutoff.value, float(moved)))


def fit_abstention(rule: Rule, decider: Decider, scenarios: Sequence[Scored], abstention: Abstention) -> FittedRule:
    """Takes `scenarios` as `fit_cutoffs` does.

    `max_abstain` is a plain quantile with no bound, so new texts meet it only roughly. A precision assumes that texts
    of no class will be as common as they are among the held-out rows.
    """
    answers = [
        Answers(
            sureness(abstention, decider.confidence(rows.probabilities), rows.similarity),
            rows.right(decider),
            rows.clusters,
        )
        for rows in scenarios
    ]
    of_the_known = answers[0].scores[~scenarios[0].unknown]
    highest_allowed = float(np.quantile(of_the_known, rule.max_abstain or 0, method="lower"))
    cutoff = Cutoff(highest_allowed)
    if rule.min_precision:
        cutoff = for_precision(answers, rule.min_precision, len(scenarios[0].truth))
        if rule.max_abstain is not None and cutoff.value > highest_allowed:
            needed = percent((of_the_known < cutoff.value).mean())
            conflict = f"it would abstain on {needed} of texts, and max_abstain is {percent(rule.max_abstain)}"
            cutoff = Cutoff(highest_allowed, cutoff.shortfall or f"That precision cannot be promised: {conflict}.")
    return FittedRule(DecisionRule(abstention=replace(abstention, least=cutoff.value)), cutoff.shortfall)


def weighing(decider: Decider, rows: Scored, part: str, by_terms: bool) -> Abstention:
    """Sets how much the distance counts. With enough unknown rows, it takes the setting that turns most away."""
    is_known = ~rows.unknown
    confidence = decider.confidence(rows.probabilities)

    def abstention_at(far_share: float, power: float) -> Abstention:
        near = float(np.quantile(rows.similarity[is_known], far_share))
        return Abstention(part, max(near, 1e-6), power)

    def share_turned_away(abstention: Abstention) -> float:
        how_sure = sureness(abstention, confidence, rows.similarity)
        cutoffs = np.quantile(how_sure[is_known], np.linspace(0.005, 0.05, 10))
        return float((how_sure[rows.unknown, None] < cutoffs).mean())

    if rows.unknown.sum() < ENOUGH_UNKNOWN:
        return abstention_at(FAR_SHARE, POWER_BY_TERMS if by_terms else POWER)
    return max((abstention_at(share, power) for share in FAR_SHARES for power in POWERS), key=share_turned_away)


def _is_about_labels(rule: Rule, task: Task) -> bool:
    """A rule about labels sets cutoffs. Any other rule is about whole answers, and abstains."""
    return rule.positive is not None or not task.labels_compete
