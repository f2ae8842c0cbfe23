"""Which files make which config and split, according to `datasets`.

The library sees only the README's header and a folder of empty files, so it makes no request and runs no script.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os.path import relpath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rungway.data.hub.repository import Repository, first_line, stays_inside
from rungway.data.source import side_of

Splits = dict[str, list[str]]


class Card:
    """The splits and class names that the README declares, by config."""

    def __init__(self, repository: Repository) -> None:
        self.configs: dict[str, Splits] = {}
        self.class_names: dict[str, dict[str, list[str]]] = {}
        self.faults: list[str] = []
        self.default = ""
        if "README.md" not in repository.files:
            return
        readme = repository.download("README.md").read_bytes().decode("utf-8-sig", "replace").lstrip()
        if not readme.startswith("---"):
            return
        try:
            from huggingface_hub import DatasetCard

            header = DatasetCard(readme).data
            self._read_configs(header, repository.tables)
            self._read_class_names(header)
        except Exception as error:  # The libraries report a malformed README with errors of many types.
            self.faults.append(f"the README's header is faulty, and was not read in full ({first_line(error)}).")

    def _read_configs(self, header: Any, tables: list[str]) -> None:
        from datasets.data_files import sanitize_patterns
        from datasets.utils.metadata import MetadataConfigs

        configs = MetadataConfigs.from_dataset_card_data(header)
        with _empty_copy(tables) as copy:
            for name, config in configs.items():
                for split, patterns in sanitize_patterns(config.get("data_files") or "**").items():
                    files = self._files_for(patterns, config.get("data_dir") or "", copy)
                    if files:
                        self.configs.setdefault(str(name), {})[split] = files
        self.default = str(configs.get_default_config_name() or "")

    def _files_for(self, patterns: Iterable[str], folder: str, copy: str) -> list[str]:
        files = set()
        for pattern in dict.fromkeys(patterns):
            matched = _matching(str(Path(folder, pattern)), copy)
            if not matched:
                self.faults.append(f"no table matches the README's {pattern!r}.")
            files.update(matched)
        return sorted(files)

    def _read_class_names(self, header: Any) -> None:
        from datasets import ClassLabel
        from datasets.info import DatasetInfosDict

        for name, info in DatasetInfosDict.from_dataset_card_data(header).items():
            names_by_column = {}
            for column, feature in (info.features or {}).items():
                item_feature = getattr(feature, "feature", feature)
                if isinstance(item_feature, ClassLabel):
                    names_by_column[column] = list(map(str, item_feature.names))
            self.class_names[str(name)] = names_by_column


def splits_by_name(files: list[str], folder: str) -> Splits:
    from datasets.data_files import get_data_patterns

    # The library's patterns are in lower case, and would miss Train.csv.
    unassigned = {file: file.removeprefix(f"{folder}/").lower() for file in files}
    splits: Splits = {}
    with _empty_copy(unassigned.values()) as copy, suppress(FileNotFoundError, ValueError):
        for split, patterns in get_data_patterns(copy).items():
            matched = {path for pattern in patterns for path in _matching(pattern, copy)}
            name = str(split)
            if patterns == ["**"]:  # No file's name tells its split.
                name = side_of(Path(folder).name) or "train"
            for file, path in list(unassigned.items()):
                if path in matched:
                    # The library would put train_dev.csv in two splits, and merge eval.csv with test.csv.
                    del unassigned[file]
                    is_eval = split == "test" and "test" not in path
                    splits.setdefault("eval" if is_eval else name, []).append(file)
    return splits


@contextmanager
def _empty_copy(files: Iterable[str]) -> Iterator[str]:
    with TemporaryDirectory(prefix="rungway-hub-") as copy:
        for path in map(Path(copy).joinpath, files):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        yield copy


def _matching(pattern: str, copy: str) -> list[str]:
    from datasets.data_files import resolve_pattern

    # The library would follow a URL to another host, and a path to the user's own files.
    if ":" not in pattern and stays_inside(pattern):
        with suppress(FileNotFoundError):
            return [relpath(path, copy) for path in resolve_pattern(pattern, copy)]
    return []
