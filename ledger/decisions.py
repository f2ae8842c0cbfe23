"""The decisions in `cost_decisions.md`: to spend past a cap or raise it, and to start the budget afresh.

The journal keeps each one that it has seen. Where it and the file disagree, the one that allows less stands.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple, Self

from rungway.data.decoding import read_text
from rungway.data.errors import DataError
from rungway.files import write_text
from rungway.ledger.books import Books
from rungway.ledger.cells import Notation
from rungway.ledger.errors import LedgerError
from rungway.ledger.journal import COUNT_DIGITS, Journal, Record, counted_rank
from rungway.ledger.money import usd
from rungway.ledger.team import DECISION, VOID

HEADING = (
    "# Cost decisions\n\n"
    "`rungway ledger approve` adds a line here for each decision to spend past the soft cap or to raise the hard cap,\n"
    "and `rungway ledger restart` for one to restart the budget. Other text is yours.\n\n"
)
LINE = re.compile(
    r"^[-*] (?P<day>\d{4}-\d\d-\d\d): (?:approved up to \$(?P<amount>\d(?:[.,]?\d|[ '\u2019]\d{3})*)"
    r"|started afresh at (?P<time>[\d:.]{8,15}) UTC)",
    re.IGNORECASE,
)


class DecisionKey(NamedTuple):
    """What tells one decision from another. As a JSON list, it is the key of the decision's record."""

    day: str
    approved_usd: str
    """It is empty in a restart."""
    restarted_at: str
    """It is empty in an approval."""
    occurrence: int
    """Counts from 1 among the lines that say the same."""

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, key: str) -> Self:
        return cls(*json.loads(key))


@dataclass(frozen=True)
class Standing:
    """What all the decisions so far amount to."""

    approved_usd: Decimal = Decimal(0)
    """The approval that applies to the present period."""
    ever_approved_usd: Decimal = Decimal(0)
    """The latest approval, whenever it was made."""
    restarted_at: datetime | None = None
    count: int = 0
    """The number of the latest decision. They are numbered from 1."""
    last_approval: int = 0
    """The number of the latest decision that was an approval."""


def approve(books: Books, up_to: Decimal, reason: str, now: datetime) -> None:
    is_whole_cents = up_to == round(up_to, 2)
    amount = usd(up_to) if is_whole_cents else f"${up_to:f}"
    _add(books, f"approved up to {amount}", reason, now)


def restart(books: Books, reason: str, now: datetime) -> None:
    _add(books, f"started afresh at {now.astimezone(UTC):%H:%M:%S.%f} UTC", reason, now)


def standing(books: Books, journal: Journal, month: datetime | None) -> Standing:
    """Takes in the file's new lines. The latest decision stands, so a later line can also lower an earlier one."""
    keys_in_file = _keys_in(books, _read(books))
    with journal.writing():
        known = journal.records(kind=DECISION)
        known_keys = {record.key for record in known}
        new = _next_records(books, journal, [key for key in keys_in_file if key not in known_keys])
        journal.merge(new)

    void_keys = {record.key for record in known if record.summary == VOID}
    keys_in_file = [key for key in keys_in_file if key not in void_keys]
    records = [record for record in (*known, *new) if record.key not in void_keys]
    records.sort(key=lambda record: (record.rank, record.key))

    # The file cannot be expected to show what other members decided after its last line. A body names the author.
    last_in_file = max((record.rank for record in records if record.key in keys_in_file), default="")
    later_by_others = [record.key for record in records if record.rank > last_in_file and record.body != books.home.id]
    by_journal = _replay([record.key for record in records], month)
    by_file = _replay([*keys_in_file, *later_by_others], month)

    restarted_at = None
    if by_journal.restarted_at and by_file.restarted_at:
        restarted_at = min(by_journal.restarted_at, by_file.restarted_at)
    approvals = [record for record in records if not DecisionKey.decode(record.key).restarted_at]
    return Standing(
        approved_usd=min(by_journal.approved_usd, by_file.approved_usd),
        ever_approved_usd=min(by_journal.ever_approved_usd, by_file.ever_approved_usd),
        restarted_at=restarted_at,
        count=int(records[-1].rank) if records else 0,
        last_approval=max((int(record.rank) for record in approvals), default=0),
    )


def _replay(keys: list[str], month: datetime | None) -> Standing:
    approved = ever_approved = Decimal(0)
    restarted_at = None
    for decision in map(DecisionKey.decode, keys):
        if decision.restarted_at:
            approved = Decimal(0)
            restarted_at = datetime.fromisoformat(decision.restarted_at)
        else:
            ever_approved = Decimal(decision.approved_usd)
            if month is None or decision.day >= f"{month:%Y-%m}":
                approved = ever_approved
    return Standing(approved, ever_approved, restarted_at)


def _add(books: Books, decision: str, reason: str, now: datetime) -> None:
    # The reason is put on one line with Markdown's markers escaped, so that it can pose as neither decision nor markup.
    escaped_reason = re.sub(r"([\\`*_\[\]<>&])", r"\\\1", " ".join(reason.split()))
    books.share()
    with books.lock():
        standing(books, books.journal, None)  # Lines that were typed by hand must get their numbers before this one.
        text = _read(books) or HEADING
        if not text.endswith("\n"):
            text += "\n"
        text += f"- {now.astimezone(UTC):%Y-%m-%d}: {decision}. Reason: {escaped_reason}\n"
        write_text(books.decisions, text)
        with books.journal.writing():
            books.journal.merge(_next_records(books, books.journal, _keys_in(books, text)[-1:]))
    books.share()


def _next_records(books: Books, journal: Journal, keys: list[str]) -> list[Record]:
    """A decision's rank is its number. That of a void one has a digit more."""
    last = max((int(rank[:COUNT_DIGITS]) for (rank,) in journal.columns("rank", kind=DECISION)), default=0)
    numbered = enumerate(keys, last + 1)
    return [Record(DECISION, key, counted_rank(number), body=books.home.id) for number, key in numbered]


def _keys_in(books: Books, text: str) -> list[str]:
    keys = []
    seen: Counter[tuple[str, str, str]] = Counter()
    for number, line in enumerate(text.splitlines(), 1):
        found = LINE.match(line)
        if not found:
            continue
        try:
            content = (found["day"], _amount_in(found), _time_in(found))
        except ValueError:
            raise LedgerError(
                f"{books.decisions}, line {number}: {found['amount'] or found['time']!r} cannot be read. "
                "Write an amount as in $1500.50, and a time as in 09:15:00."
            ) from None
        seen[content] += 1
        keys.append(DecisionKey(*content, occurrence=seen[content]).encode())
    return keys


def _amount_in(line: re.Match[str]) -> str:
    amount = Notation(".").number(line["amount"] or "")
    return "" if amount is None else f"{amount.normalize():f}"


def _time_in(line: re.Match[str]) -> str:
    if not line["time"]:
        return ""
    return datetime.fromisoformat(f"{line['day']}T{line['time']}Z").isoformat()


def _read(books: Books) -> str:
    try:
        return read_text(books.decisions) if books.decisions.exists() else ""
    except DataError as error:
        raise LedgerError(str(error)) from None
