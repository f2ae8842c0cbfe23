"""The real command, as the benchmarks call it."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from unittest import mock

from rungway.trainer.rungs.table import RUNGS

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LINEAR = "--rungs", ",".join(rung.name for rung in RUNGS.values() if rung.regulariser)


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    bound: Literal["at least", "at most"]
    target: float

    @property
    def is_missed(self) -> bool:
        if self.bound == "at least":
            return self.value < self.target
        return self.value > self.target


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Gives a folder for throwaway projects. Their journals go with it, and never reach the user's state folder."""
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


def measure(
    benchmark: Callable[[Path, Path], Any], parts: list[str], description: str | None, only_if_named: Sequence[str] = ()
) -> int:
    """`benchmark` takes the data's folder and a project's. Its `parts` are methods that yield figures."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join([*parts, *only_if_named])}.")
    options = parser.parse_args()
    missed = False
    with scratch_folder() as project:
        for part in options.parts or parts:
            run_part = getattr(benchmark(options.folder.resolve(), Path(project)), part)
            for figure in run_part():
                print(f"{figure.what} {figure.value:.4f} ({figure.bound} {figure.target})", flush=True)
                if figure.is_missed:
                    missed = True
    return int(missed)
