"""A job: the same folder of spec, inputs and code on every provider."""

import ast
import json
import shlex
import stat
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import cast

from rungway.providers import torch_range
from rungway.providers.machine import layout, loader, runner
from rungway.providers.staging import Data, DataFolder

Files = dict[str, Path | bytes]


@dataclass(frozen=True)
class GpuCheck:
    """How `rungway.providers.machine.gpu_check` checks that the user's own command uses its GPUs."""

    count: int
    """The GPUs that it was given, which may be none."""
    rented: bool
    allow_cpu: bool = False
    """If true, a torch that cannot use a rented GPU brings only a warning, and the command still starts."""
    patience_s: float = 180
    """How long a rented GPU may go unused before the user is told."""


@dataclass(frozen=True)
class Job:
    units: list[str]
    """The work that is fixed at launch, by name: cells, or one command."""
    command: list[str]
    """It runs without a shell."""
    workdir: str = "code"
    in_python: bool = False
    """Whether `command` is arguments for the machine's own Python."""
    files: Files = field(default_factory=dict)
    """The keys are paths in the job's folder, under `code/`, `inputs/` or `checkpoints/`. A folder is made empty."""
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Environment variables that are handed to the process, never written down, and masked in its output."""
    no_progress_s: float | None = None
    image: str | None = None
    """The image applies to providers that start containers; None means their default."""
    packages: list[str] = field(default_factory=list)
    """Pins that `in_python` needs. A provider whose machines may lack them installs them first."""
    requirements: Path | None = None
    """The user's pip requirements. Unless a provider has built them into its image, the machine installs them."""
    keep_stray_files: bool = False
    """If true, and the command leaves the output folder empty, the files that it wrote elsewhere are its results."""
    stray_folder: str | None = None
    """If set, those files are kept in any case, in this folder of the outputs."""
    gpu_limit: int | None = None
    """The command sees only this many of the machine's visible GPUs, counted from the first."""
    gpu_check: GpuCheck | None = None
    typed_command: list[str] | None = None
    """The user's command, if `command` only wraps it. It tells which Python to install for and to check."""
    in_place: DataFolder = field(default_factory=lambda: DataFolder("", {}))
    """Those of `files` that are the user's originals and not copies. They can change while a machine boots."""
    data: Data = field(default_factory=dict)
    """What the provider stages before the command starts."""
    links: dict[str, str] = field(default_factory=dict)
    """Where each of `data` is staged on the machine. A relative path begins at the machine's RUNGWAY_STAGED_DIR."""

    def with_data_at(self, place: Callable[[DataFolder], str]) -> "Job":
        """Gives the job with its `links`. `place` stages one folder, and gives its path on the machine."""
        links = {name: f"{place(folder)}/{folder.only}".rstrip("/") for name, folder in self.data.items()}
        return replace(self, links=links)

    def check_sent(self, sha256_of: Callable[[str], str]) -> None:
        """Raises AccountError if one of `in_place` had changed when it was sent. `sha256_of` takes a key of `files`."""
        for name in self.in_place.files:
            self.in_place.check(name, sha256_of(f"code/{name}"))

    def after_installing(self, script: str, machine: str, advice: str) -> "Job":
        """Gives the same job with a shell script ahead of its command. The script may use and change `$python`.

        Neither is run where the machine has a torch that is not supported. The error then has `machine` and `advice`.
        """
        refuse_torch = _shell_that_fails("setup", torch_range.refusal(machine, "$torch", advice))
        fail_install = _shell_that_fails("transient", "its packages could not be installed")
        lines = [
            'python="$RUNGWAY_PYTHON"',
            torch_range.by_torch("true", refuse_torch),
            f"{{\n{script}\n}} || {fail_install}",
            'exec "$python" "$@"',
        ]
        return replace(self, command=["sh", "-c", "\n".join(lines), "sh", *self.command], in_python=False, packages=[])

    def contents(self) -> Files:
        """Gives everything that is uploaded, by its path in the job's folder."""
        files = dict(self.files)
        if self.requirements:
            files[layout.REQUIREMENTS] = self.requirements
        files[layout.SPEC] = json.dumps(self._spec(), indent=2).encode()
        files[layout.RUNNER] = one_program(runner).encode()
        return files

    def _spec(self) -> layout.JobSpec:
        return {
            "format_version": layout.JOB_VERSION,
            "units": self.units,
            "command": self.command,
            "workdir": self.workdir,
            "in_python": self.in_python,
            "env": self.env,
            "secrets": list(self.secrets),
            "no_progress_s": self.no_progress_s,
            "keep_stray_files": self.keep_stray_files,
            "stray_folder": self.stray_folder,
            "gpu_limit": self.gpu_limit,
            "gpu_check": cast(layout.GpuOrders, asdict(self.gpu_check)) if self.gpu_check else None,
            "typed_command": self.typed_command,
            "requirements": self.requirements is not None,
            "links": self.links,
        }


def _shell_that_fails(kind: str, message: str) -> str:
    """Gives a shell command that reports an error and exits. Only `$torch` is expanded in the message."""
    event = json.dumps({"event": "error", "kind": kind, "message": message})
    quoted = '"$torch"'.join(map(shlex.quote, event.split("$torch")))
    return f"""{{ printf '%s\\n' {quoted} >> "$RUNGWAY_EVENTS"; exit 1; }}"""


def files_under(folder: Path, prefix: str, pattern: str = "**/*") -> Files:
    """Lists the folder's files and its empty folders, each under `prefix`."""
    paths = (path for path in sorted(folder.glob(pattern)) if path.is_file() or is_empty_folder(path))
    return {f"{prefix}/{path.relative_to(folder).as_posix()}": path for path in paths}


def is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def mode_of(source: Path | bytes) -> int:
    """A file keeps its permissions on the machine, except that its owner can always read it."""
    if isinstance(source, bytes):
        return layout.PLAIN_MODE
    return (source.stat().st_mode & 0o777) | stat.S_IRUSR


@cache
def one_program(main: ModuleType) -> str:
    """Joins a module of `rungway.providers.machine` and those that it imports from there into one program.

    The program is the file `loader.py`, and one call that hands it the modules' sources, each after those it imports.
    """
    sources: dict[str, str] = {}

    def add(name: str, module: ModuleType) -> None:
        source = loader.source_of(module)
        for needed in _machine_modules_imported_by(source):
            if needed not in sources:
                add(needed, sys.modules[f"{loader.PACKAGE}.{needed}"])
        sources[name] = source

    add("__main__", main)
    return f"{loader.source_of(loader)}\n\nload({list(sources.items())!r})\n"


def _machine_modules_imported_by(source: str) -> list[str]:
    names = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.ImportFrom) and statement.module == loader.PACKAGE:
            names += [alias.name for alias in statement.names]
    return names
