"""The real command, as the benchmarks call it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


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
