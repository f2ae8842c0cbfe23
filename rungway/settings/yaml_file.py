"""Reads a configuration file, leaving every value as the text that was typed."""

import re
from pathlib import Path
from typing import Any

import yaml

from rungway.data.decoding import read_text
from rungway.data.errors import DataError
from rungway.data.limits import MAX_CONFIG_BYTES, MAX_CONFIG_VALUES, MAX_NESTING
from rungway.errors import ConfigError

KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
# Text pasted from a web page or a word processor has these where YAML needs a plain space.
ODD_SPACES = "\u00a0\u2002-\u200a\u202f\u3000"
GAP = re.compile(f"[ \t{ODD_SPACES}]+")
BACKSLASH_ADVICE = "In double quotes a backslash starts an escape; write a path with /."


class Mistake(yaml.MarkedYAMLError):
    """Valid YAML that cannot be taken as it stands."""

    def __init__(self, problem: str, node: yaml.Node | yaml.Event) -> None:
        super().__init__(problem=problem, problem_mark=node.start_mark)  # type: ignore[arg-type]


class TextLoader(yaml.SafeLoader):
    """YAML's own guesses turn a column called `no` into False and the seed 010 into 8. Pydantic converts instead."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        """How many values each node stands for and how deep they lie, with every alias written out."""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._depth += 1
        node = super().compose_node(parent, index) if self._depth <= MAX_NESTING else None
        self._depth -= 1
        if node is not None and node not in self._extents:
            if isinstance(event, yaml.AliasEvent):
                raise Mistake(f"*{event.anchor} is used inside its own definition", event)
            inner = [self._extents[child] for child in _children(node)]
            self._extents[node] = 1 + sum(size for size, _ in inner), 1 + max((deep for _, deep in inner), default=0)
            _mend(node)
        if node is None or self._extents[node][1] > MAX_NESTING:
            raise Mistake(f"the settings are nested more than {MAX_NESTING} levels deep, the limit", event)
        if self._extents[node][0] > MAX_CONFIG_VALUES:
            raise Mistake(f"with its aliases written out it has over {MAX_CONFIG_VALUES:,} values, the limit", event)
        return node


TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag in KEPT_TAGS]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path, MAX_CONFIG_BYTES)
        content = yaml.load("".join(map(_plain_spaces, text.splitlines(keepends=True))), TextLoader)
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
    return " Indent with spaces, not tabs." if "character '\\t'" in str(error.problem) else ""


def _plain_spaces(line: str) -> str:
    """Gaps at the ends of the line or next to YAML's punctuation become spaces. One inside a name is left alone."""

    def replace(gap: re.Match[str]) -> str:
        before, after = line[gap.start() - 1 : gap.start()], line[gap.end() : gap.end() + 1]
        if after in ("", "\r", "\n", "#"):
            return " " * len(gap[0])
        if not before:  # how far a tab indents is anyone's guess, so that stays an error
            return gap[0] if "\t" in gap[0] else " " * len(gap[0])
        return " " * len(gap[0]) if before in ":,-[{" or after in ":,]}" else gap[0]

    return GAP.sub(replace, line)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _mend(node: yaml.Node) -> None:
    """Takes what people type for what they mean, where only one meaning is possible."""
    if isinstance(node, yaml.ScalarNode) and node.style is None and node.value[:1] in tuple(CURLY_QUOTES):
        if len(node.value) < 2 or node.value[-1] not in CURLY_QUOTES:
            raise Mistake(f'{node.value} begins with a curly quote; use a straight one (")', node)
        node.value = node.value[1:-1]
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in seen:  # the second would silently win, and the first may be the cap
            raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
        seen.add(key.value)
