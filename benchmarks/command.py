"""The real command, as the benchmarks call it."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def command_line(project: Path, name: str, *arguments: object) -> list[str]:
    project.mkdir(exist_ok=True)
    return [sys.executable, "-m", "rungway", name, "--project", str(project), "--json", *map(str, arguments)]


def rungway(project: Path, name: str, *arguments: object) -> dict[str, Any]:
    done = subprocess.run(command_line(project, name, *arguments), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"rungway {name} exited with {done.returncode}:\n{done.stderr}")
    return dict(json.loads(done.stdout))
