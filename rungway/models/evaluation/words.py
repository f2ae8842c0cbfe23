"""An evaluation's verdict."""

from typing import Any

from rungway.models.outcomes import bounds_in_words, is_contradicted
from rungway.models.predictions import FEW_ROWS, RANKING_METRICS
from rungway.wording import METRIC_NAMES, counted, span


def verdict(document: dict[str, Any], are_comparable: bool) -> str:
    """Each line is a paragraph. Two models are comparable if they have the same kind of rule."""
    paragraphs = [_on_the_score(document)]
    if document["rule"]:
        paragraphs.append(_on_the_rule(document["rule"]))
    elif document["unknown_rows"]:
        unknown = counted(document["unknown_rows"], "text")
        paragraphs.append(f"It never abstains, so it answers the {unknown} without a class too.")

    old = document["against"]
    if old:
        if old["rule"]:
            paragraphs.append(f"By its own rule the old model {old['rule']['text']}.")
        paragraphs.append(_on_replacing(document, are_comparable))

    distinct = document["distinct_rows"]
    if distinct < document["rows"]:
        texts = counted(distinct, "distinct text")
        paragraphs.append(f"The rows hold {texts}. A copy counts in a score, but not in its interval.")
    if distinct < FEW_ROWS:
        paragraphs.append(f"The evidence is thin, with only {counted(distinct, 'text')}.")
    return "\n".join(paragraphs)


def _on_the_score(document: dict[str, Any]) -> str:
    metric = document["metric"]
    score = f"{document['metrics'][metric]:.3f} {METRIC_NAMES[metric]} ({span(document['intervals'][metric], ' to ')})"
    if metric in RANKING_METRICS and document["positive_label"] is not None:
        score += f" for {document['positive_label']!r}"
    paragraph = f"The model scores {score} on {counted(document['rows'], 'row')}."
    if document["seen_in_training"]:
        paragraph += f" That leaves out {counted(document['seen_in_training'], 'row')} that training used."
    return paragraph


def _on_the_rule(rule: dict[str, Any]) -> str:
    paragraph = f"By its decision rule it {rule['text']}."
    if is_contradicted(rule):
        paragraph += f" It was set for {bounds_in_words(rule)}, and these rows contradict that."
    return paragraph


def _on_replacing(document: dict[str, Any], are_comparable: bool) -> str:
    gain = document["gain"]
    low, high = gain["interval"]
    if not are_comparable:
        advice = "The two differ in their kind of rule, so give them the same with `rungway threshold` first"
    elif document["replace"]:
        advice = "Replace the old model: this one is better"
    elif high < 0:
        advice = "Keep the old model: this one is worse"
    else:
        advice = "Keep the old model: this one is not reliably better"
    lead = f"{gain['value']:+.3f} {METRIC_NAMES[document['metric']]} (95% interval {low:+.3f} to {high:+.3f})"
    return f"{advice}. On the same rows it gains {lead}."
