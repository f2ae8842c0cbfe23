import resource
import signal
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

import pytest

from rungway.ledger.books import Books
from rungway.ledger.decisions import restart
from rungway.ledger.errors import LedgerError
from rungway.ledger.outside import OutsideCost, book
from rungway.ledger.rollup import roll_up
from tests.ledger.helpers import NOW, balance, books_with, lease
from tests.support import HEADER, read_csv


def test_a_closed_lease_counts_once_before_and_after_rollup(tmp_path):
    books = Books(tmp_path)
    books.save(lease())
    books.save(lease("open", hours=None))
    assert (balance(books).spent, balance(books).held) == (Decimal("1.5"), 10)
    assert roll_up(books)
    assert (balance(books).spent, balance(books).held) == (Decimal("1.5"), 10)
    assert books.csv.read_text().startswith(HEADER.strip() + ",")
    [row] = read_csv(books.csv)
    assert (row["est_cost_usd"], row["actual_cost_usd"], row["gpu_hours"]) == ("1.50", "", "1.00")


def test_an_open_lease_holds_what_it_has_accrued_once_that_is_more(tmp_path):
    books = Books(tmp_path)
    books.save(lease(hours=None, reserved_usd=Decimal(1), owner=books.home.id))
    assert balance(books).held == 3
    books.save(lease("two", hours=None, reserved_usd=Decimal(1), owner="another-copy"))
    assert balance(books).held == 3 + 1


def test_rollup_keeps_the_users_rows_columns_notes_and_style(tmp_path):
    header = HEADER.strip().replace(",", ";").title() + ";Grant"
    theirs = '21.03.2026;judge;61,50;;;;"café; two\r\nlines";G-7'
    books = books_with(tmp_path, f"Spend;;\r\n{header}\r\n{theirs}\r\n".encode("utf-8-sig"))
    books.save(lease())
    roll_up(books)
    text = books.csv.read_bytes().decode()
    assert text.startswith(f"\ufeffSpend;;\r\n{header};lease;")
    assert f"\r\n{theirs};" in text

    books.csv.write_bytes(text.replace(";1,50;;1,00;0;;;", ";0,01;1,75;1,00;0;my note;G-8;").encode())
    assert roll_up(books)
    assert ";1,50;1,75;1,00;0;my note;G-8;" in books.csv.read_text()
    assert balance(books).spent == Decimal("63.25")
    before = books.csv.read_bytes()
    assert not roll_up(books)
    assert books.csv.read_bytes() == before


def test_cutting_the_file_back_to_seven_columns_books_nothing_twice(tmp_path):
    books = Books(tmp_path)
    books.save(lease("one"))
    books.save(lease("two"))
    roll_up(books)
    books.csv.write_text("".join(",".join(line.split(",")[:7]) + "\n" for line in books.csv.read_text().splitlines()))
    assert balance(books).spent == 3
    roll_up(books)
    assert [row["lease"] for row in read_csv(books.csv)] == ["one", "two"]


def test_a_damaged_ledger_is_left_untouched(tmp_path):
    content = HEADER + "2026-03-02,a,lots,,,,\n"
    books = books_with(tmp_path, content)
    books.save(lease())
    with pytest.raises(LedgerError):
        roll_up(books)
    assert books.csv.read_text() == content


@pytest.mark.parametrize(
    ("name", "content", "message"), [("unknown", "{", "damaged"), ("one", '{"format_version": 9}', "newer Rungway")]
)
def test_a_lease_record_that_cannot_be_read_or_made_good_gives_no_total(tmp_path, name, content, message):
    books = Books(tmp_path)
    books.save(lease())
    (books.lease_folder / f"{name}.json").write_text(content)
    with pytest.raises(LedgerError, match=message):
        balance(books)


def test_a_damaged_record_is_written_again_from_the_journal(tmp_path):
    books = Books(tmp_path)
    books.save(lease())
    path = books.lease_folder / "one.json"
    before = path.read_text()
    path.write_text("{")
    assert balance(books).spent == Decimal("1.5")
    roll_up(books)
    assert path.read_text() == before


@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_kill_in_mid_write_leaves_the_ledger_whole(tmp_path, killed):
    # The file is far larger than the journal, so that only its own write passes the size limit.
    content = HEADER.strip() + ",own\n" + f"2026-03-02,a,1,,,,,{'x' * 5000}\n" * 400
    books = books_with(tmp_path, content)
    books.save(lease())
    # Past the size limit a write fails as on a full disk; with SIGXFSZ at its default, the process dies there instead.
    script = (
        "import resource, signal, sys; from pathlib import Path\n"
        "from rungway.ledger.books import Books; from rungway.ledger.rollup import roll_up\n"
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if killed else 'SIG_IGN'})\n"
        f"resource.setrlimit({resource.RLIMIT_CORE}, (0, 0))\n"
        f"resource.setrlimit({resource.RLIMIT_FSIZE}, (10**6, 10**6))\n"
        "roll_up(Books(Path(sys.argv[1])))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=False)
    if killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert "it is unchanged" in done.stderr
    assert books.csv.read_text() == content
    assert roll_up(books)
    assert balance(books).spent == Decimal("401.5")


