"""What the NVIDIA driver says of this machine's GPUs. It asks nvidia-smi and not torch, which may not be installed."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable
from typing import Any

VISIBLE = "CUDA_VISIBLE_DEVICES"
NONE = ("", "-1")
"""The values of that variable which hide every GPU."""
PATIENCE_S = 20


def smi(*arguments: str, started: Callable[[Any], None] = lambda process: None) -> tuple[int, str]:
    """Runs nvidia-smi, hands its process to `started`, and gives its exit code and its output.

    One that hangs is not waited for, since even SIGKILL may not end it.
    """
    try:
        command = ["nvidia-smi", *arguments]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, errors="replace")
    except OSError:
        return 127, ""
    started(process)
    try:
        output, _ = process.communicate(timeout=PATIENCE_S)
    except subprocess.TimeoutExpired:
        process.kill()
        return 124, ""
    return process.returncode, output


def cuda_version() -> str | None:
    """Gives the newest version that the driver supports."""
    _, banner = smi()
    found = re.search(r"CUDA Version: (\d+\.\d+)", banner)
    return found[1] if found else None


def query(*fields: str, started: Callable[[Any], None] = lambda process: None) -> list[list[str]]:
    """Gives a row for each GPU that answers. With one GPU broken, nvidia-smi fails but still lists the others."""
    _, listing = smi(f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits", started=started)
    rows = ([cell.strip() for cell in line.split(",", len(fields) - 1)] for line in listing.splitlines())
    return [row for row in rows if len(row) == len(fields)]


def visible(*fields: str, started: Callable[[Any], None] = lambda process: None) -> list[list[str]]:
    """Gives the rows of `query` for the GPUs that CUDA shows to a process with our environment, in that order."""
    wanted = os.environ.get(VISIBLE)
    if wanted in NONE:
        return []
    rows = [row for row in query("index", "uuid", *fields, started=started) if row[0].isdigit()]
    if wanted is not None:
        rows = _named_by(wanted, rows)
    return [row[2:] for row in rows]


def _named_by(wanted: str, rows: list[list[str]]) -> list[list[str]]:
    """CUDA takes an index or the beginning of a UUID, and ignores everything from the first entry that names no GPU."""
    chosen: list[list[str]] = []
    for entry in map(str.strip, wanted.split(",")):
        named = [row for row in rows if entry == row[0] or (entry.startswith("GPU-") and row[1].startswith(entry))]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen


def first_visible(count: int) -> str:
    """Gives the value of CUDA_VISIBLE_DEVICES that leaves a process the first `count` of the GPUs that we see."""
    wanted = os.environ.get(VISIBLE)
    if wanted is None:
        return ",".join(str(index) for index in range(count))
    return ",".join(wanted.split(",")[:count])
