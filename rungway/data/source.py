"""What a data address holds: one table, or the splits that its owner made."""

import re
from collections.abc import Callable, Iterable, Mapping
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
"""Opens the tables of one split, so that nothing is read or downloaded before it is needed."""


def side_of(name: str, among: Iterable[str] = ()) -> str | None:
    """The one side that a name such as `dev` or `oos_train` speaks of. Among a `test`, `eval` is for validation."""
    sides = [side for side, known in SIDE_WORDS.items() if _words(name) & known]
    if sides == ["test"] and not _words(name) & PLAIN_TEST and any(_words(other) & PLAIN_TEST for other in among):
        return "validation"
    return sides[0] if len(sides) == 1 else None


def _subject(name: str) -> frozenset[str]:
    """The words of a name besides its side and its file's ending."""
    return frozenset(_words(name.partition(".")[0]).difference({""}, *SIDE_WORDS.values()))


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z]+", name.lower()))


@dataclass(frozen=True)
class Source:
    name: str
    sides: dict[str, Tables]
    """Any of train, validation and test; or only WHOLE, which is taken for whichever side is asked for."""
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
        found = {side: [part for part in parts if side_of(part, parts) == side] for side in SIDE_WORDS}
        names = {}
        for side, own in found.items():
            # `oos_test` has its `oos_train`, while `test_predictions` is something else than a part of the test set.
            elsewhere = {_subject(part) for other in found if other != side for part in found[other]}
            names[side] = sorted([part for part in own if _subject(part) in elsewhere] or own, key=len)
        notes = [f"{name}: {some(own)} together make the {side} split." for side, own in names.items() if own[1:]]
        if others := [part for part in parts if not any(part in own for own in names.values())]:
            notes.append(f"{name}: {some(others)} went unread, being no part of a split. Name one after a # sign.")
        sides: dict[str, Tables] = {
            side: partial(_joined, [parts[part] for part in own]) for side, own in names.items() if own
        }
        return cls(name, sides, notes)

    def tables(self, side: str) -> list[Stream]:
        if opener := self.sides.get(WHOLE) or self.sides.get(side):
            return opener()
        raise DataError(
            f"{self.name}: there is no {side} split, only {' and '.join(self.sides)}. Name one after a # sign."
        )


def _joined(openers: list[Tables]) -> list[Stream]:
    return [stream for opener in openers for stream in opener()]
