import csv
import io
from datetime import UTC
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rungway.ledger.cells import Notation
from rungway.ledger.rollup import roll_up
from rungway.ledger.schema import validate
from rungway.ledger.sheet import REQUIRED
from tests.ledger.helpers import NOW, books_with, lease

AMOUNTS = st.decimals(0, 10**6, places=6) | st.decimals(0, 1000, places=3)
TIMES = st.datetimes(NOW.replace(year=2001, tzinfo=None), NOW.replace(tzinfo=None), timezones=st.just(UTC))
NOTES = st.text("ab1 ,;|\t\r\n\"'=é€", max_size=8)


@settings(derandomize=True, database=None, deadline=None)
@given(AMOUNTS, st.sampled_from([".", ",", None]), st.sampled_from([".", ",", None]))
def test_an_amount_that_we_write_reads_the_same_in_any_file(amount, written_with, read_with):
    assert Notation(read_with).number(Notation(written_with).format(amount)) == amount


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return lambda: tmp_path_factory.mktemp("ledger")


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(
    st.lists(st.tuples(TIMES, AMOUNTS, NOTES), min_size=1, max_size=4),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), (",", ",")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%d %b %Y %H:%M:%S"]),
    st.sampled_from(["", "GPU spend\r\n\r\n"]),
)
def test_a_rollup_keeps_the_users_rows_however_they_are_saved(folders, rows, marks, encoding, times, title):
    delimiter, mark = marks
    text = io.StringIO()
    typed = [
        [f"{when:{times}}", "own", f"{amount:.6f}".replace(".", mark), "", "", "", note, note]
        for when, amount, note in rows
    ]
    csv.writer(text, delimiter=delimiter).writerows([[*REQUIRED, "My column"], *typed])
    books = books_with(folders(), (title + text.getvalue()).encode(encoding))
    books.save(lease())
    assert roll_up(books, NOW)

    sheet = books.sheet()
    *users_rows, booked = validate(sheet, exact_dates=True)
    assert [row[:8] for row in sheet.rows[:-1]] == typed
    expected = [(when.replace(microsecond=0), amount) for when, amount, _ in rows]
    assert [(row.timestamp, row.cost_usd) for row in users_rows] == expected
    assert booked.cost_usd == Decimal("1.5")
    assert books.csv.read_bytes().decode(encoding).startswith(title + delimiter.join(REQUIRED))
    assert not roll_up(books, NOW)
