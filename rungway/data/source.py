"""What a data address holds: one table, or the splits that its owner made."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from rungway.data.errors import DataError, some
from rungway.data.table import Stream

SIDE_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev", "devel", "development"},
    "test": {"test", "testing", "eval", "evaluation", "holdout"},
}
PLAIN_TEST = {"test", "testing"}
WHOLE = "whole"

Tables = Callable[[], list[Stream]]
"""This opens the tables of one split, so that nothing is read or downloaded before it is needed."""


def side_of(name: str, among: Iterable[str] = ()) -> str | None:
    """Gives the one side that a name such as `dev` or `oos_train` speaks of. Among a `test`, `eval` is validation."""
    words = _words(name)
    sides = [side for side, side_words in SIDE_WORDS.items() if words & side_words]
    if len(sides) != 1:
        return None
    if sides == ["test"] and not words & PLAIN_TEST and any(_words(other) & PLAIN_TEST for other in among):
        return "validation"
    return sides[0]


def _subject(name: str) -> frozenset[str]:
    """Gives the words of a name besides its side and its file's ending."""
    return frozenset(_words(name.partition(".")[0]).difference({""}, *SIDE_WORDS.values()))


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z]+", name.lower()))


@dataclass(frozen=True)
class Source:
    name: str
    sides: dict[str, Tables]
    """The keys are any of train, validation and test; or only WHOLE, which is taken for whichever side is asked for."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def whole(cls, name: str, *streams: Stream) -> Self:
        return cls(name, {WHOLE: lambda: list(streams)})

    @classmethod
    def of_parts(cls, name: str, parts: Mapping[str, Tables], chosen: str | None) -> Self:
        """Sorts parts into sides by their names. `chosen` is what follows a # in the address."""
        if chosen is not None:
            named = [part for part in parts if chosen in (part, part.partition(".")[0])]
            if not named:
                raise DataError(f"{name}: it has no part {chosen!r}. It has {some(parts)}.")
            return cls(name, {WHOLE: partial(_joined, [parts[part] for part in named])})
        parts_of = _parts_by_side(parts)
        notes = []
        sides: dict[str, Tables] = {}
        for side, names in parts_of.items():
            sides[side] = partial(_joined, [parts[part] for part in names])
            if len(names) > 1:
                notes.append(f"{name}: {some(names)} together make the {side} split.")
        unread = [part for part in parts if not any(part in names for names in parts_of.values())]
        if unread:
            notes.append(f"{name}: {some(unread)} went unread, being no part of a split. Name one after a # sign.")
        return cls(name, sides, notes)

    def tables(self, side: str) -> list[Stream]:
        if WHOLE in self.sides:
            return self.sides[WHOLE]()
        if side in self.sides:
            return self.sides[side]()
        raise DataError(
            f"{self.name}: there is no {side} split, only {' and '.join(self.sides)}. Name one after a # sign."
        )


def _parts_by_side(parts: Collection[str]) -> dict[str, list[str]]:
    candidates = {side: [part for part in parts if side_of(part, parts) == side] for side in SIDE_WORDS}
    chosen = {}
    for side, names in candidates.items():
        # `oos_test` has its `oos_train`, while `test_predictions` is something else than a part of the test set.
        other_subjects = {_subject(part) for other in candidates if other != side for part in candidates[other]}
        with_counterpart = [part for part in names if _subject(part) in other_subjects]
        if names:
            chosen[side] = sorted(with_counterpart or names, key=len)
    return chosen


def _joined(openers: list[Tables]) -> list[Stream]:
    return [stream for opener in openers for stream in opener()]
