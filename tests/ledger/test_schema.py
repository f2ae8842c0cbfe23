import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from rungway.ledger.cells import Notation
from rungway.ledger.errors import LedgerError
from rungway.ledger.gate import level_of
from rungway.ledger.settings import BudgetSettings
from tests.ledger.helpers import balance, books_with
from tests.support import HEADER

SEMICOLONS = HEADER.replace(",", ";")


@pytest.mark.parametrize(
    ("content", "total"),
    [
        (HEADER, "0"),
        (HEADER + "2026-03-02,a,0.1,,,,\n2026-03-02T10:00:00+02:00,a,9,0.2,0,0,\n", "0.3"),
        (HEADER + "2026-03-02,a,9,0,,,refunded\n", "0"),
        (HEADER + 'job-20260302T091500Z,a,"$1,234.50",,1,3.0,\n', "1234.5"),
        (HEADER + "3/2/2026 9:15 PM,a,1.204,,,,\n2 Mar 2026,a,1E-2,,,,\n", "1.214"),
        (SEMICOLONS + "21.03.2026 09:15;a;1.234,50;;;;\n22.03.26;a;1,204;;;;\n", "1235.704"),
        (("Spend;;;;;;\r\n;;;;;;\r\n" + SEMICOLONS.title() + "2026-03-02;a;2,5;;;;é\r\n").encode("utf-8-sig"), "2.5"),
    ],
)
def test_a_row_counts_at_its_bill_else_its_estimate(tmp_path, content, total):
    assert balance(books_with(tmp_path, content)).spent == Decimal(total)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2026-03-02,a,about 90,,,,", "line 2, column est_cost_usd: 'about 90' is not a number"),
        ("2026-03-02,a,1,-75,,,", "line 2, column actual_cost_usd: '-75' is negative"),
        ("2026-03-02,a,NaN,,,,", "is not a number"),
        ("2026-03-02,a,5 EUR,,,,", "is not a number"),
        ("2026-03-02,a,,,,,", "column est_cost_usd: is empty"),
        ("2026-03-02,,1,,,,", "column target: is empty"),
        ("yesterday,a,1,,,,", "column timestamp: 'yesterday' is not a date"),
        ("2026-02-30,a,1,,,,", "not a date on the calendar"),
        ("2026-03-02,a,1,,,1.5,", "column api_calls: '1.5' is not a whole number"),
        ("2026-03-02,a,150,25,,0,0,", "8 fields"),
        ('2026-03-02,a,90,,0,0,"oops\n2026-03-03,a,150,,0,0,5"', "line 2: a quotation mark seems to have swallowed"),
    ],
)
def test_a_damaged_cell_is_named(tmp_path, row, message):
    with pytest.raises(LedgerError, match=message):
        balance(books_with(tmp_path, HEADER + row + "\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("timestamp,target,notes\n", "lacks est_cost_usd"),
        (SEMICOLONS + "2026-03-02;a;1.234;;;;\n", "could be 1.234 or 1234"),
        (HEADER.replace("\n", ",lease\n") + "2026-03-02,a,1,,,,,x\n" * 2, "line 3, column lease: 'x' is booked more"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, content, message):
    with pytest.raises(LedgerError, match=message):
        balance(books_with(tmp_path, content))


def test_a_monthly_budget_counts_this_month_and_needs_sure_dates(tmp_path):
    books = books_with(tmp_path, HEADER + "28/02/2026,a,100,,,,\n01/03/2026,a,7,,,,\n")
    assert (balance(books).spent, balance(books, period="month").spent) == (107, 7)
    with pytest.raises(LedgerError, match="day-first or month-first"):
        balance(books_with(tmp_path, HEADER + "01/03/2026,a,7,,,,\n"), period="month")


@pytest.mark.parametrize(
    ("spent", "level"),
    [("79.99", "ok"), ("80", "review"), ("125", "soft-cap"), ("200", "soft-cap"), ("200.000001", "hard-cap")],
)
def test_the_four_levels(spent, level):
    assert level_of(Decimal(spent), BudgetSettings()) == level


@pytest.mark.parametrize(
    "text", ["21.03.2026, 13:05", "3/21/26 1:05 PM", "21/3/2026 13:05 PM", "March 21, 2026 13:05", "21-Mar-26 13:05"]
)
def test_a_date_reads_the_same_however_it_is_spelt(text):
    assert Notation().time(text, exact=True) == datetime(2026, 3, 21, 13, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    "text", ["5", "March", "3/2", "010226", "32/03/04", "01 02 2026", "Mon 1/2/2026", "21 Mar 2026 9:15 CST"]
)
def test_a_part_of_a_date_or_an_ambiguous_one_is_refused(text):
    with pytest.raises(ValueError, match="write it as"):
        Notation().time(text, exact=True)


SIDE_BY_SIDE = """
import sys, time, pandas
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from rungway.ledger.schema import validate
from rungway.ledger.sheet import read_sheet

def rows(number):
    time.sleep(number * 0.02)
    return len(validate(read_sheet(Path("ledger/cost_ledger.csv"))))

sys.setswitchinterval(1e-5)
print(sum(ThreadPoolExecutor(16).map(rows, range(16))))
"""


def test_threads_that_validate_for_the_first_time_do_not_deadlock(project):
    project.spend(1)
    assert project.run("-c", SIDE_BY_SIDE, program=[sys.executable]).stdout == "16\n"
