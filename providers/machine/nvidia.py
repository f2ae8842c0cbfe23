"""What the NVIDIA driver says of this machine's GPUs. It asks nvidia-smi and not torch, which may not be installed."""

from __future__ import annotations

import os
import subprocess

VISIBLE = "CUDA_VISIBLE_DEVICES"
PATIENCE_S = 20


def query(*fields: str) -> list[list[str]]:
    """One row for each GPU that answers. With one GPU broken, nvidia-smi fails but still lists the others."""
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = ([cell.strip() for cell in line.split(",", len(fields) - 1)] for line in listing.splitlines())
    return [row for row in rows if len(row) == len(fields)]


def visible(*fields: str) -> list[list[str]]:
    """The rows of `query` for the GPUs that CUDA shows to a process with our environment, in that order.

    CUDA takes an index or the beginning of a UUID, and ignores everything from the first entry that names no GPU.
    """
    wanted = os.environ.get(VISIBLE)
    if wanted in ("", "-1"):
        return []
    rows = [row for row in query("index", "uuid", *fields) if row[0].isdigit()]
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
