"""A job: the same folder of spec, inputs and code on every provider."""

import ast
import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from types import ModuleType

from rungway.providers import torch_range
from rungway.providers.machine import layout, runner
from rungway.providers.staging import Data, DataFolder

Files = dict[str, Path | bytes]

PACKAGE = "rungway.providers.machine"
LOADER = """\
import sys, types
package = sys.modules["rungway.providers.machine"] = types.ModuleType("rungway.providers.machine")
for name, source in {sources!r}:
    module = types.ModuleType(name)
    setattr(package, name, module)
    exec(compile(source, name, "exec"), module.__dict__)
"""


@dataclass(frozen=True)
class GpuCheck:
    """What `providers.machine.gpu_check` holds the user's own command to."""

    count: int
    """The GPUs that it was given, which may be none."""
    rented: bool
    allow_cpu: bool = False
    """Only warn of a torch that cannot use a rented GPU, and start the command all the same."""
    patience_s: float = 180
    """How long a rented GPU may go unused before the user is told."""


@dataclass(frozen=True)
class Job:
    units: list[str]
    """The work that is fixed at launch, by name: cells, or one command."""
    command: list[str]
    """Runs without a shell."""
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
    """For a command that may not know of the output folder: if it leaves that empty, pull what it wrote instead."""
    stray_folder: str | None = None
    """Pull those files in any case, in this folder of the outputs."""
    gpu_limit: int | None = None
    """The command sees only this many of the machine's visible GPUs, counted from the first."""
    gpu_check: GpuCheck | None = None
    typed_command: list[str] | None = None
    """The user's own, if `command` may only be what starts it. It tells which Python to install for and to check."""
    in_place: DataFolder = field(default_factory=lambda: DataFolder("", {}))
    """Those of `files` that are the user's originals and no copies. They can change while a machine boots."""
    data: Data = field(default_factory=dict)
    """What the provider stages before the command starts."""
    links: dict[str, str] = field(default_factory=dict)
    """Where each of `data` then is on the machine. A relative path begins at the machine's RUNGWAY_STAGED_DIR."""

    def with_data_at(self, place: Callable[[DataFolder], str]) -> "Job":
        links = {name: f"{place(folder)}/{folder.only}".rstrip("/") for name, folder in self.data.items()}
        return replace(self, links=links)

    def check_sent(self, sha256_of: Callable[[str], str]) -> None:
        """Raises AccountError unless each of `in_place` was sent as the run knows it. Takes paths as in `files`."""
        for name in self.in_place.files:
            self.in_place.check(name, sha256_of(f"code/{name}"))

    def after_installing(self, script: str, machine: str, advice: str) -> "Job":
        """The same job behind a shell script, which may use and change `$python`.

        Neither is run where the machine has a torch that is not supported. The error then has `machine` and `advice`.
        """
        lines = [
            'python="$RUNGWAY_PYTHON"',
            torch_range.by_torch("true", _failing("setup", torch_range.refusal(machine, "$torch", advice))),
            f"{{\n{script}\n}} || {_failing('transient', 'its packages could not be installed')}",
            'exec "$python" "$@"',
        ]
        return replace(self, command=["sh", "-c", "\n".join(lines), "sh", *self.command], in_python=False, packages=[])

    def contents(self) -> Files:
        spec = {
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
            "gpu_check": asdict(self.gpu_check) if self.gpu_check else None,
            "typed_command": self.typed_command,
            "requirements": self.requirements is not None,
            "links": self.links,
        }
        files = {**self.files, **({"inputs/requirements.txt": self.requirements} if self.requirements else {})}
        return {**files, layout.SPEC: json.dumps(spec, indent=2).encode(), layout.RUNNER: one_program(runner).encode()}


def _failing(kind: str, message: str) -> str:
    """Shell that reports an error and exits. Only `$torch` is expanded in the message."""
    event = json.dumps({"event": "error", "kind": kind, "message": message})
    quoted = '"$torch"'.join(map(shlex.quote, event.split("$torch")))
    return f"""{{ printf '%s\\n' {quoted} >> "$RUNGWAY_EVENTS"; exit 1; }}"""


def files_under(folder: Path, prefix: str, pattern: str = "**/*") -> Files:
    """Empty folders are among them."""
    paths = (path for path in sorted(folder.glob(pattern)) if path.is_file() or is_empty_folder(path))
    return {f"{prefix}/{path.relative_to(folder).as_posix()}": path for path in paths}


def is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def mode_of(source: Path | bytes) -> int:
    return layout.PLAIN_MODE if isinstance(source, bytes) else source.stat().st_mode & 0o777 | 0o400


@cache
def one_program(main: ModuleType) -> str:
    """Joins a module of `providers.machine` and those that it imports from there into one program."""
    sources: dict[str, str] = {}

    def add(name: str, module: ModuleType) -> None:
        source = Path(str(module.__file__)).read_text()
        for node in ast.parse(source).body:
            for needed in node.names if isinstance(node, ast.ImportFrom) and node.module == PACKAGE else ():
                if needed.name not in sources:
                    add(needed.name, sys.modules[f"{PACKAGE}.{needed.name}"])
        sources[name] = source

    add("__main__", main)
    return LOADER.format(sources=list(sources.items()))
