"""A job: the same folder of spec, inputs and code on every provider."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from providers import runner


@dataclass(frozen=True)
class Job:
    units: list[str]
    """The work that is fixed at launch, by name: cells, or one command."""
    command: list[str]
    """Runs without a shell."""
    workdir: str = "code"
    in_python: bool = False
    """Whether `command` is arguments for the machine's own Python."""
    files: dict[str, Path | bytes] = field(default_factory=dict)
    """By their path in the job's folder: under `code/`, `inputs/` or `checkpoints/`."""
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Environment variables that are handed to the process and never written down."""
    no_progress_s: float | None = None
    image: str | None = None
    """For providers that start containers; None means their default."""

    def write_to(self, folder: Path) -> None:
        spec = {
            "format_version": runner.FORMAT_VERSION,
            "units": self.units,
            "command": self.command,
            "workdir": self.workdir,
            "in_python": self.in_python,
            "env": self.env,
            "no_progress_s": self.no_progress_s,
        }
        files = {**self.files, runner.SPEC: json.dumps(spec, indent=2).encode(), "runner.py": Path(runner.__file__)}
        for name, source in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, bytes):
                (folder / name).write_bytes(source)
            else:
                shutil.copy(source, folder / name)


def files_under(folder: Path, prefix: str, pattern: str = "**/*") -> dict[str, Path | bytes]:
    paths = (path for path in sorted(folder.glob(pattern)) if path.is_file())
    return {f"{prefix}/{path.relative_to(folder).as_posix()}": path for path in paths}
