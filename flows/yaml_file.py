"""Reads a configuration file, leaving every value as the text that was typed."""

from pathlib import Path
from typing import Any

import yaml

from intake.decoding import read_text
from intake.errors import DataError
from tasks.errors import ConfigError

KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class TextLoader(yaml.SafeLoader):
    """YAML's own guesses turn a column called `no` into False and the seed 010 into 8. Pydantic converts instead."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:  # the second would silently win, and the first may be the cap
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag in KEPT_TAGS]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path, str(path)).text, TextLoader)
    except DataError as error:
        raise ConfigError(str(error)) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid YAML: {str(error).splitlines()[0]}.") from None
    if content is not None and not isinstance(content, dict):
        raise ConfigError(f"{path}: expected settings such as `model: NAME`, one on each line.")
    return content or {}
