"""Reads a configuration file, leaving every value as the text that was typed."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rungway.data.decoding import read_text
from rungway.data.errors import DataError
from rungway.data.limits import MAX_CONFIG_BYTES, MAX_CONFIG_VALUES, MAX_NESTING
from rungway.errors import ConfigError

KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
# Text from a web page or a word processor has these in place of YAML's quotes and spaces.
CURLY_QUOTE = re.compile("[\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb]")
ODD_SPACE = re.compile("[\u00a0\u2002-\u200a\u202f\u3000]")
# YAML allows a tab after a colon, before a comment and at the end of a line, but PyYAML's scanner does not.
TAB_AS_A_GAP = re.compile(r"(?<=[:,-]) *\t[ \t]*|\t[ \t]*(?=#|\r?$)", re.MULTILINE)
BACKSLASH_ADVICE = "In double quotes a backslash starts an escape; write a path with /."
TOO_DEEP = f"the settings are nested more than {MAX_NESTING} levels deep, the limit"


class Mistake(yaml.MarkedYAMLError):
    """Valid YAML that cannot be taken as it stands."""

    def __init__(self, problem: str, place: yaml.Event | yaml.ScalarToken) -> None:
        super().__init__(problem=problem, problem_mark=place.start_mark)  # type: ignore[arg-type]


class Extent(NamedTuple):
    """How large a node is, with every alias in it written out."""

    values: int
    depth: int


class TextLoader(yaml.SafeLoader):
    """YAML's own guesses turn a column called `no` into False and the seed 010 into 8. Pydantic converts instead."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._extents: dict[yaml.Node, Extent] = {}

    def scan_plain(self) -> yaml.ScalarToken:
        """YAML would take a curly quote or an odd space for a part of the path or the label."""
        token: yaml.ScalarToken = super().scan_plain()
        if CURLY_QUOTE.match(token.value):
            raise Mistake(f'{token.value} begins with a curly quote; use a straight one (")', token)
        if ODD_SPACE.search(token.value):
            advice = "type a plain one, or put the value in straight quotes if it belongs there"
            raise Mistake(f"{token.value!r} has a no-break or other odd space; {advice}", token)
        return token

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if self._depth >= MAX_NESTING:
            raise Mistake(TOO_DEEP, event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None

        if node not in self._extents:
            if isinstance(event, yaml.AliasEvent):
                raise Mistake(f"*{event.anchor} is used inside its own definition", event)
            self._extents[node] = self._measure(node)
            _refuse_repeated_keys(node)
        if self._extents[node].depth > MAX_NESTING:
            raise Mistake(TOO_DEEP, event)
        if self._extents[node].values > MAX_CONFIG_VALUES:
            raise Mistake(f"with its aliases written out it has over {MAX_CONFIG_VALUES:,} values, the limit", event)
        return node

    def _measure(self, node: yaml.Node) -> Extent:
        children = [self._extents[child] for child in _children(node)]
        return Extent(
            values=1 + sum(child.values for child in children),
            depth=1 + max((child.depth for child in children), default=0),
        )


TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag in KEPT_TAGS]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path, MAX_CONFIG_BYTES)
        content = yaml.load(TAB_AS_A_GAP.sub(" ", text), TextLoader)
    except DataError as error:
        raise ConfigError(str(error)) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        kind = "" if isinstance(error, Mistake) else "not valid YAML: "
        raise ConfigError(f"{path}{line}: {kind}{str(error.problem).rstrip('.')}.{_advice(error)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path}: not valid YAML: {str(error).splitlines()[0]}.") from None
    if content is not None and not isinstance(content, dict):
        raise ConfigError(f"{path}: expected settings such as `model: NAME`, one on each line.")
    return content or {}


def _advice(error: yaml.MarkedYAMLError) -> str:
    if "double-quoted" in str(error.context) and "escape" in str(error.problem):
        return f" {BACKSLASH_ADVICE}"
    if "character '\\t'" in str(error.problem):
        return " Use spaces, not tabs."
    return ""


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _refuse_repeated_keys(node: yaml.Node) -> None:
    """The second would silently win, and the first may be the cap."""
    if not isinstance(node, yaml.MappingNode):
        return
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
        seen.add(key.value)
