"""A folder or a zip archive: one table, a part for each split, or a folder of text files for each class."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath

from rungway.data.archives import Entry
from rungway.data.decoding import examine
from rungway.data.errors import DataError, some
from rungway.data.limits import MAX_FIELD_CHARACTERS, check_field, check_rows, check_size
from rungway.data.source import Source, side_of
from rungway.data.table import ReadOptions, Record, Stream, Table

Entries = dict[PurePosixPath, Entry]
TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm"}
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")


def files_in(folder: Path, source: str) -> Entries:
    """Classes may be links to folders elsewhere."""
    paths = (path for top in folder.iterdir() for path in (top.rglob("*") if top.is_dir() else [top]))
    names = (PurePosixPath(path.relative_to(folder)) for path in paths if path.is_file())
    return {name: Entry.on_disk(folder / name, f"{source}/{name}") for name in names}


def open_folder(
    source: str, entries: Entries, options: ReadOptions, part: str | None, open_entry: Callable[..., Source]
) -> Source:
    files, folders = _children(entries)
    names, tables = [*files, *folders], [name for name in files if _is_table(name)]
    nested_tables = any(_is_table(name.name) for own in folders.values() for name in own)
    has_classes = len(folders) > 1 and not nested_tables

    def open_child(name: str, chosen: str | None = None) -> Source:
        if name in files:
            return open_entry(files[name], options, chosen)
        return open_folder(f"{source}/{name}", folders[name], options, chosen, open_entry)

    if len(names) == 1:
        return open_child(names[0], part)
    # A class or a text may well be called "training" or "test", but then most of its fellows are not.
    candidates = list(folders) if has_classes else [*tables, *folders] or names
    sides = [side for name in candidates if (side := side_of(name))]
    if part or ({"train"} < set(sides) and (tables or nested_tables or 2 * len(sides) > len(candidates))):
        return Source.of_parts(source, {name: partial(_tables_of, open_child, name) for name in names}, part)
    if has_classes:
        texts = {f"{label}/{name}": (entry, label) for label, own in folders.items() for name, entry in own.items()}
        return _texts(source, texts, options, list(files))
    if len(only := tables or list(folders)) == 1:  # beside it lie such things as a licence
        found, others = open_child(only[0]), [name for name in names if name not in only]
        return Source(found.name, found.sides, [*found.notes, f"{source}: {some(others)} went unread."])
    if tables or folders or not files:
        held = f"it holds {some(names)}. Name the file to read" if names else "it is empty"
        raise DataError(f"{source}: this is a folder or an archive, and {held}.")
    return _texts(source, {name: (entry, None) for name, entry in files.items()}, options, [])


def _children(entries: Entries) -> tuple[dict[str, Entry], dict[str, Entries]]:
    """The files and the folders at the top, without what a file manager leaves behind."""
    files, folders = dict[str, Entry](), dict[str, Entries]()
    for name in sorted(entries):
        if any(each.startswith((".", "~$")) or each.lower() in CLUTTER for each in name.parts):
            continue
        if inner := name.parts[1:]:
            folders.setdefault(name.parts[0], {})[PurePosixPath(*inner)] = entries[name]
        else:
            files[name.name] = entries[name]
    return files, folders


def _is_table(name: str) -> bool:
    return bool(TABLE_SUFFIXES.intersection(PurePosixPath(name.lower()).suffixes[-2:]))


def _tables_of(open_child: Callable[[str], Source], name: str) -> list[Stream]:
    child = open_child(name)
    streams = child.tables(side_of(name) or "train")
    streams[0].head.notes += child.notes
    return streams


def _texts(
    source: str, texts: Mapping[str, tuple[Entry, str | None]], options: ReadOptions, unread: list[str]
) -> Source:
    """A row for each file. `texts` gives each one's class, unless they are there to be predicted on."""
    if options.in_memory:
        check_rows(source, len(texts))
        check_size(source, sum(entry.size for entry, _ in texts.values()))
    labelled = any(label for _, label in texts.values())
    head = Table(source, ["file", "text", *["label"] * labelled], [], [], unit="file")

    def records() -> Iterator[Record]:
        remarks = []
        for name, (entry, label) in texts.items():
            file = examine(entry.source, entry.open, options.encoding)
            remarks += file.notes
            check_field(entry.source, len(text := file.start(MAX_FIELD_CHARACTERS + 1)))
            yield name, [name, text.rstrip("\r\n"), *[label] * labelled], len(text)
        if remarks:
            head.note(remarks[0] + f" So were {len(remarks) - 1:,} more files." * bool(remarks[1:]))

    if unread:
        head.note(f"{source}: {some(unread)} went unread, being in no class's folder.")
    return Source.whole(source, Stream(head, records))
