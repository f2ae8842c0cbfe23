"""The trainer's side of the runner's contract: its folders, its events and the request to stop."""

import json
import os
import signal
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import Stopped

PROGRESS_EVERY_S = 0.25


@dataclass(kw_only=True)
class Context:
    """What training knows of its surroundings. This one has no files, and tells nobody."""

    rented: bool = False
    wants_gpu: str = ""
    """It is `required` where a GPU is paid for or was asked for, and `expected` where the CPU would be a surprise."""
    crowded: bool = False
    """Whether other cells may be using the same GPU."""
    path_note: Path | None = None
    """Where a worker notes its attention path, so that the next one is tried if this one takes the process down."""
    ruled_out: dict[str, str] = field(default_factory=dict)
    """The attention paths that have taken a process down, each with the reason."""
    stop_requested: bool = False
    _last_progress: float = field(default=0.0, repr=False)

    def raise_if_stopped(self) -> None:
        if self.stop_requested:
            raise Stopped

    def emit(self, event: str, **details: Any) -> None:
        """Records the event for the log."""

    def announce(self, event: str, **details: Any) -> None:
        """Tells the user."""

    def progress(self, phase: str, done: int, total: int, **details: Any) -> None:
        if done in (0, total) or time.monotonic() - self._last_progress >= PROGRESS_EVERY_S:
            self._last_progress = time.monotonic()
            self.emit("progress", phase=phase, done=done, total=total, **details)


@dataclass
class JobContext(Context):
    inputs: Path
    outputs: Path
    checkpoints: Path
    events: Path
    shared: Path | None = None
    """A folder that the machine's other cells and trials see too."""
    gpus: int = 0
    """The job was given this many."""
    job_events: Path | None = None
    """A trial's own events stay on the machine, so it writes those that the user is to see to this file."""
    gpu_index: int = 0
    encoder: Any = field(default=None, repr=False)
    """The job's model, if the process that forked this one has loaded it."""
    _said: set[str] = field(default_factory=set, repr=False)

    @classmethod
    def from_environment(cls, variables: Mapping[str, str] = os.environ) -> "JobContext":
        names = ("INPUT_DIR", "OUTPUT_DIR", "CHECKPOINT_DIR", "EVENTS")
        inputs, outputs, checkpoints, events = (Path(variables[f"RUNGWAY_{name}"]) for name in names)
        return cls(
            inputs,
            outputs,
            checkpoints,
            events,
            rented=variables.get("RUNGWAY_RENTED") == "1",
            gpus=int(variables.get("RUNGWAY_GPU_COUNT", 0)),
            wants_gpu=variables.get("RUNGWAY_WANTS_GPU", ""),
        )

    def stop_on_sigterm(self) -> None:
        """Only sets a flag: the loop picks the moment at which its state is whole."""
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stop_requested", True))

    def emit(self, event: str, **details: Any) -> None:
        _append(self.events, json.dumps({"event": event, **details}))

    def announce(self, event: str, **details: Any) -> None:
        """Tells the user, once for all the cells and trials of the machine."""
        line = json.dumps({"event": event, **details})
        if line in self._said:
            return
        self._said.add(line)
        with suppress(FileExistsError):
            if self.shared:
                (self.shared / f"said-{zlib.crc32(line.encode())}").touch(exist_ok=False)
            _append(self.job_events or self.events, line)


def _append(path: Path, line: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(line + "\n")
