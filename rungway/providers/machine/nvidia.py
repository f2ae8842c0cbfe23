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
    """Gives its exit code and its output, and hands its process to `started`.

    One that hangs is not waited for, since even SIGKILL may not end it.
    """
    try:
        command = ["nvidia-smi", *arguments]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, errors="replace")
    except OSError:
        return 127, ""
    started(process)
    try:
        output = process.communicate(timeout=PATIENCE_S)[0]
    except subprocess.TimeoutExpired:
        process.kill()
        return 124, ""
    return process.returncode, output


def cuda_version() -> str | None:
    """The newest that the driver supports."""
    found = re.search(r"CUDA Version: (\d+\.\d+)", smi()[1])
    return found[1] if found else None


def query(*fields: str, started: Callable[[Any], None] = lambda process: None) -> list[list[str]]:
    """One row for each GPU that answers. With one GPU broken, nvidia-smi fails but still lists the others."""
    _, listing = smi(f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits", started=started)
    rows = ([cell.strip() for cell in line.split(",", len(fields) - 1)] for line in listing.splitlines())
    return [row for row in rows if len(row) == len(fields)]


def visible(*fields: str, started: Callable[[Any], None] = lambda process: None) -> list[list[str]]:
    """The rows of `query` for the GPUs that CUDA shows to a process with our environment, in that order.

    CUDA takes an index or the beginning of a UUID, and ignores everything from the first entry that names no GPU.
    """
    wanted = os.environ.get(VISIBLE)
    if wanted in NONE:
        return []
    rows = [row for row in query("index", "uuid", *fields, started=started) if row[0].isdigit()]
    chosen = rows if wanted is None else []
    for entry in map(str.strip, wanted.split(",")) if wanted else ():
        named = [row for row in rows if entry == row[0] or (entry.startswith("GPU-") and row[1].startswith(entry))]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return [row[2:] for row in chosen]


def first_visible(count: int) -> str:
    """The value of CUDA_VISIBLE_DEVICES that leaves a process the first `count` of the GPUs that we see."""
    wanted = os.environ.get(VISIBLE)
    return ",".join(map(str, range(count)) if wanted is None else wanted.split(",")[:count])
