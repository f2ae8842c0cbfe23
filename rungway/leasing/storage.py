"""Books storage that outlives its leases, such as a provider's cache: one row for each piece and month, which grows."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from rungway.leasing.controller import Controller
from rungway.ledger.costs import STORAGE, cost_of_cells, read_costs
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


def book_cache(controller: Controller, provider: Provider) -> None:
    if isinstance(provider, HasCache):
        cache, rate = cache_of(provider.name, provider), provider.cache_hourly_usd()
        if rate or cache.key in controller.books.however(billing_storage):
            book_storage(controller, cache, rate, controller.time_at(provider))


def has_cache(controller: Controller, provider: Provider) -> bool:
    """Whether it had one when it was last booked."""
    billing = controller.books.however(billing_storage)
    return isinstance(provider, HasCache) and cache_of(provider.name, provider).key in billing


def cache_of(name: str, provider: HasCache) -> Storage:
    return Storage(name, provider.cache_name, CACHE_TARGET)


def billing_storage(journal: Journal) -> dict[str, Decimal]:
    """The hourly rate of each piece that billed when it was last looked at, by its key."""
    return {record.key: rate for record in journal.records(kind=STORAGE) if (rate := Decimal(record.summary))}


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
        is_new = bool(rate) and not journal.records(kind=STORAGE, key=storage.key)
        if is_new:
            with suppress(LedgerError, OSError):  # a damaged CSV must not keep it from being booked
                controller.books.take_in_sheet(journal)
        with journal.writing():
            paid_until, earlier_rate = min(since or now, now), Decimal(0)
            if is_new and (booked_until := _booked_in_rows(journal, storage, rate, since)):
                paid_until = min(booked_until, now + HOUR)
            with suppress(ValueError):
                [last] = journal.records(kind=STORAGE, key=storage.key)
                earlier_rate, booked_until = Decimal(last.summary), datetime.fromisoformat(last.body)
                paid_until = booked_until if earlier_rate else max(paid_until, booked_until)
            hours = max((now - paid_until) // HOUR + 1, 0)
            if not (hours or extra_usd or rate != earlier_rate):
                return
            key, paid_until = f"{STORAGE}:{storage.key}:{now:%Y-%m}", paid_until + hours * HOUR
            rank = f"{paid_until:%Y%m%d%H%M%S}{now:%Y%m%d%H%M%S%f}"
            records = [Record(STORAGE, storage.key, rank, paid_until.isoformat(), summary=str(rate))]
            if due := cost_of(max(rate, earlier_rate), hours * 3600) + extra_usd:
                row = next(iter(read_costs(journal, key=key)), None)
                cells = {"target": storage.target, "provider": storage.provider, "notes": storage.name}
                when = datetime.fromisoformat(row.when) if row else now
                cost = cost_of_cells(when, **cells, est_cost_usd=due + (row.usd if row else 0))
                cost.key = key
                records.append((row.changed_to(cost) if row else cost).record())
            journal.merge(records, ties_too=True)

    controller.books.however(book)


def _booked_in_rows(journal: Journal, storage: Storage, rate: Decimal, since: datetime | None) -> datetime | None:
    """How far another journal had booked it, going by the rows that it left in the CSV."""
    rows = [
        (datetime.fromisoformat(cost.when), cost.usd)
        for cost in read_costs(journal)
        if (cost.cells.get("target"), cost.cells.get("notes")) == (storage.target, storage.name)
    ]
    if since is None:  # a cache changes its size, so its cost does not tell its hours
        return max(when for when, _ in rows) + HOUR if rows else None
    booked = sum((usd for when, usd in rows if when >= since.replace(microsecond=0)), Decimal(0))
    return since + int(booked / rate) * HOUR
