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
SHAPES = {
    ".": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+|(?=\.\d))(\.\d*)?([eE][+-]?\d{1,2})?"),
    ",": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+|(?=,\d))(,\d*)?([eE][+-]?\d{1,2})?"),
}
PLAIN_DECIMAL = re.compile(r"0\.\d+|\d+\.(\d\d?|\d{4,})")
COMPACT_TIME = re.compile(r"\d{8}T\d{6}Z")
NUMERIC_DATE = re.compile(r"(?<![\d.:/-])(?P<a>\d\d?)(?P<mark>[./ -])(?P<b>\d\d?)(?P=mark)\d")
NO_SURE_ORDER = re.compile(r"\d+$|(3[2-9]|[4-9]\d)[./ -]")  # 010226, or 32/03/04
NEEDLESS_PM = re.compile(r"((?<![\d:])(1[3-9]|2[0-3]):[\d:]+)\s*PM", re.IGNORECASE)
# dateutil takes what a text lacks from a default, so a whole date reads the same under both of these.
DEFAULT_DAYS = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))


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
        dates = [date for text in times if (date := NUMERIC_DATE.search(text))]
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
        text = inside[0] if (inside := COMPACT_TIME.search(text)) else text.strip()  # a run id, in some tools' ledgers
        day_first = self._day_comes_first(text, exact)
        with suppress(ValueError):  # nearly every cell, and a hundred times quicker than dateutil
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        with suppress(ValueError, ArithmeticError):
            plain = "" if NO_SURE_ORDER.match(text) else NEEDLESS_PM.sub(r"\1", text)
            [moment] = {parse(plain, dayfirst=day_first, default=day, tzinfos=_offset) for day in DEFAULT_DAYS}
            return moment.astimezone(UTC)
        raise ValueError("is not a date on the calendar; write it as 2026-03-21 or 2026-03-21T09:15:00Z")

    def _day_comes_first(self, text: str, exact: bool) -> bool:
        if not (date := NUMERIC_DATE.search(text)):
            return False
        first, second = int(date["a"]), int(date["b"])
        day_first = True if date["mark"] == "." else first > 12 if max(first, second) > 12 else self.day_first
        if day_first is None and first != second and exact:
            raise ValueError("could be day-first or month-first; write it as 2026-03-21")
        return bool(day_first)


def _offset(zone: str | None, seconds: int | None) -> int:
    if zone and seconds is None:  # a name such as CST stands for several zones
        raise ValueError(zone)
    return seconds or 0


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
