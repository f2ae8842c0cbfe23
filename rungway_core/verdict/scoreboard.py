"""The one table of results, as text cells for the terminal and the report alike."""

from typing import Any

from ledger.money import usd

METRIC_NAMES = {"macro_f1": "macro F1", "accuracy": "accuracy"}


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def scoreboard(result: dict[str, Any]) -> list[list[str]]:
    """The header, then one row for each rung."""
    metric = result["metric"]
    rows = [["Rung", f"Test {METRIC_NAMES[metric]} (95%)", "Gain (95%)", "Time", "Cost"]]
    for rung in result["rungs"]:
        quality, gain = rung["status"], ""
        if rung["metrics"]:
            quality = "{:.3f} ({:.3f}-{:.3f})".format(rung["metrics"][metric], *rung["intervals"][metric])
        if rung["gain"]:
            gain = "{:+.3f} ({:+.3f},{:+.3f})".format(rung["gain"]["value"], *rung["gain"]["interval"])
        spent = [duration(rung["seconds"]), usd(rung["cost_usd"])] if rung["seconds"] else ["", ""]
        rows.append([rung["rung"], quality, gain, *spent])
    return rows
