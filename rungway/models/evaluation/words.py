"""An evaluation's verdict, and the error with which it fails a build."""

from enum import Enum
from typing import Any

from rungway.models.outcomes import bounds_in_words, intervals_in_words
from rungway.models.predictions import FEW_ROWS, RANKING_METRICS
from rungway.wording import METRIC_NAMES, RATE_NAMES, counted, percent, span

Document = dict[str, Any]
"""The document of `rungway evaluate --json`, or a part of it that has figures."""


class Obstacle(Enum):
    """Why a better score is not enough to replace the old model."""

    OTHER_KIND_OF_RULE = "the two differ in their kind of rule. Give them the same with `rungway threshold`"
    BROKEN_PROMISE = "the rows contradict this one's promise"
    NO_PROMISE = "it makes a promise, and this one makes none"


def verdict(document: Document, obstacle: Obstacle | None) -> str:
    """Each line is a paragraph, and the first is the answer to what was asked."""
    paragraphs = []
    old = document["against"]
    if old:
        paragraphs += [_advice(document, obstacle), _on_the_gain(document)]
    paragraphs += _on_the_scores(document)
    if outcome := document["score_intervals"]:
        paragraphs.append(intervals_in_words(outcome, "unseen rows" if leaves_rows_out(document) else "rows"))
    if document["rule"]:
        paragraphs.append(_on_the_rule(document))
    elif unknown_rows := document["all_rows"]["unknown_rows"]:
        paragraphs.append(f"It never abstains, so it answers the {counted(unknown_rows, 'text')} without a class too.")
    if old and old["rule"]:
        on_which_rows = ", on the unseen rows," if leaves_rows_out(document) else ""
        paragraphs.append(f"By its own rule{on_which_rows} the old model {old['rule']['text']}.")
    if old and old["promise_contradicted"]:
        paragraphs.append("The rows contradict the old model's promise.")

    if document["model_labelled_rows"]:
        rows = counted(document["model_labelled_rows"], "row")
        paragraphs.append(f"The data has {rows} that a model labelled, so these scores are agreement with that model.")

    families = document["families"]
    if families < document["rows"]:
        texts = counted(families, "unrelated text")
        paragraphs.append(f"The score rests on {texts}. Copies and near copies count in it, but not in its interval.")
    if 0 < families < FEW_ROWS:
        paragraphs.append(f"The evidence is thin, with only {counted(families, 'text')}.")
    return "\n".join(paragraphs)


def failure(document: Document, min_score: float | None) -> str | None:
    reasons = []
    if min_score is not None:
        metric = document["metric"]
        score = document["metrics"][metric]
        # The comparison is written this way round so that a score of NaN fails too.
        if not score >= min_score:
            reasons.append(f"The {METRIC_NAMES[metric]} is {score:.4f}, and --min-score asks for {min_score:g}.")
    if document["promise_contradicted"]:
        reasons.append(_on_the_broken_promise(document))
    return " ".join(reasons) or None


def leaves_rows_out(figures: Document) -> bool:
    of_all = figures["all_rows"]
    return (figures["rows"], figures["unknown_rows"]) != (of_all["rows"], of_all["unknown_rows"])


def _on_the_scores(document: Document) -> list[str]:
    of_all = document["all_rows"]
    if not document["rows"]:
        return [
            f"The model scores {_score(document, of_all)} on {counted(of_all['rows'], 'row')}, which is optimistic.",
            f"No row with a class is unseen: there are {_left_out(document)}.",
        ]
    noun = "row" if document["seen_in_training"] is None else "unseen row"
    paragraphs = [f"The model scores {_score(document, document)} on {counted(document['rows'], noun)}."]
    if leaves_rows_out(document):
        paragraphs.append(
            f"That leaves out {_left_out(document)}. With those, it scores {_score(document, of_all)} on "
            f"{counted(of_all['rows'], 'row')}."
        )
    metric = document["metric"]
    if metric not in document["metrics"]:
        needs = "whose scores differ" if "mae" in document["metrics"] else "that have a label and rows that lack it"
        paragraphs.append(f"There is no {METRIC_NAMES[metric]}, which needs rows {needs}.")
    return paragraphs


def _score(document: Document, figures: Document) -> str:
    """Any rows define an accuracy, or a mean error."""
    metric = next(metric for metric in (document["metric"], "accuracy", "mae") if metric in figures["metrics"])
    score = f"{figures['metrics'][metric]:.3f} {METRIC_NAMES[metric]} ({span(figures['intervals'][metric], ' to ')})"
    if metric in RANKING_METRICS and document["positive_label"] is not None:
        score += f" for {document['positive_label']!r}"
    return score


def _left_out(document: Document) -> str:
    kinds = []
    if document["seen_in_training"]:
        kinds.append(f"{counted(document['seen_in_training'], 'row')} that training used")
    if document["near_copies"]:
        kinds.append(counted(document["near_copies"], "near copy of a training row", "near copies of training rows"))
    return " and ".join(kinds)


def _on_the_rule(document: Document) -> str:
    rule, on_all_rows = document["rule"], document["all_rows"]["rule"]
    if document["rows"] and leaves_rows_out(document):
        paragraph = f"By its decision rule, on the unseen rows it {rule['text']}. On all rows it {on_all_rows['text']}."
    else:
        paragraph = f"By its decision rule it {on_all_rows['text']}."
    bounds = bounds_in_words(rule)
    if bounds and rule["shortfall"]:
        paragraph += f" It was asked for {bounds}, but that was never promised."
    elif document["promise_contradicted"]:
        paragraph += f" It was set for {bounds}, and these rows contradict that."
    return paragraph


def _on_the_broken_promise(document: Document) -> str:
    if document["rule"]["contradicted"]:
        figures, which = document, "the unseen rows" if leaves_rows_out(document) else "these rows"
    else:
        figures, which = document["all_rows"], "all rows, including those that training has seen"
    rule = figures["rule"]
    if "on_covered_lengths" in rule:
        rule, which = rule | rule["on_covered_lengths"], f"{which}, but for the texts that are too long for it"
    rates = []
    for bound, rate in (("min_precision", "precision"), ("max_fpr", "fpr")):
        if rule.get(bound) and rate in rule["metrics"]:
            low, high = map(percent, rule["intervals"][rate])
            rates.append(f"{RATE_NAMES[rate].lower()} is {percent(rule['metrics'][rate])} ({low} to {high})")
    return f"The rows contradict the promise of {bounds_in_words(rule)}. On {which}, the {' and the '.join(rates)}."


def _advice(document: Document, obstacle: Obstacle | None) -> str:
    low, high = document["gain"]["interval"]
    if obstacle is Obstacle.OTHER_KIND_OF_RULE:
        return f"Cannot tell which model is better: {obstacle.value}."
    if high < 0:
        return "Keep the old model: this one is worse."
    if low <= 0:
        return "Cannot tell which model is better: the difference is within the margin of error."
    if obstacle:
        return f"Do not replace the old model yet: {obstacle.value}."
    return "Replace the old model: this one is better."


def _on_the_gain(document: Document) -> str:
    gain = document["gain"]["value"]
    low, high = document["gain"]["interval"]
    side = "above" if gain > 0 else "below"
    compared = f"{abs(gain):.3f} {side}" if round(gain, 3) else "the same as"
    return (
        f"On the same rows, this model's {METRIC_NAMES[document['metric']]} is {compared} the old one's. "
        f"The 95% interval of the difference is {low:+.3f} to {high:+.3f}."
    )
