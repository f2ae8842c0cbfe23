"""Amounts and times as people and spreadsheets write them. Each parser raises ValueError with the cause."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from dateutil.parser import parse

CURRENCY = re.compile(r"^(US\$|\$|USD)|(\$|USD)$", re.IGNORECASE)
GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")
NUMBER_BY_DECIMAL_MARK = {
    ".": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+|(?=\.\d))(\.\d*)?([eE][+-]?\d{1,2})?"),
    ",": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+|(?=,\d))(,\d*)?([eE][+-]?\d{1,2})?"),
}
PLAIN_DECIMAL = re.compile(r"0\.\d+|\d+\.(\d\d?|\d{4,})")
COMPACT_TIME = re.compile(r"\d{8}T\d{6}Z")
NUMERIC_DATE = re.compile(r"(?<![\d.:/-])(?P<first>\d\d?)(?P<mark>[./ -])(?P<second>\d\d?)(?P=mark)\d")
NO_SURE_ORDER = re.compile(r"\d+$|(3[2-9]|[4-9]\d)[./ -]")  # Examples are 010226 and 32/03/04.
NEEDLESS_PM = re.compile(r"((?<![\d:])(1[3-9]|2[0-3]):[\d:]+)\s*PM", re.IGNORECASE)
# dateutil takes what a text lacks from a default, so a whole date reads the same under both of these.
DEFAULT_DAYS = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers and dates, going by its cells that can be read only one way."""

    decimal_mark: str | None = "."
    """It is None if the file gives no evidence, or conflicting evidence."""
    day_first: bool | None = None

    @classmethod
    def of(cls, numbers: Iterable[str], times: Iterable[str], delimiter: str) -> "Notation":
        return cls(_decimal_mark_of(numbers, delimiter), _day_first_in(times))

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
        """Never writes three decimals, which a spreadsheet's user could take for thousands."""
        whole, _, decimals = f"{number:f}".partition(".")
        decimals = decimals.rstrip("0").ljust(2, "0")
        if len(decimals) == 3:
            decimals += "0"
        return f"{whole}{self.decimal_mark or '.'}{decimals}"

    def time(self, text: str, *, exact: bool) -> datetime:
        """A date that reads both day-first and month-first is refused only when `exact` says that it matters."""
        compact = COMPACT_TIME.search(text)  # Some tools' ledgers have a run id here, with the time inside it.
        text = compact.group() if compact else text.strip()
        day_first = self._day_comes_first(text, exact)
        with suppress(ValueError):  # This reads nearly every cell, and is a hundred times faster than dateutil.
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        if not NO_SURE_ORDER.match(text):
            plain = NEEDLESS_PM.sub(r"\1", text)
            with suppress(ValueError, ArithmeticError):
                moments = {parse(plain, dayfirst=day_first, default=day, tzinfos=_offset) for day in DEFAULT_DAYS}
                if len(moments) == 1:
                    return moments.pop().astimezone(UTC)
        raise ValueError("is not a date on the calendar; write it as 2026-03-21 or 2026-03-21T09:15:00Z")

    def _day_comes_first(self, text: str, exact: bool) -> bool:
        date = NUMERIC_DATE.search(text)
        if not date:
            return False
        if date["mark"] == ".":
            return True
        day_first = _day_first_by_size(date)
        if day_first is None:
            day_first = self.day_first
        if day_first is None and exact and int(date["first"]) != int(date["second"]):
            raise ValueError("could be day-first or month-first; write it as 2026-03-21")
        return bool(day_first)


def _decimal_mark_of(numbers: Iterable[str], delimiter: str) -> str | None:
    marks: set[str] = set()
    for text in set(numbers):
        readings = _readings(text)
        if len(readings) == 1:
            marks.update(readings)
    if not marks and delimiter == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None


def _day_first_in(times: Iterable[str]) -> bool | None:
    dates = map(NUMERIC_DATE.search, times)
    orders = {_day_first_by_size(date) for date in dates if date} - {None}
    return orders.pop() if len(orders) == 1 else None


def _day_first_by_size(date: re.Match[str]) -> bool | None:
    """A number above 12 can only be the day. If neither is that large, this gives None."""
    if int(date["first"]) > 12:
        return True
    if int(date["second"]) > 12:
        return False
    return None


def _offset(zone: str | None, seconds: int | None) -> int:
    if zone and seconds is None:  # A name such as CST stands for several zones.
        raise ValueError(zone)
    return seconds or 0


def _readings(text: str) -> dict[str, Decimal]:
    """Gives the value under each decimal mark that the text fits."""
    # Nearly every cell takes this short cut, which matters because a reservation may read the whole ledger.
    if PLAIN_DECIMAL.fullmatch(text):
        return {".": Decimal(text)}
    bare = GROUPING.sub("", CURRENCY.sub("", text.strip()).strip())
    readings = {}
    for mark, shape in NUMBER_BY_DECIMAL_MARK.items():
        if shape.fullmatch(bare):
            thousands_mark = "," if mark == "." else "."
            readings[mark] = Decimal(bare.replace(thousands_mark, "").replace(mark, "."))
    return readings
