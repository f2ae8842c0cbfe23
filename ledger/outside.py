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
from rungway.ledger.books import Books
from rungway.ledger.cells import COMPACT_TIME, Notation
from rungway.ledger.costs import take_in
from rungway.ledger.money import MICRO
from rungway.ledger.rollup import current_sheet
from rungway.ledger.schema import validate
from rungway.ledger.sheet import Sheet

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
        cells = {
            "timestamp": f"{cost.when.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "target": defuse(cost.target),
            "actual_cost_usd" if cost.billed else "est_cost_usd": number(cost.usd),
            "gpu_hours": "" if cost.gpu_hours is None else number(cost.gpu_hours),
            "api_calls": str(cost.api_calls),
            "notes": defuse(cost.notes),
        }
        sheet.update(sheet.append(), cells | ({"source": defuse(cost.source)} if cost.source else {}))
    entries = validate(sheet)  # never write what the next read would refuse
    digest = sheet.save()
    take_in(books.journal, sheet, entries)
    books.journal.set_facts({"sheet": digest})


@dataclass
class Imported:
    added: int = 0
    added_usd: Decimal = Decimal(0)
    already_booked: int = 0
    unknown_cost: list[str] = field(default_factory=list)
    """Unknown is not zero, so these are named and not booked."""


def import_paths(books: Books, paths: Sequence[Path]) -> Imported:
    """All or nothing: every record is read before the ledger is touched."""
    result, found = Imported(), []
    for path in (file for given in paths for file in _files(given)):
        table = parse_json(read_text(path), str(path))
        is_manifest = path.name == MANIFEST_NAME or {"run_id", "pulled_at_utc"} <= set(table.columns)
        found += _manifest(table, result) if is_manifest else _api_calls(table, result)

    books.share()
    with books.lock():
        sheet = current_sheet(books)
        booked: dict[str, tuple[Decimal, int]] = defaultdict(lambda: (Decimal(0), 0))
        for entry, source, time in zip(validate(sheet), sheet.column("source"), sheet.column("timestamp"), strict=True):
            # Ledgers kept beside runpod-deploy have its run id where the time belongs.
            key = source.strip() or RUNPOD_DEPLOY + (entry.run_id or time.strip())
            booked[key] = booked[key][0] + entry.cost_usd, booked[key][1] + int(entry.api_calls or 0)
        new = []
        for cost in found:
            key = str(cost.source)
            if key in booked and not (
                cost.api_calls and (cost.usd > booked[key][0] or cost.api_calls > booked[key][1])
            ):
                result.already_booked += 1
                continue
            usd, calls = booked[key]  # a log that has grown, or was corrected upwards, adds only the difference
            new.append(replace(cost, usd=max(cost.usd - usd, Decimal(0)), api_calls=max(cost.api_calls - calls, 0)))
            booked[key] = max(usd, cost.usd), max(calls, cost.api_calls)
        if new or not books.csv.exists():
            _append_and_save(books, sheet, new)
    books.share()
    result.added, result.added_usd = len(new), sum((cost.usd for cost in new), Decimal(0))
    return result


def _files(path: Path) -> list[Path]:
    if path.suffix.lower() in (".csv", ".tsv"):
        raise DataError(f"{path}: only runpod-deploy manifests and JSON Lines logs of API calls can be imported.")
    if not path.is_dir():
        return [path]
    if manifests := sorted(path.rglob(MANIFEST_NAME)):
        return manifests
    raise DataError(f"{path}: there is no {MANIFEST_NAME} in this folder. Name a log of API calls by its file.")


class _Record:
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
        try:
            if len(whole := text.partition(".")[0]) in (10, 13) and whole.isdigit():  # Unix seconds or milliseconds
                return datetime.fromtimestamp(int(whole[:10]), UTC)
            return Notation().time(text, exact=True)
        except ValueError as error:
            cause = f"{text!r} {error}" if text else f"is missing; give one of {', '.join(keys)}"
            raise DataError(f"{self.where}: the time {cause}.") from None


def _manifest(table: Table, result: Imported) -> list[OutsideCost]:
    record = _Record(table.source, dict(zip(table.columns, table.rows[0], strict=True)) if table.rows else {})
    if len(table.rows) != 1 or not (run_id := record.text("run_id")):
        raise DataError(f"{table.source}: a manifest is one object with a run_id.")
    seconds, rate = record.amount("wall_time_sec"), record.amount("gpu_price_per_hour_usd")
    hours = None if seconds is None else (seconds / 3600).quantize(MICRO)
    usd = record.amount("estimated_cost_usd")
    if usd is None and hours is not None and rate is not None:
        usd = (hours * rate).quantize(MICRO)
    if usd is None:
        result.unknown_cost.append(run_id)
        return []
    when = record.time("run_id" if COMPACT_TIME.search(run_id) else "pulled_at_utc")
    notes = " ".join(filter(None, map(record.text, ("gpu_id", "datacenter_id", "pod_id"))))
    target = record.text("job_name") or "runpod-deploy"
    return [OutsideCost(when, target, usd, gpu_hours=hours, notes=notes, source=RUNPOD_DEPLOY + run_id)]


def _api_calls(table: Table, result: Imported) -> list[OutsideCost]:
    """One row for each day and target. A log is known by its first call, which survives renaming and appending."""
    if not table.matching([*BILLED_KEYS, *COST_KEYS]):
        raise DataError(f"{table.source}: no call has a cost. Give each line a `timestamp` and a `cost_usd`.")
    first = {key: value for key, value in zip(table.columns, table.rows[0], strict=True) if value is not None}
    log = hashlib.sha256(json.dumps(first, sort_keys=True).encode()).hexdigest()[:12]
    days: dict[str, OutsideCost] = {}
    for index, row in enumerate(table.rows):
        call = _Record(table.where(index), dict(zip(table.columns, row, strict=True)))
        if (usd := call.amount(*BILLED_KEYS, *COST_KEYS)) is None:
            result.unknown_cost.append(call.where)
            continue
        when, target, billed = call.time(*TIME_KEYS), call.text(*TARGET_KEYS) or "api", bool(call.text(*BILLED_KEYS))
        source = f"api-log:{log}:{when:%Y-%m-%d}:{'billed' if billed else 'estimate'}:{target}"
        day = days.get(source) or OutsideCost(when, target, Decimal(0), billed, Decimal(0), source=source)
        days[source] = replace(day, usd=day.usd + usd, api_calls=day.api_calls + 1, notes=Path(table.source).name)
    return list(days.values())
