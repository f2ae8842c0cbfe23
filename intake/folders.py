"""A folder or a zip archive: one table, a part for each split, or a folder of text files for each class."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from intake.archives import Entry
from intake.decoding import examine
from intake.errors import DataError, some
from intake.limits import MAX_FIELD_CHARACTERS, check_field, check_rows, check_size
from intake.source import Source, side_of
from intake.table import ReadOptions, Record, Stream, Table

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
    children: dict[str, Entries] = {}
    for name in sorted(entries):
        if not any(each.startswith((".", "~$")) or each.lower() in CLUTTER for each in name.parts):
            children.setdefault(name.parts[0], {})[PurePosixPath(*name.parts[1:])] = entries[name]
    files = {name: own[PurePosixPath()] for name, own in children.items() if PurePosixPath() in own}
    folders = {name: own for name, own in children.items() if name not in files}
    tables = [name for name in files if _is_table(name)]
    classes = len(folders) > 1 and not any(_is_table(str(name)) for own in folders.values() for name in own)

    def open_child(name: str, chosen: str | None = None) -> Source:
        if name in files:
            return open_entry(files[name], options, chosen)
        return open_folder(f"{source}/{name}", folders[name], options, chosen, open_entry)

    if len(children) == 1 and (files or not _are_texts(*folders.values())):
        return open_child(*children, part)
    sided = [name for name in children if side_of(name)]
    # A class may well be called "training" or "test", but then few of its fellows are.
    named_sides = {side_of(name) for name in (sided if folders or tables or len(files) < 6 else [])}
    if part or ({"train"} < named_sides and not (classes and 2 * len(sided) <= len(folders))):
        return Source.of_parts(source, {name: partial(_tables_of, open_child, name) for name in children}, part)
    if len(tables) == 1 and not classes:
        found, others = open_child(*tables), [name for name in children if name not in tables]
        return Source(found.name, found.sides, [*found.notes, f"{source}: {some(others)} went unread."])
    if not children or (tables[1:] and not classes) or (len(folders) > 1 and not classes):
        held = f"it holds {some(children)}. Name the file to read" if children else "it is empty"
        raise DataError(f"{source}: this is a folder or an archive, and {held}.")
    if options.in_memory:
        check_size(source, sum(entry.size for own in children.values() for entry in own.values()))
    if not classes:  # texts to predict on
        texts = [(str(name / inner), None, own[inner]) for name, own in children.items() for inner in own]
        return Source.whole(source, _stream(source, texts, options, []))
    texts = [(str(name / inner), name, own[inner]) for name, own in folders.items() for inner in own]
    notes = [f"{source}: {some(files)} went unread, being in no class's folder."] if files else []
    return Source.whole(source, _stream(source, texts, options, notes))


def _is_table(name: str) -> bool:
    return bool(TABLE_SUFFIXES.intersection(PurePosixPath(name.lower()).suffixes[-2:]))


def _are_texts(entries: Entries) -> bool:
    return len(entries) > 1 and all(
        len(name.parts) == 1 and not (_is_table(name.name) or side_of(name.name)) for name in entries
    )


def _tables_of(open_child: Callable[[str], Source], name: str) -> list[Stream]:
    child = open_child(name)
    streams = child.tables(side_of(name) or "train")
    streams[0].head.notes += child.notes
    return streams


def _stream(source: str, texts: list[tuple[str, str | None, Entry]], options: ReadOptions, notes: list[str]) -> Stream:
    """`texts` has each file's name, its class and itself."""
    if options.in_memory:
        check_rows(source, len(texts))
    head = Table(source, ["file", "text", *["label"] * (texts[0][1] is not None)], [], [], unit="file", notes=notes)

    def records() -> Iterator[Record]:
        remarks = []
        for name, label, entry in texts:
            file = examine(entry.source, entry.open, options.encoding)
            remarks += file.notes
            check_field(entry.source, len(text := file.start(MAX_FIELD_CHARACTERS + 1)))
            yield name, [name, text.rstrip("\r\n"), label][: len(head.columns)], len(text)
        if remarks:
            head.note(remarks[0] + f" So were {len(remarks) - 1:,} more files." * bool(remarks[1:]))

    return Stream(head, records)
