"""A folder or a zip archive: one table, a part for each split, or a folder of text files for each class."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from rungway.data.archives import DataFile
from rungway.data.decoding import open_text
from rungway.data.errors import DataError, some
from rungway.data.limits import MAX_FIELD_CHARACTERS, check_field, check_rows, check_size
from rungway.data.source import Source, side_of
from rungway.data.table import ReadOptions, Record, Stream, Table
from rungway.wording import counted

Tree = dict[PurePosixPath, DataFile]
"""The files of a folder, at any depth, by their relative paths."""
FileOpener = Callable[[DataFile, ReadOptions, str | None], Source]

TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm"}
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class _Listing:
    """The files and the folders at the top of a tree, without what a file manager leaves behind."""

    files: dict[str, DataFile]
    folders: dict[str, Tree]

    @classmethod
    def of(cls, tree: Tree) -> "_Listing":
        listing = cls({}, {})
        for path in sorted(tree):
            if any(name.startswith((".", "~$")) or name.lower() in CLUTTER for name in path.parts):
                continue
            if len(path.parts) > 1:
                folder, *inside = path.parts
                listing.folders.setdefault(folder, {})[PurePosixPath(*inside)] = tree[path]
            else:
                listing.files[path.name] = tree[path]
        return listing

    @property
    def names(self) -> list[str]:
        return [*self.files, *self.folders]

    @property
    def tables(self) -> list[str]:
        return [name for name in self.files if _is_table(name)]

    @property
    def has_nested_tables(self) -> bool:
        return any(_is_table(path.name) for tree in self.folders.values() for path in tree)

    @property
    def has_classes(self) -> bool:
        return len(self.folders) > 1 and not self.has_nested_tables

    @property
    def has_splits(self) -> bool:
        candidates = list(self.folders) if self.has_classes else ([*self.tables, *self.folders] or self.names)
        sides = [side for side in map(side_of, candidates) if side]
        if "train" not in sides or len(set(sides)) < 2:
            return False
        # A class or a text may well be called "training" or "test", but then most of its fellows are not.
        return bool(self.tables) or self.has_nested_tables or 2 * len(sides) > len(candidates)


def files_in(folder: Path, source: str) -> Tree:
    tree = {}
    # `rglob` follows no link below its start, and a class's folder may be a link.
    for child in folder.iterdir():
        for path in child.rglob("*") if child.is_dir() else [child]:
            if path.is_file():
                name = PurePosixPath(path.relative_to(folder))
                tree[name] = DataFile.on_disk(path, f"{source}/{name}")
    return tree


def open_folder(source: str, tree: Tree, options: ReadOptions, part: str | None, open_file: FileOpener) -> Source:
    listing = _Listing.of(tree)
    names = listing.names

    def open_child(name: str, child_part: str | None = None) -> Source:
        if name in listing.files:
            return open_file(listing.files[name], options, child_part)
        return open_folder(f"{source}/{name}", listing.folders[name], options, child_part, open_file)

    def open_split(name: str) -> list[Stream]:
        child = open_child(name)
        streams = child.tables(side_of(name) or "train")
        streams[0].head.notes += child.notes
        return streams

    if len(names) == 1:
        return open_child(names[0], part)
    if part or listing.has_splits:
        return Source.of_parts(source, {name: partial(open_split, name) for name in names}, part)
    if listing.has_classes:
        return _open_classes(source, listing, options)

    candidates = listing.tables or list(listing.folders)
    if len(candidates) == 1:  # Such things as a licence lie beside it.
        child = open_child(candidates[0])
        unread = [name for name in names if name not in candidates]
        return Source(child.name, child.sides, [*child.notes, f"{source}: {some(unread)} went unread."])
    if candidates:
        raise DataError(f"{source}: this is a folder or an archive, and it holds {some(names)}. Name the file to read.")
    if not names:
        raise DataError(f"{source}: this is a folder or an archive, and it is empty.")
    return Source.whole(source, _row_for_each_file(source, listing.files, {}, options))


def _is_table(name: str) -> bool:
    return not TABLE_SUFFIXES.isdisjoint(PurePosixPath(name.lower()).suffixes[-2:])


def _open_classes(source: str, listing: _Listing, options: ReadOptions) -> Source:
    files, labels = {}, {}
    for label, tree in listing.folders.items():
        for path, file in tree.items():
            files[f"{label}/{path}"] = file
            labels[f"{label}/{path}"] = label
    stream = _row_for_each_file(source, files, labels, options)
    if listing.files:
        stream.head.note(f"{source}: {some(listing.files)} went unread, being in no class's folder.")
    return Source.whole(source, stream)


def _row_for_each_file(
    source: str, files: Mapping[str, DataFile], labels: Mapping[str, str], options: ReadOptions
) -> Stream:
    """`labels` has the keys of `files`, or is empty if the files are there to be predicted on."""
    if options.in_memory:
        check_rows(source, len(files))
        check_size(source, sum(file.size for file in files.values()))
    head = Table(source, ["file", "text", "label"] if labels else ["file", "text"], [], [], unit="file")

    def records() -> Iterator[Record]:
        encoding_notes = []
        for name, file in files.items():
            text_file = open_text(file.source, file.open, options.encoding)
            encoding_notes += text_file.notes
            text = text_file.read(MAX_FIELD_CHARACTERS + 1)
            check_field(file.source, len(text))
            cells = [name, text.rstrip("\r\n")]
            if labels:
                cells.append(labels[name])
            yield name, cells, len(text)
        if len(encoding_notes) > 1:
            head.note(f"{encoding_notes[0]} The same goes for {counted(len(encoding_notes) - 1, 'more file')}.")
        elif encoding_notes:
            head.note(encoding_notes[0])

    return Stream(head, records)
