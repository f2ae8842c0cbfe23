"""From `--data NAME=SOURCE` to the files that are staged.

Unlike code, data is not searched for credentials. Only the files that `is_secret` knows are left out, and in a bucket
that goes by their names alone.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import fsspec  # type: ignore[import-untyped, unused-ignore]

from rungway.errors import ConfigError
from rungway.events import inform
from rungway.jobs.copies import check_drivers, without_secrets
from rungway.jobs.credentials import has_secret_name, is_secret
from rungway.jobs.large_inputs import hashed, stamp_of
from rungway.jobs.run import Run
from rungway.jobs.upload import NEVER, left_out_lines
from rungway.providers.machine.in_place import visible_files
from rungway.providers.staging import DataFolder
from rungway.settings.paths import refuse_credentials
from rungway.wording import amount_of_data, counted, short

NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# These are what storage services call a file's version. Without any of them, a file is hashed each time.
VERSION_KEYS = ("etag", "generation", "md5hash", "versionid", "blob_id", "mtime", "lastmodified", "last_modified")


@dataclass
class Listing:
    is_one_file: bool
    stamps: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    """The files that are left out because they may hold a secret."""


def parse_sources(typed: list[str]) -> dict[str, str]:
    """Paths are relative to the current folder."""
    sources: dict[str, str] = {}
    for assignment in typed:
        name, _, source = assignment.partition("=")
        if not (NAME.fullmatch(name) and source):
            raise ConfigError(
                "--data takes NAME=SOURCE, as in images=./photos or images=s3://BUCKET/photos. The name has letters, "
                "digits, dots, dashes and underscores."
            )
        if name in sources:
            raise ConfigError(f"--data names {name} twice.")
        refuse_credentials(source, f"--data {name}")
        if "://" in source:
            sources[name] = source.rstrip("/")
        else:
            sources[name] = os.path.realpath(os.path.expanduser(source))  # noqa: PTH111
    return sources


def read_source(run: Run, name: str, source: str) -> DataFolder:
    listing = _list_bucket(name, source) if "://" in source else _list_local(name, source)
    if not listing.stamps:
        why = f", apart from {listing.secrets[0]}, which may hold a secret" if listing.secrets else ""
        raise ConfigError(f"--data {name}: {source} has no files{why}.")
    address, only = source, ""
    if listing.is_one_file:
        address, _, only = source.rpartition("/")
    inform(f"Data   {name}: {counted(len(listing.stamps), 'file')} of {short(source)}, hashing those that are new")
    folder = replace(hashed(run, address or "/", listing.stamps), only=only)
    inform(f"       {amount_of_data(folder.size())}, which the command finds as ./{name}")
    for line in left_out_lines([f"{path} (may hold a secret)" for path in listing.secrets]):
        inform(line)
    return folder


def require_nothing_added(folder: DataFolder) -> None:
    """A job that reads a folder in place would see a new file, of which an upload knows nothing."""
    if folder.only or not folder.is_local:
        return
    root = Path(folder.address)
    for path in visible_files(root):
        if path.relative_to(root).as_posix() in folder.files:
            continue
        folders_above = [parent for parent in path.parents if root in parent.parents]
        if path.is_file() and not any(map(is_secret, [path, *folders_above])):
            raise ConfigError(
                f"{path} has been added to the data since the run began. Move it away, or start a new run."
            )


def _list_local(name: str, source: str) -> Listing:
    secrets: list[str] = []

    def files(path: Path, folders_above: tuple[Path, ...]) -> Iterator[Path]:
        if is_secret(path):
            secrets.append(short(path))
        elif not path.is_dir():
            path.stat()  # a link to nothing is an error, since the data would silently lack a file
            if path.is_file():
                yield path
        elif path.resolve() not in folders_above:
            for child in sorted(path.iterdir()):
                if child.name not in NEVER:
                    yield from files(child, (*folders_above, path.resolve()))

    root = Path(source)
    try:
        top = root if root.is_dir() else root.parent
        stamps = {path.relative_to(top).as_posix(): stamp_of(path) for path in files(root, ())}
    except OSError as error:
        raise ConfigError(f"--data {name}: {error.filename} cannot be read ({error.strerror}).") from None
    return Listing(top != root, stamps, secrets)


def _list_bucket(name: str, source: str) -> Listing:
    check_drivers(source, f"--data {name}:")
    try:
        store, root = fsspec.url_to_fs(source)
        listed = store.find(root, detail=True)
    except Exception as error:  # each driver has errors of its own
        cause = without_secrets(f"{type(error).__name__}: {error}")
        raise ConfigError(f"--data {name}: {source} cannot be listed ({cause}).") from None
    listing = Listing(is_one_file=list(listed) == [root])
    for path, facts in listed.items():
        key = path.rpartition("/")[2] if listing.is_one_file else path.removeprefix(root.rstrip("/")).removeprefix("/")
        parts = key.split("/")
        marks_a_folder = not parts[-1]
        if marks_a_folder or set(parts) & set(NEVER):
            continue
        if {"", ".", ".."} & set(parts):
            raise ConfigError(f"--data {name}: {source} has the key {key!r}, which cannot be a file's path.")
        if any(map(has_secret_name, parts)):
            listing.secrets.append(key)
            continue
        version = [str(value) for fact, value in facts.items() if fact.lower() in VERSION_KEYS]
        listing.stamps[key] = " ".join([str(facts["size"]), *version]) if version else ""
    return listing
