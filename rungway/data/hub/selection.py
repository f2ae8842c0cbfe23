"""From the config, folder or file that an address names to the tables of each side."""

import re
from collections import Counter
from functools import partial
from itertools import chain
from os.path import commonpath

from rungway.data.errors import DataError, some
from rungway.data.files import open_table
from rungway.data.hub.class_names import with_class_names
from rungway.data.hub.layout import Card, Splits, splits_by_name
from rungway.data.hub.repository import PREFIX, Repository, ending
from rungway.data.source import SIDE_WORDS, WHOLE, Source, side_of
from rungway.data.table import ReadOptions, Stream

SHARD = re.compile(r"(\d+)(-of-\d+)?(-[0-9a-f]{16})?(\.[A-Za-z]\w*)+$")


class Selection:
    def __init__(self, repository: Repository, path: str, options: ReadOptions) -> None:
        self.repository, self.path, self.options, self.card = repository, path, options, Card(repository)
        self.configs = {name: sorted(set(chain(*splits.values()))) for name, splits in self.card.configs.items()}
        self.config, self.notes = path or self.card.default, list(self.card.faults)
        self.in_folder = [file for file in repository.tables if not path or f"{file}/".startswith(f"{path}/")]
        self.files = self.configs.get(self.config, self.in_folder)

    def source(self, split: str) -> Source:
        address = self.repository.address
        if not self.files:
            held = f" It has {some(self.configs or self.repository.tables, 10)}." * bool(self.repository.tables)
            raise DataError(f"{address}: no CSV, TSV, JSON or Parquet file is there.{held}")
        if not self.path and (others := [name for name in self.configs if name != self.config]):
            if self.config not in self.configs:
                raise self._refusal(f"it has several configs ({some(others, 10)}). Name one", others[0])
            self.notes.append(f"these configs were not read: {some(others)}. Name one after a / sign to read it.")
        chosen = {WHOLE: self.files} if self.files == [self.path] else self._choose(split)
        for files in chosen.values():
            if files[1:] and ("0000" not in files[0] if _are_shards(files) else self.config in self.configs):
                self.notes.append(f"{some(files)} are read together, as one split.")
            if partly := re.match(r".*/partial[-/]\w+(?=/)", files[0]):
                self.notes.append(f"{partly[0]} holds only the first part of its split. Get the rest from its source.")
        notes = [f"{address}: {note}" for note in self.notes]
        return Source(address, {side: partial(self._open, files) for side, files in chosen.items()}, notes)

    def _choose(self, split: str) -> Splits:
        if len(splits := self.card.configs.get(self.config, {})) < 2:
            # A config of one split often only says where the files are, and its test.csv must not be trained on.
            by_name = splits_by_name(self.files, self.path)
            splits = by_name if not splits or ("train" in by_name and len(by_name) > 1) else splits
        names = _names_of_sides(splits)
        if split:
            side = next((side for side, words in SIDE_WORDS.items() if split.lower() in words), "")
            word = re.compile(rf"(?<![a-z]){re.escape(split)}(?![a-z0-9])", re.IGNORECASE)
            by_word = [] if self.config in self.configs else list(filter(word.search, self.files))
            if files := splits.get(split) or splits.get(names.get(side, "")) or by_word:
                return {WHOLE: _one_format(files)}
        trains = [file for file in self.files if "train" in map(side_of, file.split("/"))]
        if split or not names or (trains and "train" not in names):
            cause = f"there is no {split or 'single train'} split among {some(splits or self.files, 10)}"
            raise self._refusal(f"{cause}. Name a split after a # sign, or a file", (trains or self.files)[0])
        chosen = {side: _one_format(splits[name]) for side, name in names.items()}
        if unread := {name: files for name, files in splits.items() if name not in names.values()}:
            self.notes.append(f"these splits were not read: {some(unread)}. Name one after a # sign to read it.")
        elsewhere = [files for name, files in self.configs.items() if name != self.config]
        if stray := {*self.files, *self.in_folder}.difference(*chosen.values(), *unread.values(), *elsewhere):
            self.notes.append(f"these files were not read: {some(sorted(stray))}.")
        return chosen

    def _open(self, files: list[str]) -> list[Stream]:
        """The rows go through our own readers, because `datasets` would turn a label "NA" into a missing value."""
        # The library would merge languages, or train_8 with train_16. Only the README may ask for that.
        if self.config not in self.configs and not _are_shards(files):
            first = files[0][: f"{files[0]}/".index("/", len(commonpath(files)) + 1)]
            advice = "Name one file, and any test set with --test" if first == files[0] else "Name a folder"
            raise self._refusal(f"several sets could make one split ({some(files, 10)}). {advice}", first)
        known, repository = self.card.class_names, self.repository
        owners = [self.config, *(name for name, held in self.configs.items() if files[0] in held)]
        owners += [name for name in known if not self.configs and (len(known) == 1 or name in files[0].split("/"))]
        names = next((known[name] for name in owners if name in known), {})
        root = f"{PREFIX}{repository.name}@{repository.commit[:12]}"
        streams = (open_table(repository.download(file), self.options, f"{root}/{file}") for file in files)
        return [with_class_names(stream, names) for stream in streams]

    def _refusal(self, message: str, path: str) -> DataError:
        return DataError(f"{self.repository.address}: {message}, as in {self.repository.root}/{path}.")


def _names_of_sides(splits: Splits) -> dict[str, str]:
    named = {side: [name for name in splits if side_of(name) == side] for side in SIDE_WORDS}
    if "test" in splits and not named["validation"]:
        named["validation"] = [name for name in splits if name.startswith("eval")]
    if not any(named.values()):
        named["train"] = list(splits)
    return {side: side if side in own else own[0] for side, own in named.items() if side in own or len(own) == 1}


def _one_format(files: list[str]) -> list[str]:
    """The same rows may be there in several formats. In a draw the longer ending wins, as .jsonl.gz over .json."""
    counts = Counter(map(ending, files))
    best = max(counts, key=lambda each: (each != ".zip", each == ".parquet", counts[each], len(each)))
    return [file for file in files if ending(file) == best]


def _are_shards(files: list[str]) -> bool:
    """Shards differ only in their numbers, which have no gaps."""
    numbers = {int(shard[1]) for file in files if (shard := SHARD.search(file))}
    alike = len({SHARD.sub("", file) for file in files}) == 1 and len(numbers) == len(files)
    return len(files) == 1 or (alike and max(numbers) - min(numbers) < len(files))
