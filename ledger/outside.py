"""Books costs that no lease of ours accounts for: typed ones, runpod-deploy's manifests, and logs of API calls."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from rungway.data.decoding import read_text
from rungway.data.errors import DataError
from rungway.data.formats.json_rows import parse_json
from rungway.data.table import Table, as_text, column_key
from rungway.files import defuse
from rungway.ledger.books import SHEET_FACT, Books
from rungway.ledger.cells import COMPACT_TIME, Notation
from rungway.ledger.costs import take_in
from rungway.ledger.money import MICRO
from rungway.ledger.rollup import current_sheet
from rungway.ledger.schema import validate
from rungway.ledger.sheet import Sheet, format_timestamp

MANIFEST_NAME = "runpod_deploy_pull_manifest.json"
RUNPOD_DEPLOY = "runpod-deploy:"
TIME_KEYS = ("timestamp", "time", "ts", "created_at", "created", "date")
BILLED_KEYS = ("actual_cost_usd",)
COST_KEYS = ("cost_usd", "est_cost_usd", "estimated_cost_usd", "total_cost_usd", "response_cost", "total_cost", "cost")
TARGET_KEYS = ("target", "model")


@dataclass(frozen=True)
class OutsideCost:
    when: datetime
    target: str
    usd: Decimal
    billed: bool = False
    gpu_hours: Decimal | None = None
    api_calls: int = 0
    notes: str = ""
    source: str | None = None
    """Where an imported cost came from, so that it is never booked twice."""


def book(books: Books, costs: Sequence[OutsideCost]) -> None:
    books.share()
    with books.lock():
        _append_and_save(books, current_sheet(books), costs)
    books.share()


def _append_and_save(books: Books, sheet: Sheet, costs: Sequence[OutsideCost]) -> None:
    """The caller holds the ledger's lock."""
    number = sheet.notation.format
    for cost in costs:
        amount_column = "actual_cost_usd" if cost.billed else "est_cost_usd"
        cells = {
            "timestamp": format_timestamp(cost.when),
            "target": defuse(cost.target),
            amount_column: number(cost.usd),
            "gpu_hours": "" if cost.gpu_hours is None else number(cost.gpu_hours),
            "api_calls": str(cost.api_calls),
            "notes": defuse(cost.notes),
        }
        if cost.source:
            cells["source"] = defuse(cost.source)
        sheet.update(sheet.append(), cells)
    entries = validate(sheet)  # We never write what the next read would refuse.
    digest = sheet.save()
    take_in(books.journal, sheet, entries)
    books.journal.set_facts({SHEET_FACT: digest})


@dataclass
class Imported:
    added: int = 0
    added_usd: Decimal = Decimal(0)
    already_booked: int = 0
    unknown_cost: list[str] = field(default_factory=list)
    """Unknown is not zero, so these are named and not booked."""


@dataclass
class _Booked:
    """What the CSV has from one source."""

    usd: Decimal = Decimal(0)
    api_calls: int = 0


def import_paths(books: Books, paths: Sequence[Path]) -> Imported:
    """Imports all or nothing: every record is read before the ledger is touched."""
    result = Imported()
    found = []
    for path in paths:
        for file in _files(path):
            found += _costs_in_file(file, result.unknown_cost)

    books.share()
    with books.lock():
        sheet = current_sheet(books)
        new = _not_yet_booked(found, _booked_by_source(sheet))
        if new or not books.csv.exists():
            _append_and_save(books, sheet, new)
    books.share()
    result.added = len(new)
    result.added_usd = sum((cost.usd for cost in new), Decimal(0))
    result.already_booked = len(found) - len(new)
    return result


def _booked_by_source(sheet: Sheet) -> dict[str, _Booked]:
    booked: dict[str, _Booked] = defaultdict(_Booked)
    for row, source, time in zip(validate(sheet), sheet.column("source"), sheet.column("timestamp"), strict=True):
        # Ledgers kept beside runpod-deploy have its run id where the time belongs.
        key = source.strip() or RUNPOD_DEPLOY + (row.run_id or time.strip())
        booked[key].usd += row.cost_usd
        booked[key].api_calls += int(row.api_calls or 0)
    return dict(booked)


def _not_yet_booked(costs: list[OutsideCost], booked: dict[str, _Booked]) -> list[OutsideCost]:
    """A log that has grown, or was corrected upwards, adds only the difference. What is new is added to `booked`."""
    new = []
    for cost in costs:
        source = str(cost.source)
        before = booked.get(source, _Booked())
        is_log = cost.api_calls > 0
        has_grown = cost.usd > before.usd or cost.api_calls > before.api_calls
        if source in booked and not (is_log and has_grown):
            continue
        more_usd = max(cost.usd - before.usd, Decimal(0))
        more_calls = max(cost.api_calls - before.api_calls, 0)
        new.append(replace(cost, usd=more_usd, api_calls=more_calls))
        booked[source] = _Booked(max(before.usd, cost.usd), max(before.api_calls, cost.api_calls))
    return new


