"""The decisions in `cost_decisions.md`: to spend past a cap or raise it, and to start the budget afresh.

The journal keeps each one that it has seen. Where it and the file disagree, the one that allows less stands.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from rungway.data.decoding import read_text
from rungway.data.errors import DataError
from rungway.files import write_text
from rungway.ledger.books import Books
from rungway.ledger.cells import Notation
from rungway.ledger.errors import LedgerError
from rungway.ledger.journal import Journal, Record
from rungway.ledger.money import usd
from rungway.ledger.team import DECISION, VOID

HEADING = (
    "# Cost decisions\n\n"
    "`rungway ledger approve` adds a line here for each decision to spend past the soft cap or to raise the hard cap,\n"
    "and `rungway ledger restart` for one to start the budget afresh. Other text is yours.\n\n"
)
LINE = re.compile(
    r"^[-*] (?P<day>\d{4}-\d\d-\d\d): (?:approved up to \$(?P<amount>\d(?:[.,]?\d|[ '\u2019]\d{3})*)"
    r"|started afresh at (?P<time>[\d:.]{8,15}) UTC)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Standing:
    approved_usd: Decimal = Decimal(0)
    """For the present period."""
    ever_approved_usd: Decimal = Decimal(0)
    """The latest approval, whenever it was made."""
    restarted_at: datetime | None = None
    count: int = 0
    last_approval: int = 0
    """Which of them it was."""


def approve(books: Books, up_to: Decimal, reason: str, now: datetime) -> None:
    _add(books, f"approved up to {usd(up_to) if up_to == round(up_to, 2) else f'${up_to:f}'}", reason, now)


def restart(books: Books, reason: str, now: datetime) -> None:
    _add(books, f"started afresh at {now.astimezone(UTC):%H:%M:%S.%f} UTC", reason, now)


def standing(books: Books, journal: Journal, month: datetime | None) -> Standing:
    """The latest decision stands, so a later line can also lower an earlier one."""
    in_file = _keys_in(books, _read(books))
    with journal.writing():
        known = {each.key: each for each in journal.records(kind=DECISION)}
        new = _records(books, journal, [key for key in in_file if key not in known])
        journal.merge(new)
    ordered = sorted(
        (each for each in (*known.values(), *new) if each.summary != VOID), key=lambda each: (each.rank, each.key)
    )
    in_file = [key for key in in_file if key not in known or known[key].summary != VOID]
    after = max((each.rank for each in ordered if each.key in in_file), default="")
    from_others = [each.key for each in ordered if each.rank > after and each.body != books.home.id]
    one, other = (_outcome(keys, month) for keys in ([each.key for each in ordered], [*in_file, *from_others]))
    restarted = one.restarted_at and other.restarted_at and min(one.restarted_at, other.restarted_at)
    approved = min(one.approved_usd, other.approved_usd), min(one.ever_approved_usd, other.ever_approved_usd)
    last_approval = max((int(each.rank) for each in ordered if not json.loads(each.key)[2]), default=0)
    return Standing(*approved, restarted, int(ordered[-1].rank) if ordered else 0, last_approval)


def _outcome(keys: list[str], month: datetime | None) -> Standing:
    approved, ever, restarted = Decimal(0), Decimal(0), None
    for day, amount, time, _ in map(json.loads, keys):
        if time:
            approved, restarted = Decimal(0), datetime.fromisoformat(time)
        else:
            ever = Decimal(amount)
            approved = ever if not month or day >= f"{month:%Y-%m}" else approved
    return Standing(approved, ever, restarted)


def _add(books: Books, decision: str, reason: str, now: datetime) -> None:
    # One line, with Markdown's markers escaped, so that a reason can neither pose as a decision nor as markup.
    because = re.sub(r"([\\`*_\[\]<>&])", r"\\\1", " ".join(reason.split()))
    books.share()
    with books.lock():
        standing(books, books.journal, None)
        text = _read(books) or HEADING
        text += (
            "" if text.endswith("\n") else "\n"
        ) + f"- {now.astimezone(UTC):%Y-%m-%d}: {decision}. Reason: {because}\n"
        write_text(books.decisions, text)
        with books.journal.writing():
            books.journal.merge(_records(books, books.journal, _keys_in(books, text)[-1:]))
    books.share()


def _records(books: Books, journal: Journal, keys: list[str]) -> list[Record]:
    last = max((int(rank[:9]) for (rank,) in journal.columns("rank", kind=DECISION)), default=0)
    return [Record(DECISION, key, f"{number:09}", books.home.id) for number, key in enumerate(keys, last + 1)]


def _keys_in(books: Books, text: str) -> list[str]:
    """A key holds the day, the amount or the time, and which of several such lines it is."""
    keys, seen = [], Counter[tuple[str, str, str]]()
    for number, line in enumerate(text.splitlines(), 1):
        if found := LINE.match(line):
            try:
                amount = Notation(".").number(found["amount"] or "")
                time = found["time"] and datetime.fromisoformat(f"{found['day']}T{found['time']}Z").isoformat()
            except ValueError:
                raise LedgerError(
                    f"{books.decisions}, line {number}: {found['amount'] or found['time']!r} cannot be read. "
                    "Write an amount as in $1500.50, and a time as in 09:15:00."
                ) from None
            seen[facts := (found["day"], "" if amount is None else f"{amount.normalize():f}", time or "")] += 1
            keys.append(json.dumps([*facts, seen[facts]]))
    return keys


def _read(books: Books) -> str:
    try:
        return read_text(books.decisions) if books.decisions.exists() else ""
    except DataError as error:
        raise LedgerError(str(error)) from None
