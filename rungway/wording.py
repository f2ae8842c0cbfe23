"""How paths, times and metrics are written, in the terminal, the reports and the UI alike."""

import os
import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from pathlib import Path

METRIC_NAMES = {
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "accuracy": "accuracy",
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "spearman": "Spearman",
    "kappa": "quadratic kappa",
    "mae": "MAE",
}
RATE_NAMES = {
    "coverage": "Texts answered",
    "precision": "Precision",
    "recall": "Recall",
    "fpr": "False-positive rate",
    "in_scope_accuracy": "Answered and right",
    "unknown_turned_away": "Unknown texts rejected",
}
# These are control characters, overrides of the writing direction, and the surrogates of a file name that is not UTF-8.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def metric_heading(metric: str) -> str:
    name = METRIC_NAMES[metric]
    return name[0].upper() + name[1:]


def metrics_beside(metric: str, scored: Collection[str]) -> list[str]:
    """Names the metrics that a table of rungs shows beside the main one. With one label a text, that is enough."""
    if "mae" in scored or "micro_f1" in scored:
        return [
            name for name in ("macro_f1", "micro_f1", "spearman", "kappa", "mae") if name in scored and name != metric
        ]
    return []


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def short(path: str | Path) -> str:
    """Gives the path relative to the current folder, if it is beneath it."""
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else str(path)


def counted(number: float, noun: str, plural: str | None = None) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{significant(number, 4)} {plural or noun + 's'}"


def significant(amount: float, digits: int = 2) -> str:
    """Rounds the fraction to that many significant digits. Unlike the format `g`, it never writes 150 as 1.5e+02."""
    if abs(amount) >= 10 ** (digits - 1):
        return f"{amount:,.0f}"
    return f"{Decimal(f'{amount:.{digits}g}'):,f}"


def in_turn(names: list[str]) -> str:
    """Joins names as in "a, b and c"."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    if minutes:
        return f"{minutes}m {seconds:02}s"
    return f"{seconds}s"


def amount_of_data(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return counted(round(size), "byte")


def span(interval: Sequence[float], between: str = "-") -> str:
    """No number of rows makes a score certain, so its interval never reads 1.000 to 1.000."""
    low, high = interval
    if 0 <= low <= high <= 1:
        low, high = min(low, 0.999), max(high, 0.001)
    return f"{low:.3f}{' to ' if low < 0 else between}{high:.3f}"


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    places = 2 if min(share, 1 - share) < 0.01 else 1
    shown = min(max(100 * share, 0.01), 99.99) if 0 < share < 1 else 100 * share
    return f"{round(shown, places):g}%"