def _costs_in_file(path: Path, unknown_cost: list[str]) -> list[OutsideCost]:
    """Adds the name of each record that has no cost to `unknown_cost`."""
    table = parse_json(read_text(path), str(path))
    if path.name == MANIFEST_NAME or {"run_id", "pulled_at_utc"} <= set(table.columns):
        return _costs_in_manifest(table, unknown_cost)
    return _costs_in_api_log(table, unknown_cost)


def _files(path: Path) -> list[Path]:
    if path.suffix.lower() in (".csv", ".tsv"):
        raise DataError(f"{path}: only runpod-deploy manifests and JSON Lines logs of API calls can be imported.")
    if not path.is_dir():
        return [path]
    if manifests := sorted(path.rglob(MANIFEST_NAME)):
        return manifests
    raise DataError(f"{path}: there is no {MANIFEST_NAME} in this folder. Name a log of API calls by its file.")


class _JsonRecord:
    """Each method takes the keys under which a value may be, and reads the first that has one."""

    def __init__(self, where: str, cells: dict[str, object]) -> None:
        self.where = where
        self._cells = {column_key(key): as_text(value).strip() for key, value in cells.items()}

    def text(self, *keys: str) -> str:
        return next((self._cells[key] for key in keys if self._cells.get(key)), "")

    def amount(self, *keys: str) -> Decimal | None:
        try:
            amount = Notation().number(self.text(*keys))
        except ValueError as error:
            raise DataError(f"{self.where}: the amount {self.text(*keys)!r} {error}.") from None
        if amount is not None and amount < 0:
            raise DataError(f"{self.where}: the amount {amount} is negative.")
        return amount

    def time(self, *keys: str) -> datetime:
        text = self.text(*keys)
        whole, _, _ = text.partition(".")
        try:
            if whole.isdigit() and len(whole) in (10, 13):  # It is Unix time, in seconds or milliseconds.
                return datetime.fromtimestamp(int(whole[:10]), UTC)
            return Notation().time(text, exact=True)
        except ValueError as error:
            cause = f"{text!r} {error}" if text else f"is missing; give one of {', '.join(keys)}"
            raise DataError(f"{self.where}: the time {cause}.") from None


def _costs_in_manifest(table: Table, unknown_cost: list[str]) -> list[OutsideCost]:
    cells = dict(zip(table.columns, table.rows[0], strict=True)) if table.rows else {}
    manifest = _JsonRecord(table.source, cells)
    run_id = manifest.text("run_id")
    if len(table.rows) != 1 or not run_id:
        raise DataError(f"{table.source}: a manifest is one object with a run_id.")
    seconds = manifest.amount("wall_time_sec")
    rate = manifest.amount("gpu_price_per_hour_usd")
    hours = None if seconds is None else (seconds / 3600).quantize(MICRO)
    usd = manifest.amount("estimated_cost_usd")
    if usd is None and hours is not None and rate is not None:
        usd = (hours * rate).quantize(MICRO)
    if usd is None:
        unknown_cost.append(run_id)
        return []
    when = manifest.time("run_id" if COMPACT_TIME.search(run_id) else "pulled_at_utc")
    details = [manifest.text(key) for key in ("gpu_id", "datacenter_id", "pod_id")]
    notes = " ".join(filter(None, details))
    target = manifest.text("job_name") or "runpod-deploy"
    return [OutsideCost(when, target, usd, gpu_hours=hours, notes=notes, source=RUNPOD_DEPLOY + run_id)]


def _costs_in_api_log(table: Table, unknown_cost: list[str]) -> list[OutsideCost]:
    """Gives one cost for each day and target."""
    if not table.matching([*BILLED_KEYS, *COST_KEYS]):
        raise DataError(f"{table.source}: no call has a cost. Give each line a `timestamp` and a `cost_usd`.")
    # A log is known by its first call, which survives renaming and appending.
    first_call = {key: value for key, value in zip(table.columns, table.rows[0], strict=True) if value is not None}
    log_id = hashlib.sha256(json.dumps(first_call, sort_keys=True).encode()).hexdigest()[:12]
    days: dict[str, OutsideCost] = {}
    for index, row in enumerate(table.rows):
        call = _JsonRecord(table.where(index), dict(zip(table.columns, row, strict=True)))
        usd = call.amount(*BILLED_KEYS, *COST_KEYS)
        if usd is None:
            unknown_cost.append(call.where)
            continue
        when = call.time(*TIME_KEYS)
        target = call.text(*TARGET_KEYS) or "api"
        billed = bool(call.text(*BILLED_KEYS))
        source = f"api-log:{log_id}:{when:%Y-%m-%d}:{'billed' if billed else 'estimate'}:{target}"
        if source not in days:
            notes = Path(table.source).name
            days[source] = OutsideCost(
                when, target, Decimal(0), billed, gpu_hours=Decimal(0), notes=notes, source=source
            )
        day = days[source]
        days[source] = replace(day, usd=day.usd + usd, api_calls=day.api_calls + 1)
    return list(days.values())
