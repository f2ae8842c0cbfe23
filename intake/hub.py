"""Hugging Face Hub datasets: `hf://OWNER/NAME[@REVISION][/CONFIG, FOLDER or FILE][#SPLIT]`.

The `datasets` package says which files make which config and split. It is shown the README and a folder of empty
files, and never the repository, so it makes no request and runs no script. The rows go through our own readers,
because it would turn a label such as "NA" into a missing value.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from os.path import commonpath, dirname, normpath, relpath
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote

from intake.errors import DataError, some
from intake.files import open_table
from intake.source import SIDE_WORDS, WHOLE, Source, Tables
from intake.table import Number, ReadOptions, Record, Stream, Unlabelled, as_text, column_key

PREFIX = "hf://"
ADDRESS = re.compile(
    r"hf://(?:datasets/)?(?P<repo>[^/@#]+/[^/@#]+)(?:@(?P<revision>[^/#]+))?(?:/(?P<path>[^#]*))?(?:#(?P<split>.+))?"
)
# The Hub converts every public dataset, including those that only have a loading script, onto this branch.
CONVERTED = "refs/convert/parquet"
FORMATS = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
ENDING = re.compile(rf"\.({'|'.join(each[1:] for each in FORMATS)})(\.(gz|bz2|xz|zip))?$|\.zip$", re.IGNORECASE)
NOT_DATA = {"dataset_infos.json", "dataset_info.json", "dataset_dict.json", "state.json"}
SHARD = re.compile(r"(?P<number>\d+)(?:-of-(?P<total>\d+))?(?:-[0-9a-f]{16})?$")
# These may name the subject of a file as well as its split, and `eval` may stand beside `test`.
VAGUE_WORDS = {"eval", "evaluation", "holdout", "devel", "development"}
PLAIN_WORDS = set().union(*SIDE_WORDS.values()) - VAGUE_WORDS
INTEGER = re.compile(r"-1|0|[1-9][0-9]{0,17}")

Splits = dict[str, list[str]]
"""Files, by the name of their split."""


@dataclass
class Card:
    """What the README declares."""

    configs: dict[str, Splits] = field(default_factory=dict)
    """A config that leaves its splits to the names of its files has one split, with an empty name."""
    default: str | None = None
    class_names: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """These are listed by config, and then by column."""
    faults: dict[str | None, str] = field(default_factory=dict)
    """These are listed by config, or under None for the whole README."""

    def names_in(self, file: str, config: str | None) -> dict[str, list[str]]:
        holding = [name for name, splits in self.configs.items() if file in _flat(splits)]
        if not self.configs:
            holding = [*PurePosixPath(file).parts[:-1], *(self.class_names if len(self.class_names) == 1 else [])]
        owners = [config] if config in holding else holding
        return next((self.class_names[name] for name in owners if name in self.class_names), {})


@dataclass(frozen=True)
class HubDataset:
    address: str
    repo: str
    revision: str | None
    commit: str
    listing: list[str]

    @property
    def root(self) -> str:
        return f"{PREFIX}{self.repo}" + (f"@{quote(self.revision, safe='')}" if self.revision else "")

    @property
    def files(self) -> list[str]:
        return [name for name in self.listing if ENDING.search(name) and PurePosixPath(name).name not in NOT_DATA]

    def download(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repo, file, repo_type="dataset", revision=self.commit))
        except OSError as error:
            raise DataError(f"{self.address}: could not download {file} ({_first_line(error)}).") from None


def open_dataset(address: str, options: ReadOptions) -> Source:
    match = ADDRESS.fullmatch(address)
    if not match:
        raise DataError(f"{address}: a Hub dataset is written {PREFIX}OWNER/NAME, as in {PREFIX}mteb/banking77.")
    path, split = (match["path"] or "").strip("/"), match["split"]
    main = _listed(address, match["repo"], match["revision"] and unquote(match["revision"]))
    tried = [main]
    if not main.revision and not any(file.lower().endswith(FORMATS) for file in main.files):
        # Beside a loading script, or in a bare archive, the files are raw material rather than the rows.
        raw = any(name.endswith(".py") for name in main.listing) or all(_ending(f) == ".zip" for f in main.files)
        with suppress(DataError):
            tried.insert(0 if raw else 1, _listed(address, main.repo, CONVERTED))
    errors = []
    for repository in tried:
        try:
            return _Resolver(repository, path, options).source(split)
        except DataError as error:
            errors.append(error)
    raise errors[0]


def _listed(address: str, repo: str, revision: str | None) -> HubDataset:
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        info = HfApi().dataset_info(repo, revision=revision, timeout=30)
    except RepositoryNotFoundError:
        raise DataError(
            f"{address}: the Hub has no such dataset. If it is private or gated, set HF_TOKEN or run `hf auth login`."
        ) from None
    except Exception as error:  # the client's transport errors differ between its versions
        raise DataError(f"{address}: the Hub did not list the dataset ({_first_line(error)}).") from None
    names = sorted(sibling.rfilename for sibling in info.siblings or [] if _stays_inside(sibling.rfilename))
    return HubDataset(address, repo, revision, str(info.sha), names)


class _Resolver:
    """Narrows a repository to a config or a folder, and that to one set of files for each side."""

    def __init__(self, repository: HubDataset, path: str, options: ReadOptions) -> None:
        self.repository, self.path, self.options = repository, path, options
        self.card = _read_card(repository)
        self.files = [file for file in repository.files if not path or file.startswith(f"{path}/")]
        named = path or self.card.default
        self.config = named if _flat(self.card.configs.get(named or "", {})) else None
        self.notes = [fault for config, fault in self.card.faults.items() if config in (None, named)]

    def source(self, split: str | None) -> Source:
        address = self.repository.address
        if self.path in self.repository.files:
            sides = {WHOLE: self.opener([self.path])}
        elif not self.files and not self.config:
            held = f" It has {some(self.card.configs or self.repository.files, 10)}." * bool(self.repository.files)
            cause = " ".join(["no CSV, TSV, JSON or Parquet file is there." + held, *self.notes])
            raise DataError(f"{address}: {cause}")
        else:
            sides = {WHOLE: self.opener(self.named_split(split))} if split else self.sides()
        return Source(address, sides, [f"{address}: {note}" for note in dict.fromkeys(self.notes)])

    def sets(self) -> dict[str | None, Splits]:
        """The sets of files that could make each side. Those of no side are under None."""
        declared = self.card.configs[self.config] if self.config else {"": self.files}
        if len(declared) == 1:
            # A config of one split often only says where the files are, while their names tell the splits apart.
            guessed = _splits_by_name(_flat(declared))
            if "" in declared or ("train" in guessed and (len(guessed) > 1 or "train" not in declared)):
                return _by_side({name: _numbered_sets(files) for name, files in guessed.items()})
        return _by_side({name: {name: _one_format(files)} for name, files in declared.items() if files})

    def sides(self) -> dict[str, Tables]:
        sets = self.sets()
        chosen = {side: files for side in SIDE_WORDS if (files := _only(side, sets[side]))}
        doubtful = bool(sets["train"]) and "train" not in chosen
        self.check_one_config({} if doubtful else chosen)
        sides: dict[str, Tables] = {}
        if doubtful:
            error = DataError(f"{self.repository.address}: {self.several('train', sets['train'])}")
            if "test" not in chosen:
                raise error
            # The address can still serve as a test set.
            sides["train"] = partial(_refuse, error)
        elif not chosen:
            held = {name: files for each in sets.values() for name, files in each.items()}
            raise DataError(f"{self.repository.address}: there is no train split. {self.advice(held)}")
        sides |= {side: self.opener(files, chosen.get("train")) for side, files in chosen.items()}
        for side in ("validation", "test"):
            if sets[side] and side not in chosen:
                self.notes.append(f"no {side} split was read, since {self.several(side, sets[side])}")
        read = set(_flat(chosen))
        others = [name for each in sets.values() for name, files in each.items() if read.isdisjoint(files)]
        if others:
            self.notes.append(f"these splits were not read: {some(others)}. Name one after a # sign to read it.")
        elsewhere = [splits for name, splits in self.card.configs.items() if name != self.config]
        if unread := sorted(set(self.files).difference(*map(_flat, [*sets.values(), *elsewhere]))):
            self.notes.append(f"these files were not read: {some(unread)}.")
        return sides

    def named_split(self, name: str) -> list[str]:
        declared = self.card.configs[self.config] if self.config else {}
        if declared.get(name):
            return _one_format(declared[name])
        sets = self.sets()
        held = {name: files for each in sets.values() for name, files in each.items()}
        side = next((side for side, words in SIDE_WORDS.items() if name.lower() in words), None)
        within = _flat(declared) if declared and (side or not self.files) else self.files
        found = (
            sets.get(name)
            or {key: files for key, files in held.items() if name in (key, PurePosixPath(key).name)}
            or _numbered_sets([file for file in within if name.lower() in _words(file)])
            or (sets[side] if side else {})
        )
        if not found:
            raise DataError(f"{self.repository.address}: there is no {name} split. {self.advice(held)}")
        files = _only(name, found)
        self.check_one_config({name: files} if files else {})
        if not files:
            raise DataError(f"{self.repository.address}: {self.several(name, found)}")
        return files

    def check_one_config(self, chosen: Splits) -> None:
        """Where the address names no config and there is no default, the files must leave no doubt."""
        configs = {name: set(_flat(splits)) for name, splits in self.card.configs.items()}
        if self.path or len(configs) < 2:
            return
        single = all(any(held.issuperset(files) for held in configs.values()) for files in chosen.values())
        if not self.config and not (chosen and single):
            raise DataError(
                f"{self.repository.address}: it has several configs ({some(configs, 10)}). "
                f"Name one, as in {self.repository.root}/{next(iter(configs))}."
            )
        read = set(_flat(chosen))
        if others := [name for name, held in configs.items() if name != self.config and read.isdisjoint(held)]:
            self.notes.append(
                f"these configs were not read: {some(others)}. Name one as in {self.repository.root}/{others[0]}."
            )

    def several(self, split: str, sets: Splits) -> str:
        cause = f"there are several {split} sets ({some(sets, 10)})."
        first = next(iter(sets.values()))[0]
        for folder in reversed(PurePosixPath(first).parents[:-1]):
            inside = [name for name, files in sets.items() if files[0].startswith(f"{folder}/")]
            if len(inside) == 1 and not _side(folder.name) and not self.config:
                return f"{cause} Name a folder, as in {self.repository.root}/{folder}."
        own_test = " An address with a # sign gives that set alone, so name a test set with --test." * (
            split == "train"
        )
        return f"{cause} Name one, as in {self.address_of(next(iter(sets)))}.{own_test}"

    def advice(self, sets: Splits) -> str:
        if not sets:
            return "Add the name of a file to the address."
        return f"It has {some(sets, 10)}. Name one, as in {self.address_of(next(iter(sets)))}."

    def address_of(self, split: str) -> str:
        return f"{self.repository.root}/{self.path}".rstrip("/") + f"#{split}"

    def opener(self, files: list[str], train: list[str] | None = None) -> Tables:
        """The rows of `train`, or else these rows, decide what the numbers in a label column mean."""
        if not _are_all_shards(files):
            self.notes.append(f"{some(files)} are read together, as one split.")
        if self.repository.revision == CONVERTED and any("/partial" in file for file in files):
            self.notes.append(
                f"{PurePosixPath(files[0]).parent} holds only the first part of its split, because the Hub "
                "converted no more. To use all of it, download the data from its source and name that file."
            )

        @cache
        def values(column: str) -> set[str]:
            found: set[str] = set()
            for stream in map(self.table, train or files):
                if column in stream.head.columns:
                    index = stream.head.columns.index(column)
                    found.update(as_text(item) for _, cells, _ in stream.records() for item in _items(cells[index]))
            return found - {""}

        def labelled(file: str) -> Stream:
            names = self.card.names_in(file, self.config)
            return _with_class_names(self.table(file), names, self.options.keys, values, _ending(file))

        return lambda: list(map(labelled, files))

    def table(self, file: str) -> Stream:
        repository = self.repository
        name = f"{PREFIX}{repository.repo}@{repository.commit[:12]}/{file}"
        return open_table(repository.download(file), self.options, name)


def _read_card(repository: HubDataset) -> Card:
    if "README.md" not in repository.listing:
        return Card()
    from datasets import ClassLabel
    from datasets.info import DatasetInfosDict
    from datasets.utils.metadata import MetadataConfigs
    from huggingface_hub import DatasetCard

    card, text = Card(), repository.download("README.md").read_text(encoding="utf-8-sig", errors="replace")
    if not text.lstrip().startswith("---"):
        return card
    try:
        data = DatasetCard(text).data
        configs = MetadataConfigs.from_dataset_card_data(data)
        with _empty_copy(repository.files if configs else []) as folder:
            for name, config in configs.items():
                card.configs[str(name)], missing = _declared_splits(config, folder)
                if missing:
                    card.faults[str(name)] = f"the README lists {some(missing)}, where the repository has no table."
        if (default := configs.get_default_config_name()) is not None:
            card.default = str(default)
        features = {name: info.features for name, info in DatasetInfosDict.from_dataset_card_data(data).items()}
        features |= {name: config["features"] for name, config in configs.items() if "features" in config}
        for name, columns in features.items():
            kinds = {column: getattr(kind, "feature", kind) for column, kind in (columns or {}).items()}
            card.class_names[str(name)] = {
                column: list(map(str, kind.names)) for column, kind in kinds.items() if isinstance(kind, ClassLabel)
            }
    except Exception as error:  # the library reports a malformed README with errors of many types
        card.faults[None] = f"the README's header is faulty, and was not read in full ({_first_line(error)})."
    return card


def _declared_splits(config: dict[str, Any], folder: str) -> tuple[Splits, list[str]]:
    """The config's files, and its patterns that match none."""
    from datasets.data_files import sanitize_patterns

    splits: Splits = {}
    missing = []
    within = f"{config['data_dir']}/" if config.get("data_dir") else ""
    for name, patterns in sanitize_patterns(config.get("data_files") or {"": "**"}).items():
        found = {within + pattern: _matching(within + pattern, folder) for pattern in patterns}
        splits[name] = _flat(found)
        missing += [pattern for pattern, files in found.items() if not files]
    return splits, missing


