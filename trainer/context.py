"""The trainer's side of the runner's contract: its folders, its events and the request to stop."""

import json
import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PROGRESS_EVERY_S = 0.25


class Stopped(Exception):
    """SIGTERM arrived, and whatever could be saved has been."""


@dataclass
class JobContext:
    inputs: Path
    outputs: Path
    checkpoints: Path
    events: Path
    rented: bool = False
    shared: Path | None = None
    """A folder that the machine's other trials see too."""
    stop_requested: bool = False
    _last_progress: float = field(default=0.0, repr=False)

    @classmethod
    def from_environment(cls) -> "JobContext":
        names = ("INPUT_DIR", "OUTPUT_DIR", "CHECKPOINT_DIR", "EVENTS")
        inputs, outputs, checkpoints, events = (Path(os.environ[f"RUNGWAY_{name}"]) for name in names)
        shared = Path(os.environ["RUNGWAY_SHARED_DIR"]) if "RUNGWAY_SHARED_DIR" in os.environ else None
        return cls(inputs, outputs, checkpoints, events, os.environ.get("RUNGWAY_RENTED") == "1", shared)

    def stop_on_sigterm(self) -> None:
        """Only sets a flag: the loop picks the moment at which its state is whole."""
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stop_requested", True))

    def raise_if_stopped(self) -> None:
        if self.stop_requested:
            raise Stopped

    def emit(self, event: str, **details: Any) -> None:
        with self.events.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, **details}) + "\n")

    def progress(self, phase: str, done: int, total: int, **details: Any) -> None:
        if done in (0, total) or time.monotonic() - self._last_progress >= PROGRESS_EVERY_S:
            self._last_progress = time.monotonic()
            self.emit("progress", phase=phase, done=done, total=total, **details)


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yields a name that the runner never pulls. What is written there, be it a folder, then takes `path`'s place."""
    partial = path.with_name(f"{path.name}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    shutil.rmtree(path, ignore_errors=True)
    partial.replace(path)
