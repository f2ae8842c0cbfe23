"""Copies a run's results to a folder, a bucket or a model repository on the Hugging Face Hub."""

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import fsspec  # type: ignore[import-untyped, unused-ignore]

from rungway.errors import ConfigError, ExportError
from rungway.leasing.rental import RunFolder
from rungway.settings.paths import refuse_credentials

HUB = "hf://"
HUB_REPOSITORY = re.compile(r"hf://(?!(?:datasets|spaces|buckets)/)([\w.-]+/[\w.-]+)/?")
SECRET_NAME = re.compile("key|secret|token|passw|credential|connection_string", re.IGNORECASE)
LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/@]*:[^\s@]*@")
QUERY_IN_URL = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")
SHORTEST_SECRET = 6
LONGEST_MESSAGE = 600


def check_destination(destination: str) -> None:
    """Refuses a destination that cannot work. It asks no server, so it cannot tell whether credentials are valid."""
    refuse_credentials(destination)
    if destination.startswith(HUB):
        _check_hub(destination)
    elif "://" not in destination or destination.startswith("file://"):
        _check_folder(destination)
    else:
        check_drivers(destination)


def copy_files(folder: RunFolder, names: list[str], destination: str) -> str:
    """Copies those of `names` that the run's folder has, over any earlier copy, and returns where they are."""
    where = f"{destination.removesuffix('/')}/{folder.run_id}"
    try:
        check_destination(destination)
        files = {path.relative_to(folder.path).as_posix(): path for path in _files(folder, names)}
        if files and destination.startswith(HUB):
            _commit(files, destination.removeprefix(HUB).rstrip("/"), folder.run_id)
        elif files:
            _copy(files, where)
    except Exception as error:  # each driver has errors of its own
        cause = str(error) if isinstance(error, ConfigError) else f"{where}: {type(error).__name__}: {error}"
        # The cause is not chained, since a driver's own error may quote a signed URL.
        raise ExportError(
            f"The copy failed. {without_secrets(cause).rstrip('.')}.\nThe results are safe in {folder.path}."
        ) from None
    return where


def _check_hub(destination: str) -> None:
    from huggingface_hub import get_token
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    match = HUB_REPOSITORY.fullmatch(destination)
    try:
        validate_repo_id(match[1] if match else "")
    except ValueError:
        raise ConfigError(f"copy_to {destination}: a model repository is written {HUB}OWNER/NAME.") from None
    if not get_token():
        raise ConfigError(
            f"copy_to {destination} cannot work without a Hub token. "
            "Set HF_TOKEN to one that can write, or run `hf auth login`."
        )


def _check_folder(destination: str) -> None:
    # Path.expanduser would raise for a user who does not exist.
    path = Path(os.path.expanduser(destination.removeprefix("file://")))  # noqa: PTH111
    if not path.is_absolute():
        raise ConfigError(f"copy_to {destination!r}: give an absolute path, or a URL such as s3://BUCKET.")
    nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
    if not (os.access(nearest, os.W_OK) and nearest.is_dir()):
        raise ConfigError(f"copy_to {destination}: {nearest} is not a folder that can be written to.")


def check_drivers(destination: str, setting: str = "copy_to") -> None:
    for link in destination.split("::"):  # fsspec chains them, as in simplecache::s3://BUCKET
        protocol = link.partition("://")[0]
        try:
            fsspec.get_filesystem_class(protocol)
        except ValueError:
            raise ConfigError(
                f"{setting} {destination}: fsspec knows no protocol {protocol!r}. Common ones are s3, gs, az and sftp."
            ) from None
        except ImportError as error:
            package = getattr(error.__cause__, "name", None) or "a driver"
            raise ConfigError(
                f"{setting} {destination}: {protocol} needs {package}, which is not installed in Rungway's "
                f"environment ({error})."
            ) from None


def _files(folder: RunFolder, names: list[str]) -> Iterator[Path]:
    for name in names:
        top = folder.path / name
        for path in (top, *sorted(top.rglob("*"))):
            is_half_written = any(part.endswith(".partial") for part in path.relative_to(folder.path).parts)
            if path.is_file() and not is_half_written:
                yield path


def _copy(files: dict[str, Path], where: str) -> None:
    store, root = fsspec.url_to_fs(where)
    targets = {name: f"{root}/{name}" for name in files}
    for parent in sorted({target.rpartition("/")[0] for target in targets.values()}):
        store.makedirs(parent, exist_ok=True)
    for name, path in files.items():
        store.put_file(str(path), targets[name])  # `put` would take a name that holds [ or * for a pattern.
    store.invalidate_cache()
    for name, path in files.items():
        size_there, size_here = store.size(targets[name]), path.stat().st_size
        if size_there != size_here:
            raise OSError(f"{name} has {size_there} bytes there, and {size_here} here")


def _commit(files: dict[str, Path], repository: str, run_id: str) -> None:
    from huggingface_hub import CommitOperationAdd, HfApi

    hub = HfApi()
    additions = [CommitOperationAdd(f"{run_id}/{name}", path) for name, path in files.items()]
    hub.create_repo(repository, private=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*about to commit a data file")  # the predictions belong with their model
        hub.create_commit(repository, additions, commit_message=f"Add run {run_id}")


def without_secrets(message: str) -> str:
    from huggingface_hub import get_token

    settings = [os.environ, *(options for options in fsspec.config.conf.values() if isinstance(options, dict))]
    secrets = [str(value) for source in settings for name, value in source.items() if SECRET_NAME.search(name)]
    for secret in sorted([*secrets, get_token() or ""], key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            message = message.replace(secret, "***")
    message = LOGIN_IN_URL.sub("***@", message)
    one_line = " ".join(message.split())
    return QUERY_IN_URL.sub("?***", one_line)[:LONGEST_MESSAGE]
