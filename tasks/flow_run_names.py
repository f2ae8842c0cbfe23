"""Tells a name that someone typed for a flow run from one that Prefect made up."""

import re

# The form offers one of these adjectives and an animal, and sends that as if it had been typed.
OFFERED = re.compile(
    "(Awesome|Rustic|Small|Gorgeous|Fantastic|Sleek|Intelligent|Unbranded|Refined|Licensed|Generic|Practical"
    "|Ergonomic|Handcrafted|Tasty|Handmade|Incredible)-[A-Z][a-zA-Z -]*"
)


def is_made_up(name: str) -> bool:
    """Prefect's server joins two of coolname's words, as in amber-fox. In doubt, a name counts as typed."""
    first, _, second = name.partition("-")
    return bool(OFFERED.fullmatch(name)) or (first in _words("adj_any") and second in _words("subj"))


def _words(name: str) -> set[str]:
    from coolname.data import config

    entry: dict[str, list[str]] = config[name]  # type: ignore[assignment]
    return set(entry.get("words", [])).union(*map(_words, entry.get("lists", [])))
