"""Amounts and times as people and spreadsheets write them. Each parser raises ValueError with the cause."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

CURRENCY = re.compile(r"^(US\$|\$|USD)|(\$|USD)$", re.IGNORECASE)
GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")
SHAPES = {
    ".": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+|(?=\.\d))(\.\d*)?([eE][+-]?\d{1,2})?"),
    ",": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+|(?=,\d))(,\d*)?([eE][+-]?\d{1,2})?"),
}
PLAIN_DECIMAL = re.compile(r"0\.\d+|\d+\.(\d\d?|\d{4,})")
COMPACT_TIME = re.compile(r"\d{8}T\d{6}Z")
NUMERIC_DATE = re.compile(
    r"(?P<a>\d{1,4})(?P<mark>[./-])(?P<b>\d{1,2})(?P=mark)(?P<c>\d{1,4})\.?"
    r"(?:[ T,]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d))?\s*(?P<half>[AP]M)?)?",
    re.IGNORECASE,
)
NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y")


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers and dates, going by its cells that can be read only one way."""

    decimal_mark: str | None = "."
    """None when the file gives no evidence, or conflicting evidence."""
    day_first: bool | None = None

    @classmethod
    def of(cls, numbers: Iterable[str], times: Iterable[str], delimiter: str) -> "Notation":
        marks = {next(iter(readings)) for text in set(numbers) if len(readings := _readings(text)) == 1}
        if not marks and delimiter == ",":
            marks = {"."}
        dates = [date for text in times if (date := NUMERIC_DATE.fullmatch(text.strip())) and len(date["a"]) <= 2]
        orders = {int(date["a"]) > 12 for date in dates if max(int(date["a"]), int(date["b"])) > 12}
        return cls(marks.pop() if len(marks) == 1 else None, orders.pop() if len(orders) == 1 else None)

    def number(self, text: str) -> Decimal | None:
        if not text.strip():
            return None
        readings = _readings(text)
        if not readings:
            raise ValueError("is not a number")
        if self.decimal_mark in readings:
            return readings[self.decimal_mark]
        if len(set(readings.values())) > 1:
            raise ValueError(f"could be {readings['.']} or {readings[',']}; write it with two or four decimals")
        return next(iter(readings.values()))

    def format(self, number: Decimal) -> str:
        """Never with three decimals, which a spreadsheet's user could take for thousands."""
        whole, _, decimals = f"{number:f}".partition(".")
        decimals = decimals.rstrip("0").ljust(2, "0")
        return f"{whole}{self.decimal_mark or '.'}{decimals}{'0' if len(decimals) == 3 else ''}"

    def time(self, text: str, *, exact: bool) -> datetime:
        """A date that reads both day-first and month-first is refused only when `exact` says that it matters."""
        text = text.strip()
        if date := NUMERIC_DATE.fullmatch(text):
            return self._numeric_time(date, exact)
        inside = COMPACT_TIME.search(text)  # some tools write a run id where the time belongs
        with suppress(ValueError):
            moment = datetime.fromisoformat(inside[0] if inside else text.removesuffix(" UTC"))
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        for day in NAMED_MONTHS:
            for clock in ("", " %H:%M", " %H:%M:%S"):
                with suppress(ValueError):
                    return datetime.strptime(text, day + clock).replace(tzinfo=UTC)
        raise ValueError("is not a date; write it as 2026-03-21 or 2026-03-21T09:15:00Z")

    def _numeric_time(self, date: re.Match[str], exact: bool) -> datetime:
        first, second, third = int(date["a"]), int(date["b"]), int(date["c"])
        if len(date["a"]) == 4:
            year, month, day = first, second, third
        else:
            day_first = True if date["mark"] == "." else first > 12 if max(first, second) > 12 else self.day_first
            if day_first is None and first != second and exact:
                raise ValueError("could be day-first or month-first; write it as 2026-03-21")
            day, month = (first, second) if day_first else (second, first)
            year = third + 2000 if third < 100 else third
        hour = int(date["hour"] or 0)
        if date["half"]:
            hour = hour % 12 + (12 if date["half"].upper() == "PM" else 0)
        try:
            return datetime(year, month, day, hour, int(date["minute"] or 0), int(date["second"] or 0), tzinfo=UTC)
        except ValueError:
            raise ValueError("is not a date on the calendar") from None


def _readings(text: str) -> dict[str, Decimal]:
    """The value under each decimal mark that the text fits."""
    if PLAIN_DECIMAL.fullmatch(text):  # nearly every cell, and the whole ledger is read for each reservation
        return {".": Decimal(text)}
    bare = GROUPING.sub("", CURRENCY.sub("", text.strip()).strip())
    return {
        mark: Decimal(bare.replace("," if mark == "." else ".", "").replace(mark, "."))
        for mark, shape in SHAPES.items()
        if shape.fullmatch(bare)
    }
