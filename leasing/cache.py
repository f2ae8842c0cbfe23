"""Books the downloads that a provider keeps between leases: one row for each cache and month, which grows."""

from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal

from leasing.controller import Controller
from ledger.costs import cost_of_cells, read_costs
from ledger.journal import Journal, Record
from ledger.money import cost_of
from providers.protocol import HasCache, Provider

CACHE, TARGET = "cache", "model-cache"
HOUR = timedelta(hours=1)


def book_cache(controller: Controller, provider: Provider) -> None:
    """Books each hour begun since the last look, at the larger of its sizes then and now."""
    if not isinstance(provider, HasCache):
        return
    name, rate = f"{provider.name}:{provider.cache_name}", provider.cache_hourly_usd()
    last = controller.books.however(lambda journal: journal.records(kind=CACHE, key=name))
    if not (rate or (last and Decimal(last[0].summary))):
        return
    now = controller.time_at(provider)

    def book(journal: Journal) -> None:
        with journal.writing():
            paid_until, earlier_rate = now, Decimal(0)
            with suppress(ValueError):
                [last] = journal.records(kind=CACHE, key=name)
                earlier_rate = Decimal(last.summary)
                paid_until = datetime.fromisoformat(last.body) if earlier_rate else now
            if paid_until > now:
                return
            hours, key = (now - paid_until) // HOUR + 1, f"{CACHE}:{name}:{now:%Y-%m}"
            due, row = cost_of(max(rate, earlier_rate), hours * 3600), next(iter(read_costs(journal, key=key)), None)
            when = datetime.fromisoformat(row.when) if row else now
            cells = {"target": TARGET, "provider": provider.name, "notes": provider.cache_name}
            cost = cost_of_cells(when, **cells, est_cost_usd=due + (row.usd if row else 0))
            cost.key, paid_until = key, paid_until + hours * HOUR
            look = Record(CACHE, name, f"{paid_until:%Y%m%d%H%M%S}", paid_until.isoformat(), summary=str(rate))
            journal.merge([(row.changed_to(cost) if row else cost).record(), look])

    controller.books.however(book)
