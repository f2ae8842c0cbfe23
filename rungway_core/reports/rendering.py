"""Fills a template, so that whatever came from users stays text."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from intake.writing import write_text
from ledger.money import usd
from rungway_core.wording import METRIC_NAMES, duration, printable


def write_page(path: Path, template: str, private_folders: list[Path], **facts: Any) -> Path:
    """`private_folders` are cut from the paths in messages, since a page gets passed on."""
    prefixes = sorted({f"{folder}/" for folder in private_folders if folder.parent != folder}, key=len, reverse=True)

    def local(message: str) -> str:
        for prefix in prefixes:
            message = re.sub(rf"(?<![\w./-]){re.escape(prefix)}", "", message)
        return message

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        lstrip_blocks=True,
    )
    environment.filters |= {"local": local, "usd": usd, "duration": _duration, "date": _date, "prose": _prose}
    environment.filters |= {"score": _score, "count": _count, "clip": _clip, "breakable": _breakable}
    environment.filters["metric"] = METRIC_NAMES.__getitem__
    write_text(path, environment.get_template(template).render(facts))
    return path


def _duration(seconds: float) -> str:
    return duration(seconds) if seconds >= 9.95 else f"{seconds:.1f}s"


def _breakable(label: str) -> Markup:
    """Lets a long snake_case label wrap between its words."""
    return Markup("_<wbr>").join(printable(label).split("_"))


def _prose(message: str) -> Markup:
    """Our messages put commands in backticks."""
    pieces = re.split("`([^`]+)`", printable(message))
    return Markup().join(Markup("<code>%s</code>") % piece if at % 2 else piece for at, piece in enumerate(pieces))


def _date(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"


def _score(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def _clip(text: str, length: int) -> str:
    """Not at a space, as Jinja's `truncate` would: Chinese and Thai have none."""
    return text if len(text) <= length else f"{text[:length]}…"
