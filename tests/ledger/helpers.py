from datetime import UTC, datetime, timedelta
from decimal import Decimal

from rungway.ledger.balance import read_balance
from rungway.ledger.books import Books
from rungway.ledger.leases import Lease
from rungway.ledger.settings import BudgetSettings

NOW = datetime(2026, 3, 25, 12, tzinfo=UTC)


def books_with(folder, content):
    books = Books(folder)
    books.csv.parent.mkdir(exist_ok=True)
    books.csv.write_bytes(content if isinstance(content, bytes) else content.encode())
    return books


def balance(books, **budget):
    return read_balance(books, BudgetSettings(**budget), NOW)


def lease(name="one", hours=1.0, **changes):
    began = NOW - timedelta(hours=2)
    fields = {
        "name": name,
        "owner": "us",
        "run_id": "run",
        "target": "lora",
        "compute": {"provider": "local"},
        "gpu": "A100",
        "hourly_usd": Decimal("1.5"),
        "reserved_usd": Decimal(10),
        "hard_cap_usd": Decimal(200),
        "created_at": began,
        "start_by": began,
        "deadline": NOW,
        "paid_until": NOW,
        "gone_at": hours and began + timedelta(hours=hours),
    }
    return Lease(**fields | changes)