def _splits_by_name(files: list[str]) -> Splits:
    from datasets.data_files import get_data_patterns

    # A bare archive beside tables more often holds pictures or raw material than rows.
    files = [file for file in files if _ending(file) != ".zip"] or files
    # The library's patterns are in lower case, and would take a word in the files' common folder for their split.
    common = commonpath(map(dirname, files)) or "."
    shown = {file: f"data/{relpath(file, common).lower()}" for file in files}
    placed: dict[str, str] = {}
    with _empty_copy(shown.values()) as folder:
        visible = set(_matching("**", folder))
        with suppress(FileNotFoundError, ValueError):
            for name, patterns in get_data_patterns(folder).items():
                matched = [file for pattern in patterns if pattern != "**" for file in _matching(pattern, folder)]
                placed = dict.fromkeys(matched, str(name)) | placed
    splits: Splits = defaultdict(list)
    for file in (file for file in files if shown[file] in visible):
        # The library stops at the first layout that fits some files, so the others go by their own words.
        words = _words(shown[file])
        name = placed.get(shown[file]) or _side(shown[file]) or _side(common) or ""
        if name in SIDE_WORDS and _side(PurePosixPath(file).name) == "train":
            name = "train"
        elif name in SIDE_WORDS and not words & PLAIN_WORDS:
            name = min(words & VAGUE_WORDS, default=name)
        splits[name].append(file)
    held_out = any(_words(file) & PLAIN_WORDS - SIDE_WORDS["train"] for file in _flat(splits))
    if splits and not held_out and "train" not in map(_side, splits):
        rest = [name for name in splits if not _side(name)] or list(splits)
        splits["train"] = _flat({name: splits.pop(name) for name in rest})
    return dict(splits)


