"""From the config, folder or file that an address names to the tables of each side."""

import re
from collections import Counter
from functools import partial
from itertools import chain
from os.path import commonpath
from pathlib import Path

from rungway.data.errors import DataError, some
from rungway.data.files import open_table
from rungway.data.hub.class_names import with_class_names
from rungway.data.hub.layout import Card, Splits, splits_by_name
from rungway.data.hub.repository import PREFIX, Repository, ending
from rungway.data.source import SIDE_WORDS, WHOLE, Source, side_of
from rungway.data.table import ReadOptions, Stream
from rungway.spelling import option

SHARD = re.compile(r"(\d+)(-of-\d+)?(-[0-9a-f]{16})?(\.[A-Za-z]\w*)+$")
PARTIAL_CONVERSION = re.compile(r".*/partial[-/]\w+(?=/)")


class Selection:
    def __init__(self, repository: Repository, path: str, options: ReadOptions) -> None:
        """`path` is the config, folder or file that the address names, and may be empty."""
        self.repository = repository
        self.path = path
        self.options = options
        self.card = Card(repository)
        self.notes = list(self.card.faults)
        self.configs = {name: sorted(set(chain(*splits.values()))) for name, splits in self.card.configs.items()}
        """The files of each config that the README declares."""
        self.config = path or self.card.default
        self.is_declared = self.config in self.configs
        self.in_folder = [file for file in repository.tables if not path or f"{file}/".startswith(f"{path}/")]
        self.files = self.configs.get(self.config, self.in_folder)

    def source(self, split: str) -> Source:
        address = self.repository.address
        if not self.files:
            message = f"{address}: no CSV, TSV, JSON or Parquet file is there."
            if self.repository.tables:
                message += f" It has {some(self.configs or self.repository.tables, 10)}."
            raise DataError(message)
        if not self.path:
            self._check_default_config()
        chosen = {WHOLE: self.files} if self.files == [self.path] else self._choose(split)
        for files in chosen.values():
            self._note_what_makes_a_split(files)
        notes = [f"{address}: {note}" for note in self.notes]
        return Source(address, {side: partial(self._open, files) for side, files in chosen.items()}, notes)

    def _check_default_config(self) -> None:
        others = [name for name in self.configs if name != self.config]
        if others and not self.is_declared:
            raise self._refusal(f"it has several configs ({some(others, 10)}). Name one", others[0])
        if others:
            self.notes.append(f"these configs were not read: {some(others)}. Name one after a / sign to read it.")

    def _note_what_makes_a_split(self, files: list[str]) -> None:
        if len(files) > 1:
            # The Hub's own shards, such as train-00000-of-00002, surprise nobody. `_open` refuses undeclared others.
            is_worth_a_note = "0000" not in files[0] if _are_shards(files) else self.is_declared
            if is_worth_a_note:
                self.notes.append(f"{some(files)} are read together, as one split.")
        folder = PARTIAL_CONVERSION.match(files[0])
        if folder:
            self.notes.append(f"{folder[0]} holds only the first part of its split. Get the rest from its source.")

    def _choose(self, asked: str) -> Splits:
        """Gives the files of each side, or under WHOLE those of the split that was `asked` for after a # sign."""
        splits = self._splits()
        split_of_side = _split_of_each_side(splits)
        if asked and (files := self._files_of_asked_split(asked, splits, split_of_side)):
            return {WHOLE: _one_format(files)}

        training_files = [file for file in self.files if "train" in map(side_of, file.split("/"))]
        if asked or not split_of_side or (training_files and "train" not in split_of_side):
            cause = f"there is no {asked or 'single train'} split among {some(splits or self.files, 10)}"
            raise self._refusal(f"{cause}. Name a split after a # sign, or a file", (training_files or self.files)[0])

        chosen = {side: _one_format(splits[name]) for side, name in split_of_side.items()}
        unread = {name: files for name, files in splits.items() if name not in split_of_side.values()}
        if unread:
            self.notes.append(f"these splits were not read: {some(unread)}. Name one after a # sign to read it.")
        of_other_configs = [files for name, files in self.configs.items() if name != self.config]
        stray = {*self.files, *self.in_folder}.difference(*chosen.values(), *unread.values(), *of_other_configs)
        if stray:
            self.notes.append(f"these files were not read: {some(sorted(stray))}.")
        return chosen

    def _splits(self) -> Splits:
        declared = self.card.configs.get(self.config, {})
        if len(declared) > 1:
            return declared
        # A config of one split often only says where the files are, and its test.csv must not be trained on.
        by_name = splits_by_name(self.files, self.path)
        if not declared or ("train" in by_name and len(by_name) > 1):
            return by_name
        return declared

    def _files_of_asked_split(self, asked: str, splits: Splits, split_of_side: dict[str, str]) -> list[str]:
        if asked in splits:
            return splits[asked]
        for side, words in SIDE_WORDS.items():
            if asked.lower() in words and side in split_of_side:
                return splits[split_of_side[side]]
        if self.is_declared:
            return []
        word = re.compile(rf"(?<![a-z]){re.escape(asked)}(?![a-z0-9])", re.IGNORECASE)
        return [file for file in self.files if word.search(file)]

    def _open(self, files: list[str]) -> list[Stream]:
        """The rows go through our own readers, because `datasets` would turn a label "NA" into a missing value."""
        # The library would merge languages, or train_8 with train_16. Only the README may ask for that.
        if not self.is_declared and not _are_shards(files):
            example = _first_that_differs(files)
            advice = "Name a folder"
            if example == files[0]:
                advice = f"Name one file, and any test set with {option('--test')}"
            raise self._refusal(f"several sets could make one split ({some(files, 10)}). {advice}", example)
        repository = self.repository
        root = f"{PREFIX}{repository.name}@{repository.commit[:12]}"
        class_names = self._class_names_for(files[0])
        streams = (open_table(repository.download(file), self.options, f"{root}/{file}") for file in files)
        return [with_class_names(stream, class_names) for stream in streams]

    def _class_names_for(self, file: str) -> dict[str, list[str]]:
        """The README gives them by config, even if it does not say which files a config has."""
        by_config = self.card.class_names
        configs = [self.config, *(name for name, files in self.configs.items() if file in files)]
        if not self.configs:
            configs += [name for name in by_config if len(by_config) == 1 or name in file.split("/")]
        return next((by_config[name] for name in configs if name in by_config), {})

    def _refusal(self, message: str, example: str) -> DataError:
        return DataError(f"{self.repository.address}: {message}, as in {self.repository.root}/{example}.")


