"""Books storage that outlives its leases, such as a provider's cache: one row for each piece and month, which grows."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from rungway.leasing.controller import Controller
from rungway.ledger.costs import STORAGE, Cost, cost_of_cells, read_costs
from rungway.ledger.errors import LedgerError
from rungway.ledger.journal import Journal, Record
from rungway.ledger.money import cost_of
from rungway.providers.protocol import HasCache, Provider

CACHE_TARGET = "model-cache"
HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Storage:
    provider: str
    name: str
    target: str

    @property
    def key(self) -> str:
        return f"{self.provider}:{self.name}"


class _Meter(NamedTuple):
    """How far a piece of storage is booked, and its rate at the last look. The journal has a record of each."""

    booked_until: datetime
    hourly_usd: Decimal

    def record(self, storage: Storage, now: datetime) -> Record:
        """Of two records, the one that is booked further wins, and then the later."""
        rank = f"{self.booked_until:%Y%m%d%H%M%S}{now:%Y%m%d%H%M%S%f}"
        return Record(STORAGE, storage.key, rank, body=self.booked_until.isoformat(), summary=str(self.hourly_usd))


def book_cache(controller: Controller, provider: Provider) -> None:
    """Projects that share a cache each book all of it."""
    if isinstance(provider, HasCache):
        cache = cache_of(provider.name, provider)
        rate = provider.cache_hourly_usd()
        if rate or cache.key in controller.books.with_journal_or_spare(billing_storage):
            book_storage(controller, cache, rate, controller.time_at(provider))


def has_cache(controller: Controller, provider: Provider) -> bool:
    """Says whether the provider had a cache when that was last booked."""
    billing = controller.books.with_journal_or_spare(billing_storage)
    return isinstance(provider, HasCache) and cache_of(provider.name, provider).key in billing


def cache_of(name: str, provider: HasCache) -> Storage:
    return Storage(name, provider.cache_name, CACHE_TARGET)


def billing_storage(journal: Journal) -> dict[str, Decimal]:
    """Gives the hourly rate of each piece that billed when it was last looked at, by its key."""
    rates = {record.key: Decimal(record.summary) for record in journal.records(kind=STORAGE)}
    return {key: rate for key, rate in rates.items() if rate}


def book_storage(
    controller: Controller,
    storage: Storage,
    rate: Decimal,
    now: datetime,
    since: datetime | None = None,
    extra_usd: Decimal = Decimal(0),
) -> None:
    """Books each hour begun since the last look, or `since` it was made, at the larger of its rates then and now."""

    def book(journal: Journal) -> None:
        # Only a journal that is new to this storage goes by the CSV. A row that has grown may have been corrected by
        # its owner, and taking that for hours already booked would leave real hours out.
        is_new = bool(rate) and not journal.records(kind=STORAGE, key=storage.key)
        if is_new:
            with suppress(LedgerError, OSError):  # A damaged CSV must not keep the storage from being booked.
                controller.books.take_in_sheet(journal)
        with journal.writing():
            begins_at = min(since or now, now)
            if is_new and (booked_elsewhere := _booked_in_rows(journal, storage, rate, since)):
                begins_at = min(booked_elsewhere, now + HOUR)
            last = _last_reading(journal, storage, begins_at)
            hours = max((now - last.booked_until) // HOUR + 1, 0)
            if not hours and not extra_usd and rate == last.hourly_usd:
                return
            records = [_Meter(last.booked_until + hours * HOUR, rate).record(storage, now)]
            due = cost_of(max(rate, last.hourly_usd), hours * 3600) + extra_usd
            if due:
                records.append(_cost_of_month(journal, storage, now, due).record())
            journal.merge(records, ties_too=True)

    controller.books.with_journal_or_spare(book)


def _last_reading(journal: Journal, storage: Storage, begins_at: datetime) -> _Meter:
    """Storage that was not billing at the last look is booked from `begins_at`, though never for an hour twice."""
    try:
        [record] = journal.records(kind=STORAGE, key=storage.key)
        last = _Meter(datetime.fromisoformat(record.body), Decimal(record.summary))
    except ValueError:  # There is no record, or none with a time.
        return _Meter(begins_at, Decimal(0))
    if last.hourly_usd:
        return last
    return last._replace(booked_until=max(begins_at, last.booked_until))


def _cost_of_month(journal: Journal, storage: Storage, now: datetime, due: Decimal) -> Cost:
    """Gives this month's cost of the storage, with `due` added."""
    key = f"{STORAGE}:{storage.key}:{now:%Y-%m}"
    cells = {"target": storage.target, "provider": storage.provider, "notes": storage.name}
    booked = read_costs(journal, key=key)
    if not booked:
        return replace(cost_of_cells(now, **cells, est_cost_usd=due), key=key)
    [so_far] = booked
    return so_far.changed_to(cost_of_cells(datetime.fromisoformat(so_far.when), **cells, est_cost_usd=due + so_far.usd))


def _booked_in_rows(journal: Journal, storage: Storage, rate: Decimal, since: datetime | None) -> datetime | None:
    """Says how far another journal had booked the storage, going by the rows that it left in the CSV."""
    rows = [
        (datetime.fromisoformat(cost.when), cost.usd)
        for cost in read_costs(journal)
        if cost.target == storage.target and cost.cells.get("notes") == storage.name
    ]
    if since is None:  # A cache changes its size, so its cost does not tell its hours.
        return max(when for when, _ in rows) + HOUR if rows else None
    booked_usd = sum((usd for when, usd in rows if when >= since.replace(microsecond=0)), Decimal(0))
    return since + int(booked_usd / rate) * HOUR