def _by_side(splits: dict[str, Splits]) -> dict[str | None, Splits]:
    sides: dict[str | None, Splits] = {side: {} for side in (*SIDE_WORDS, None)}
    for name in sorted(splits, key=lambda name: not _words(name) & PLAIN_WORDS):
        side = _side(name)
        if side and sides[side] and not _words(name) & PLAIN_WORDS:
            side = None if sides["validation"] else "validation"
        sides[side] |= splits[name]
    return sides


def _only(split: str, sets: Splits) -> list[str] | None:
    """The one set that there is, or the one that is called just `split` among its neighbours."""
    exact = [name for name in sets if PurePosixPath(name).name.lower() == split]
    names = exact if exact and len(set(map(dirname, sets))) == 1 else list(sets)
    return sets[names[0]] if len(names) == 1 else None


def _one_format(files: list[str]) -> list[str]:
    """Some repositories hold the same rows in several formats, or a stray file beside them."""
    from datasets.load import infer_module_for_data_files_list as format_of

    counts = Counter(map(_ending, files))
    if counts[".json"] == 1 and counts.keys() - {*FORMATS, ".zip"}:
        del counts[".json"]
    # The library would open an archive to see what it holds, so it is given the names without their compression.
    plain = {ending: f"rows.{ending.split('.')[1]}" for ending in counts if ending != ".zip"}
    winner = format_of([plain[ending] for ending in counts.elements() if ending in plain])
    endings = [ending for ending in plain if format_of([plain[ending]]) == winner]
    best = max(endings, key=lambda ending: (counts[ending], ending in FORMATS, ending), default=".zip")
    return [file for file in files if _ending(file) == best]