def _split_of_each_side(splits: Splits) -> dict[str, str]:
    """A side that several splits could fill is left out, unless one of them has its very name."""
    candidates = {side: [name for name in splits if side_of(name) == side] for side in SIDE_WORDS}
    if "test" in splits and not candidates["validation"]:
        candidates["validation"] = [name for name in splits if name.startswith("eval")]
    if not any(candidates.values()):
        candidates["train"] = list(splits)
    chosen = {}
    for side, names in candidates.items():
        if side in names:
            chosen[side] = side
        elif len(names) == 1:
            chosen[side] = names[0]
    return chosen


def _first_that_differs(files: list[str]) -> str:
    """Gives the first file's path, down to the folder or name in which it differs from the others."""
    depth = len(Path(commonpath(files)).parts)
    return "/".join(files[0].split("/")[: depth + 1])


def _one_format(files: list[str]) -> list[str]:
    """The same rows may be there in several formats. In a draw the longer ending wins, as .jsonl.gz over .json."""
    counts = Counter(map(ending, files))
    best = max(counts, key=lambda suffix: (suffix != ".zip", suffix == ".parquet", counts[suffix], len(suffix)))
    return [file for file in files if ending(file) == best]


def _are_shards(files: list[str]) -> bool:
    """Shards differ only in their numbers, which have no gaps."""
    if len(files) == 1:
        return True
    numbers = {int(shard[1]) for shard in map(SHARD.search, files) if shard}
    stems = {SHARD.sub("", file) for file in files}
    return len(stems) == 1 and len(numbers) == len(files) and max(numbers) - min(numbers) < len(files)
