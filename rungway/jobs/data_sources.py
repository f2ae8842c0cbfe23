"""From `--data NAME=SOURCE` to the files that are staged."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rungway.errors import ConfigError
from rungway.events import inform
from rungway.jobs.copies import check_drivers, without_secrets
from rungway.jobs.credentials import has_secret_name, is_secret
from rungway.jobs.large_inputs import Stamps, hashed, stamp_of
from rungway.jobs.run import Run
from rungway.jobs.upload import NEVER, SHOWN_LEFT_OUT
from rungway.providers.machine.in_place import visible_files
from rungway.providers.staging import DataFolder
from rungway.settings.paths import refuse_credentials
from rungway.wording import amount_of_data, counted, short

NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# What storage services call a file's version. Without any of them, a file is hashed each time.
VERSION_KEYS = ("etag", "generation", "md5hash", "versionid", "blob_id", "mtime", "lastmodified", "last_modified")


def parse_sources(typed: list[str]) -> dict[str, str]:
    """Paths are relative to the current folder."""
    sources: dict[str, str] = {}
    for name, _, source in (each.partition("=") for each in typed):
        if not (NAME.fullmatch(name) and source):
            raise ConfigError(
                "--data takes NAME=SOURCE, as in images=./photos or images=s3://BUCKET/photos. The name has letters, "
                "digits, dots, dashes and underscores."
            )
        if name in sources:
            raise ConfigError(f"--data names {name} twice.")
        refuse_credentials(source, f"--data {name}")
        sources[name] = source.rstrip("/") if "://" in source else os.path.realpath(os.path.expanduser(source))  # noqa: PTH111
    return sources


def read_source(run: Run, name: str, source: str) -> DataFolder:
    left_out: list[str] = []
    is_file, stamps = _list_bucket(name, source, left_out) if "://" in source else _list_local(name, source, left_out)
    if not stamps:
        why = f", apart from {left_out[0]}, which may hold a secret" if left_out else ""
        raise ConfigError(f"--data {name}: {source} has no files{why}.")
    address, _, only = source.rpartition("/") if is_file else (source, "", "")
    inform(f"Data   {name}: {counted(len(stamps), 'file')} of {short(source)}, hashing those that are new")
    folder = replace(hashed(run, address or "/", stamps), only=only)
    inform(f"       {amount_of_data(folder.size())}, which the command finds as ./{name}")
    for path in left_out[:SHOWN_LEFT_OUT]:
        inform(f"       left out: {path} (may hold a secret)")
    if hidden := len(left_out[SHOWN_LEFT_OUT:]):
        inform(f"       left out: {hidden:,} more")
    return folder


def require_nothing_added(folder: DataFolder) -> None:
    """A job that reads a folder in place would see a new file, of which an upload knows nothing."""
    if folder.only or not folder.is_local:
        return
    root = Path(folder.address)
    for path in (path for path in visible_files(root) if path.relative_to(root).as_posix() not in folder.files):
        inside = (path, *(parent for parent in path.parents if root in parent.parents))
        if path.is_file() and not any(map(is_secret, inside)):
            raise ConfigError(f"{path} has been added to the data since the run began. Move it away, or start anew.")


def _list_local(name: str, source: str, left_out: list[str]) -> tuple[bool, Stamps]:
    def files(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if is_secret(path):
            left_out.append(short(path))
        elif not path.is_dir():
            path.stat()  # a link to nothing is an error, since the data would silently lack a file
            yield from [path] * path.is_file()
        elif (real := path.resolve()) not in above:
            for inner in sorted(each for each in path.iterdir() if each.name not in NEVER):
                yield from files(inner, (*above, real))

    root = Path(source)
    try:
        top = root if root.is_dir() else root.parent
        return top != root, {path.relative_to(top).as_posix(): stamp_of(path) for path in files(root, ())}
    except OSError as error:
        raise ConfigError(f"--data {name}: {error.filename} cannot be read ({error.strerror}).") from None


def _list_bucket(name: str, source: str, left_out: list[str]) -> tuple[bool, Stamps]:
    import fsspec  # type: ignore[import-untyped, unused-ignore]

    check_drivers(source, f"--data {name}:")
    try:
        store, root = fsspec.url_to_fs(source)
        listed = store.find(root, detail=True)
    except Exception as error:  # each driver has errors of its own
        cause = without_secrets(f"{type(error).__name__}: {error}")
        raise ConfigError(f"--data {name}: {source} cannot be listed ({cause}).") from None
    stamps, is_file = {}, list(listed) == [root]
    for path, facts in listed.items():
        inner = path.rpartition("/")[2] if is_file else path.removeprefix(root.rstrip("/")).removeprefix("/")
        parts, version = inner.split("/"), [str(fact) for key, fact in facts.items() if key.lower() in VERSION_KEYS]
        if not parts[-1] or set(parts) & set(NEVER):  # the first is the marker of a folder
            continue
        if {"", ".", ".."} & set(parts):
            raise ConfigError(f"--data {name}: {source} has the key {inner!r}, which cannot be a file's path.")
        if any(map(has_secret_name, parts)):
            left_out.append(inner)
        else:
            stamps[inner] = " ".join([str(facts["size"]), *version]) if version else ""
    return is_file, stamps