def _numbered_sets(files: list[str]) -> Splits:
    """Shards differ only in their numbering; anything else is another set, which must not be mixed in."""
    sets = _grouped(_one_format(files))
    if len(sets) > 1 and len(parquet := _grouped([file for file in files if _ending(file) == ".parquet"])) == 1:
        return parquet
    return sets


def _grouped(files: list[str]) -> Splits:
    stems = {file: ENDING.sub("", file) for file in files}
    alike: Splits = defaultdict(list)
    for file, stem in stems.items():
        alike[SHARD.sub("*", stem)].append(file)
    sets: Splits = {}
    for pattern, group in alike.items():
        shards = [shard for file in group if (shard := SHARD.search(stems[file]))]
        numbers, widths = sorted(int(each["number"]) for each in shards), {len(each["number"]) for each in shards}
        # Numbers with gaps, as in train_8 and train_16, are sizes or seeds, unless they are padded as shards are.
        padded = len(widths) == 1 and min(widths) >= 4 and len(set(numbers)) == len(group)
        if shards and (padded or numbers == list(range(numbers[0], numbers[0] + len(group)))):
            name = pattern.rstrip("*").rstrip("-_./ ") if group[1:] or padded else stems[group[0]]
            sets[pattern if not name or name in alike or name in sets else name] = group
        else:
            sets |= {stems[file]: [file] for file in group}
    return sets