def test_a_deleted_ledger_is_rebuilt_with_its_outside_costs(tmp_path):
    books = Books(tmp_path)
    books.save(lease())
    book(books, [OutsideCost(NOW, "judge", Decimal(190))])
    books.csv.unlink()
    assert balance(books).spent == Decimal("191.5")
    roll_up(books)
    assert [(row["target"], row["est_cost_usd"]) for row in read_csv(books.csv)] == [
        ("judge", "190.00"),
        ("lora", "1.50"),
    ]


def test_a_ledger_that_was_deleted_before_there_was_a_journal_gives_no_total(tmp_path):
    books = Books(tmp_path)
    (books.private() / "ledger-has-outside-costs").touch()
    with pytest.raises(LedgerError, match="no lease record can rebuild"):
        balance(books)


@pytest.mark.parametrize(
    ("old", "new", "total"),
    [("a,5", "a,2", 9), ("a,5", "renamed,5", 12), ("03-02,a", "03-01,a", 12), ("2026-03-02,a,5,,,,x\n", "", 12)],
)
def test_an_edit_corrects_a_row_and_deleting_it_takes_nothing_back(tmp_path, old, new, total):
    content = HEADER + "2026-03-02,a,5,,,,x\n2026-03-03,b,7,,,,\n"
    books = books_with(tmp_path, content)
    assert balance(books).spent == 12
    books.csv.write_text(content.replace(old, new))
    assert balance(books).spent == total
    books.csv.write_text(content)
    assert balance(books).spent == 12


@pytest.mark.parametrize(("older", "total"), [("api,5,,,,labelling", 50), ("api,5,1,,,another thing", 51)])
def test_a_row_from_a_commit_that_the_journal_never_saw_takes_nothing_back(tmp_path, older, total):
    books = books_with(tmp_path, HEADER + "2026-03-02,api,5,50,,,labelling\n")
    assert balance(books).spent == 50
    books.csv.write_text(f"{HEADER}2026-03-02,{older}\n")
    roll_up(books)
    assert balance(books).spent == sum(Decimal(row["actual_cost_usd"]) for row in read_csv(books.csv)) == total


def test_each_row_that_vanished_is_written_again(tmp_path):
    books = books_with(tmp_path, HEADER + "".join(f"2026-03-0{day},a,{day}0,,,,\n" for day in (1, 2, 3)))
    assert balance(books).spent == 60
    books.csv.write_text(HEADER)
    roll_up(books)
    assert [row["est_cost_usd"] for row in read_csv(books.csv)] == ["10.00", "20.00", "30.00"]


def test_a_restart_that_is_dated_ahead_hides_no_spending(tmp_path):
    books = books_with(tmp_path, HEADER + "2026-03-25,a,500,,,,\n")
    restart(books, "a fast clock", NOW + timedelta(days=1))
    assert balance(books).spent == 500


@pytest.mark.parametrize("fault", ["in the new row", "in a row of another rollup", "typed in afterwards"])
def test_the_check_after_rollup_misses_no_bad_row_of_a_file_that_had_passed(tmp_path, fault):
    books = Books(tmp_path)
    books.save(lease("first"))
    roll_up(books)
    books.check_sheet(exact_dates=True)

    books.save(lease("second", created_at=NOW if fault == "typed in afterwards" else NOW.replace(year=12)))
    roll_up(books)
    if fault == "in a row of another rollup":
        books.save(lease("third"))
        roll_up(books)
    if fault == "typed in afterwards":
        books.csv.write_text(books.csv.read_text().replace("2026-03-25T12", "12-03-25T12"))
    with pytest.raises(LedgerError, match="line 3, column timestamp"):
        books.check_sheet(exact_dates=True)


def test_a_date_that_passed_for_the_whole_project_is_checked_again_under_a_monthly_budget(tmp_path):
    books = books_with(tmp_path, f"{HEADER}03/04/2026,judge,1,,,,\n")
    roll_up(books)
    books.check_sheet(exact_dates=False)
    books.save(lease())
    roll_up(books)
    with pytest.raises(LedgerError, match="line 2, column timestamp"):
        books.check_sheet(exact_dates=True)
    with pytest.raises(LedgerError, match="line 2, column timestamp"):
        balance(books, period="month")
