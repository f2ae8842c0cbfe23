"""Journals outlive releases, so the text that is stored for each of these must never change."""

from datetime import timedelta
from decimal import Decimal

import pytest

from rungway.ledger.books import Books
from rungway.ledger.costs import CostSummary, cost_of_cells
from rungway.ledger.decisions import approve, restart
from rungway.ledger.lease_files import LeaseSummary, record_of
from rungway.ledger.leases import is_closed_rank
from rungway.ledger.team import DECISION
from tests.ledger.helpers import NOW, lease


@pytest.mark.parametrize(
    ("changes", "ending", "usd", "is_billed", "cap"),
    [
        ({}, "1.500000\t\t200", Decimal("1.5"), False, 200),
        ({"billed_usd": Decimal(2)}, "2\tTrue\t200", 2, True, 200),
        ({"hourly_usd": Decimal(0)}, "0.000000\t\t", 0, False, None),
        ({"hard_cap_usd": Decimal(0)}, "1.500000\t\t0", Decimal("1.5"), False, 0),
    ],
)
def test_the_summary_of_a_settled_lease(changes, ending, usd, is_billed, cap):
    summary = record_of(lease(collected=True, cleared_at=NOW, **changes)).summary
    assert summary == f"2026-03-25T11:00:00+00:00\tlora\tlocal\t{ending}"
    assert LeaseSummary.decode(summary) == (NOW - timedelta(hours=1), "lora", "local", usd, is_billed, cap)


def test_the_rank_of_a_lease():
    closed = lease(reopened=2, revision=7, collected=True)
    assert closed.rank == "0002" + "110" + "000000007" + "000000000001500000"
    assert is_closed_rank(closed.rank)
    assert not is_closed_rank(lease(hours=None, reopened=1, collected=True).rank)


def test_the_summary_and_rank_of_a_cost():
    record = cost_of_cells(NOW, target="judge", actual_cost_usd=Decimal("2.50")).record()
    assert record.summary == '["2026-03-25T12:00:00+00:00", "judge", "", "2.5", null, true]'
    assert record.rank == "000000000" + "000000000000000002500000"
    assert CostSummary.decode(record.summary) == (NOW.isoformat(), "judge", "", Decimal("2.5"), None, True)


def test_the_keys_and_ranks_of_decisions(tmp_path):
    books = Books(tmp_path)
    approve(books, Decimal(150), "more runs", NOW)
    approve(books, Decimal(150), "the same again", NOW)
    restart(books, "a new grant", NOW)
    assert sorted((record.rank, record.key) for record in books.journal.records(kind=DECISION)) == [
        ("000000001", '["2026-03-25", "150", "", 1]'),
        ("000000002", '["2026-03-25", "150", "", 2]'),
        ("000000003", '["2026-03-25", "", "2026-03-25T12:00:00+00:00", 1]'),
    ]
