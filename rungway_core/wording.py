"""How paths, times and metrics are written, in the terminal, the reports and the UI alike."""

import os
from pathlib import Path

METRIC_NAMES = {"macro_f1": "macro F1", "accuracy": "accuracy"}


def short(path: str | Path) -> str:
    """Gives the path relative to the current folder, if it is beneath it."""
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else str(path)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
