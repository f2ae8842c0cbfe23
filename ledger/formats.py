"""The version of a stored JSON format, and the upgrade that brings an older file up to it on opening."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

VERSION_KEY = "format_version"

Step = Callable[[dict[str, Any]], dict[str, Any]]


class NewerFormatError(Exception):
    """This is not a ValueError, because a file from a newer release must never be taken for a damaged one."""


@dataclass(frozen=True)
class Format:
    """A format gains a step, and so a version, whenever an older release would misread what it holds."""

    steps: Sequence[Step] = ()
    """The first step turns the content of version 1 into that of version 2, and so on."""

    @property
    def version(self) -> int:
        return len(self.steps) + 1

    def stamped(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {VERSION_KEY: self.version, **_without_version(content)}

    def upgrade(self, stored: object, where: object) -> dict[str, Any]:
        """Gives the content in today's form, without its version. Raises ValueError if the file is damaged."""
        if not isinstance(stored, dict):
            raise ValueError("it is not a JSON object")
        version = stored.get(VERSION_KEY)
        if type(version) is not int or version < 1:
            raise ValueError(f"its {VERSION_KEY} is {version!r}")
        if version > self.version:
            raise NewerFormatError(f"{where} was written by a newer Rungway. Upgrade to open it.")
        content = _without_version(stored)
        for step in self.steps[version - 1 :]:
            content = step(content)
        return content


def _without_version(content: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key != VERSION_KEY}
