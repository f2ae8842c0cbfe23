"""Compares a schedule of rungway.yaml with what Prefect holds of it."""

import json
from datetime import UTC, datetime
from typing import Any

from rungway.settings.schema import Schedule
from rungway.wording import counted

CLOCK = "clock"
CAP = "cap_usd"
SCHEDULE = "schedule"
Terms = dict[str, Any]
"""A schedule's parameters that are not empty, and its clock under CLOCK."""


def is_empty(value: object) -> bool:
    """A cap of 0 is a value, and so is a box that is not ticked."""
    return value is None or value in ("", [])


def without_empties(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if not is_empty(value)}


def interval_seconds(schedule: Schedule) -> float:
    return round((schedule.every_minutes or 0) * 60, 3)


def terms_of(schedule: Schedule) -> Terms:
    when = {"cron": schedule.cron} if schedule.cron else {"interval": interval_seconds(schedule)}
    return {CLOCK: {**when, "timezone": schedule.timezone}, **without_empties(schedule.flow_parameters())}


def stored_terms(clock: dict[str, Any], parameters: dict[str, Any]) -> Terms:
    """Takes the fields of one of Prefect's clocks, and leaves out those that rungway.yaml cannot set."""
    when: dict[str, Any] = {key: clock[key] for key in ("cron", "rrule") if key in clock}
    if not when:
        when = {"interval": round(clock["interval"].total_seconds(), 3)}
    return {CLOCK: {**when, "timezone": clock.get("timezone") or "UTC"}, **without_empties(parameters)}


def differences(in_the_file: Terms, in_prefect: Terms) -> list[str]:
    """Either side may have been edited, and nothing tells which."""
    return [
        f"{key} is {shown(in_the_file.get(key))} in rungway.yaml and {shown(in_prefect.get(key))} in Prefect"
        for key in in_the_file | in_prefect
        if in_the_file.get(key) != in_prefect.get(key)
    ]


def is_overtaken(schedule: Schedule, due: datetime) -> bool:
    """Whether the run after the one that was `due` is due as well."""
    return schedule.following(due) <= datetime.now(UTC)


def shown(value: object) -> str:
    if isinstance(value, dict) and "timezone" in value:
        if "interval" in value:
            return f"every {counted(value['interval'] / 60, 'minute')} ({value['timezone']})"
        return f"{value.get('cron') or value.get('rrule')!r} ({value['timezone']})"
    if isinstance(value, float):
        return f"{value:g}"
    return "empty" if value is None else json.dumps(value, ensure_ascii=False)