def _are_all_shards(files: list[str]) -> bool:
    """Whether it goes without saying that the files belong together."""
    shards = [SHARD.search(PurePosixPath(ENDING.sub("", file)).name) for file in files]
    totals = {int(shard["total"] or (len(files) if shard.start() == 0 else 0)) if shard else 0 for shard in shards}
    return len(files) == 1 or (totals == {len(files)} and len(set(map(dirname, files))) == 1)


def _with_class_names(
    stream: Stream, names: dict[str, list[str]], label_keys: set[str], values: Callable[[str], set[str]], ending: str
) -> Stream:
    """Hub datasets store a class as its position among the names, and a row that has no label as -1."""
    head = stream.head

    @cache
    def meanings(column: str, spelt: bool) -> dict[str, str]:
        held, known = values(column), names.get(column, [])
        if not all(map(INTEGER.fullmatch, held)):
            return {}
        numbers = set(map(int, held))
        if known and spelt and held <= set(known):
            return {} if "-1" in known else {"-1": Unlabelled()}
        if known and max(numbers, default=0) < len(known):
            return {"-1": Unlabelled()} | {str(position): name for position, name in enumerate(known)}
        if known:
            head.notes.append(
                f"{head.source}: the README's class names do not fit column {column!r}, and were not used."
            )
        # Among -1, 0 and 1 alone, -1 is the negative class.
        if -1 in numbers and max(numbers) <= 1:
            return {}
        if not known:
            head.notes.append(
                f"{head.source}: -1 in column {column!r} is taken to mean that the row has no label. "
                "If it is a class, download the file and name that instead."
            )
        return {"-1": Unlabelled()}

    def named(column: str, cell: object) -> object:
        if isinstance(cell, list) and column in names:
            items = [named(column, item) for item in cell]
            return Unlabelled() if any(isinstance(item, Unlabelled) for item in items) else items
        # Text in a Parquet file is never a position, and may be a name that the file itself supplied.
        spelt = type(cell) is str and ending != ".parquet"
        if not (spelt or isinstance(cell, Number) or type(cell) is int):
            return cell
        wanted = INTEGER.fullmatch(str(cell)) if column in names else str(cell) == "-1"
        return meanings(column, spelt).get(str(cell), cell) if wanted else cell

    columns = [(at, name) for at, name in enumerate(head.columns) if name in names or column_key(name) in label_keys]

    def records() -> Iterator[Record]:
        for line, cells, characters in stream.records():
            row = list(cells)
            for at, name in columns:
                row[at] = named(name, row[at])
            yield line, row, characters

    return Stream(head, records)


