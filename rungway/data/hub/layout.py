"""Which files make which config and split, according to `datasets`.

The library sees only the README's header and a folder of empty files, so it makes no request and runs no script.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os.path import relpath
from pathlib import Path
from tempfile import TemporaryDirectory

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
        readme = repository.download("README.md").read_bytes() if "README.md" in repository.files else b""
        try:
            if (text := readme.decode("utf-8-sig", "replace").lstrip()).startswith("---"):
                self._read(text, repository.tables)
        except Exception as error:  # the library reports a malformed README with errors of many types
            self.faults.append(f"the README's header is faulty, and was not read in full ({first_line(error)}).")

    def _read(self, text: str, tables: list[str]) -> None:
        from datasets import ClassLabel, data_files, info
        from datasets.utils.metadata import MetadataConfigs
        from huggingface_hub import DatasetCard

        configs = MetadataConfigs.from_dataset_card_data(data := DatasetCard(text).data)
        with _empty_copy(tables) as copy:
            for name, config in configs.items():
                for split, patterns in data_files.sanitize_patterns(config.get("data_files") or "**").items():
                    found = {each: _matching(str(Path(config.get("data_dir") or "", each)), copy) for each in patterns}
                    self.faults += [f"no table matches the README's {each!r}." for each in found if not found[each]]
                    if files := sorted(set().union(*found.values())):
                        self.configs.setdefault(str(name), {})[split] = files
        self.default = str(configs.get_default_config_name() or "")
        for name, about in info.DatasetInfosDict.from_dataset_card_data(data).items():
            kinds = {column: getattr(kind, "feature", kind) for column, kind in (about.features or {}).items()}
            classes = {column: kind.names for column, kind in kinds.items() if isinstance(kind, ClassLabel)}
            self.class_names[str(name)] = {column: list(map(str, names)) for column, names in classes.items()}


def splits_by_name(files: list[str], folder: str) -> Splits:
    from datasets.data_files import get_data_patterns

    # The library's patterns are in lower case, and would miss Train.csv.
    shown = {file: file.removeprefix(f"{folder}/").lower() for file in files}
    splits: Splits = {}
    with _empty_copy(shown.values()) as copy, suppress(FileNotFoundError, ValueError):
        for split, patterns in get_data_patterns(copy).items():
            matched = {path for pattern in patterns for path in _matching(pattern, copy)}
            name = (side_of(Path(folder).name) or "train") if patterns == ["**"] else str(split)
            # The library would put train_dev.csv in two splits, and merge eval.csv with test.csv.
            for file in [file for file, path in shown.items() if path in matched]:
                is_eval = "test" not in shown.pop(file) and split == "test"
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
