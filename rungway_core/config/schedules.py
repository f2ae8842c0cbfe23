"""A schedule has two authors, rungway.yaml and Prefect's UI. This merges them, against what was last registered."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from rungway_core.config.settings import Schedule

CLOCK, CAP = "clock", "cap_usd"
Terms = dict[str, Any]
"""A schedule's parameters, and its clock under CLOCK."""


@dataclass
class Merged:
    terms: Terms = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def variable_of(name: str) -> str:
    """Names the Prefect variable that holds what was last registered of a schedule. Every worker can read it."""
    return f"rungway-schedule-{name}"


def terms_of(schedule: Schedule) -> Terms:
    when = {"cron": schedule.cron} if schedule.cron else {"interval": round((schedule.every_minutes or 0) * 60, 3)}
    return {CLOCK: {**when, "timezone": schedule.timezone}, **schedule.flow_parameters()}


def clock_of(prefects: dict[str, Any]) -> dict[str, Any]:
    """Takes the fields of one of Prefect's schedules, and leaves out those that rungway.yaml cannot set."""
    clock: dict[str, Any] = {key: prefects[key] for key in ("cron", "rrule") if key in prefects}
    clock = clock or {"interval": round(prefects["interval"].total_seconds(), 3)}
    return {**clock, "timezone": prefects.get("timezone") or "UTC"}


def is_overtaken(clock: dict[str, Any], due: datetime) -> bool:
    """Whether the run after the one that was `due` is due as well. Only the UI can set a clock that is not known."""
    minutes, cron = clock.get("interval", 0) / 60 or None, clock.get("cron")
    with suppress(ValueError):
        schedule = Schedule(name="edited", cron=cron, every_minutes=minutes, timezone=clock["timezone"])
        return schedule.following(due) <= datetime.now(UTC)
    return False


def merge_terms(registered: Terms | None, ours: Terms, theirs: Terms, default_cap: float) -> Merged:
    """Keeps what only the UI has changed. Where both have, rungway.yaml wins, unless the UI's cap is the stricter.

    `ours` is from rungway.yaml and `theirs` from the server. With nothing `registered`, both count as changed.
    """
    merged = Merged()
    for key in {**ours, **theirs}:
        own, edited = ours.get(key), theirs.get(key)
        if own == edited:
            value = own
        elif registered is not None and edited == registered.get(key):
            value = own
            if key == CAP and _cap(own, default_cap) > _cap(edited, default_cap):
                merged.notes.append(f"{CAP} goes up from {shown(edited)} to {shown(own)}, as rungway.yaml now says.")
        elif registered is not None and own == registered.get(key):
            value = edited
            merged.notes.append(f"{key} stays {shown(edited)}, as set in the UI. In rungway.yaml it is {shown(own)}.")
        elif key == CAP and _cap(edited, default_cap) < _cap(own, default_cap):
            value = edited
            merged.notes.append(
                f"{CAP} stays {shown(edited)}, since that is stricter than rungway.yaml's {shown(own)}."
            )
        else:
            value = own
            merged.notes.append(f"{key} was {shown(edited)} in the UI, and is replaced by rungway.yaml's {shown(own)}.")
        if value is not None:
            merged.terms[key] = value
    return merged


def shown(value: object) -> str:
    if isinstance(value, dict) and "timezone" in value:
        if "interval" in value:
            return f"every {value['interval'] / 60:g} minutes"
        return f"{value.get('cron') or value.get('rrule')!r} ({value['timezone']})"
    if isinstance(value, float):
        return f"{value:g}"
    return "empty" if value is None else json.dumps(value, ensure_ascii=False)


def _cap(value: float | None, default: float) -> float:
    return default if value is None else value