@contextmanager
def _empty_copy(files: Iterable[str]) -> Iterator[str]:
    with TemporaryDirectory(prefix="rungway-hub-") as folder:
        for path in map(Path(folder).joinpath, files):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        yield folder


def _matching(pattern: str, folder: str) -> list[str]:
    from datasets.data_files import resolve_pattern

    # The library would follow a URL to another host, and a path to the user's own files.
    if ":" in pattern or not _stays_inside(pattern):
        return []
    try:
        return [relpath(path, folder) for path in resolve_pattern(normpath(pattern), folder)]
    except FileNotFoundError:
        return []


def _stays_inside(path: str) -> bool:
    return not path.startswith("/") and ".." not in path.split("/")


def _refuse(error: DataError) -> list[Stream]:
    raise error


def _flat(splits: Splits) -> list[str]:
    return sorted({file for files in splits.values() for file in files})


def _items(cell: object) -> Collection[object]:
    return cell if isinstance(cell, list) else [cell]


def _ending(file: str) -> str:
    return match[0].lower() if (match := ENDING.search(file)) else ""


def _side(name: str) -> str | None:
    return next((side for side, words in SIDE_WORDS.items() if words & _words(name)), None)


def _words(file: str) -> set[str]:
    return {*re.split(r"[^a-z]+", file.lower()), *re.split(r"[/.-]", file.lower())}


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
