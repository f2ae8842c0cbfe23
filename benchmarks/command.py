"""The real command, as the benchmarks call it."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from rungway.trainer.rungs.table import RUNGS

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LINEAR = "--rungs", ",".join(rung.name for rung in RUNGS.values() if rung.regulariser)
Figure = tuple[str, float, str, float]
"""What was measured, its value, and whether it must be at least or at most its target."""


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A folder for throwaway projects. Their journals go when it does, and never reach the user's own state folder."""
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory() as state,
        mock.patch.dict(os.environ, XDG_STATE_HOME=state),
    ):
        yield folder


def command_line(project: Path, name: str, *arguments: object) -> list[str]:
    project.mkdir(exist_ok=True)
    return [sys.executable, "-m", "rungway", name, "--project", str(project), "--json", *map(str, arguments)]


def rungway(project: Path, name: str, *arguments: object) -> dict[str, Any]:
    done = subprocess.run(command_line(project, name, *arguments), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"rungway {name} exited with {done.returncode}:\n{done.stderr}")
    return dict(json.loads(done.stdout))


def measure(benchmark: Callable[[Path, Path], Any], parts: list[str], description: str | None) -> int:
    """`benchmark` takes the data's folder and a project's. Its `parts` are methods that yield figures."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(parts)}. Default: all.")
    asked, missed = parser.parse_args(), False
    with scratch_folder() as project:
        for part in asked.parts or parts:
            for what, value, bound, target in getattr(benchmark(asked.folder, Path(project)), part)():
                print(f"{what} {value:.4f} ({bound} {target})", flush=True)
                missed |= value < target if bound == "at least" else value > target
    return int(missed)
