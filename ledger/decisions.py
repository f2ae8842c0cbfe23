"""`cost_decisions.md`: the written decisions that let spending pass the soft cap, or the hard cap be raised."""

import re
from datetime import UTC, datetime
from decimal import Decimal

from intake.decoding import read_text
from intake.errors import DataError
from intake.writing import write_text
from ledger.books import Books
from ledger.errors import LedgerError
from ledger.money import usd

HEADING = (
    "# Cost decisions\n\n"
    "`rungway ledger approve` adds a line here for each decision to spend past the soft cap or to raise the hard cap.\n"
    "Other text is yours.\n\n"
)
DECISION = re.compile(r"^[-*] (\d{4}-\d\d)-\d\d: approved up to \$(\d[\d,]*(?:\.\d+)?)", re.MULTILINE | re.IGNORECASE)


def approve(books: Books, up_to: Decimal, reason: str, now: datetime) -> None:
    amount = usd(up_to) if up_to == round(up_to, 2) else f"${up_to:f}"
    # One line, with Markdown's markers escaped, so that a reason can neither pose as a decision nor as markup.
    because = re.sub(r"([\\`*_\[\]<>&])", r"\\\1", " ".join(reason.split()))
    with books.lock():
        text = _read(books) or HEADING
        line = f"- {now.astimezone(UTC):%Y-%m-%d}: approved up to {amount}. Reason: {because}\n"
        write_text(books.decisions, text + ("" if text.endswith("\n") else "\n") + line)


def approved_up_to(books: Books, since: datetime | None = None) -> Decimal:
    """The latest decision stands, so a later line can also lower an earlier one. `since` is the start of a month."""
    amounts = [amount for month, amount in DECISION.findall(_read(books)) if not since or month >= f"{since:%Y-%m}"]
    return Decimal(amounts[-1].replace(",", "")) if amounts else Decimal(0)


def _read(books: Books) -> str:
    try:
        return read_text(books.decisions) if books.decisions.exists() else ""
    except DataError as error:
        raise LedgerError(str(error)) from None
