"""An evaluation's verdict."""

from collections.abc import Iterator
from typing import Any

from rungway.ladder.summary import FEW_ROWS
from rungway.models.intervals import RANKING_METRICS
from rungway.models.outcomes import bounds_in_words, is_contradicted
from rungway.wording import METRIC_NAMES, counted, span


def verdict(document: dict[str, Any], comparable: bool) -> Iterator[str]:
    """Gives its paragraphs. Two models are `comparable` if they have the same kind of rule."""
    metric, rows, distinct = (document[key] for key in ("metric", "rows", "distinct_rows"))
    score = f"{document['metrics'][metric]:.3f} {METRIC_NAMES[metric]} ({span(document['intervals'][metric], ' to ')})"
    label, seen = document["positive_label"] if metric in RANKING_METRICS else None, document["seen_in_training"]
    left_out = f" That leaves out {counted(seen, 'row')} that training used." if seen else ""
    yield f"The model scores {score}{'' if label is None else f' for {label!r}'} on {counted(rows, 'row')}.{left_out}"
    if rule := document["rule"]:
        broken = f" It was set for {bounds_in_words(rule)}, and these rows contradict that."
        yield f"By its decision rule it {rule['text']}.{broken * is_contradicted(rule)}"
    elif document["unknown_rows"]:
        yield f"It never abstains, so it answers the {counted(document['unknown_rows'], 'text')} without a class too."
    if (old := document["against"]) and old["rule"]:
        yield f"By its own rule the old model {old['rule']['text']}."
    if gain := document["gain"]:
        low, high = gain["interval"]
        advice = "Keep the old model: this one is " + ("worse" if high < 0 else "not reliably better")
        if not comparable:
            advice = "The two differ in their kind of rule, so give them the same with `rungway threshold` first"
        elif document["replace"]:
            advice = "Replace the old model: this one is better"
        lead = f"{gain['value']:+.3f} {METRIC_NAMES[metric]} (95% interval {low:+.3f} to {high:+.3f})"
        yield f"{advice}. On the same rows it gains {lead}."
    if distinct < rows:
        yield f"The rows hold {counted(distinct, 'distinct text')}. A copy counts in a score, but not in its interval."
    if distinct < FEW_ROWS:
        yield f"The evidence is thin, with only {counted(distinct, 'text')}."
