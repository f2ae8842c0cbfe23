"""`rungway ledger ...`."""

from dataclasses import asdict
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rungway.cli.help_pages import GroupedCommands
from rungway.cli.options import Common
from rungway.cli.signatures import add_command
from rungway.cli.terminal import answer, say, table_of, warn
from rungway.ledger.money import usd
from rungway.wording import counted, short

SUMMARY = "Check, show and add to the cost ledger."
app = typer.Typer(
    cls=GroupedCommands,
    help=SUMMARY,
    short_help=SUMMARY,
    epilog="Example: rungway ledger show",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Csv = Annotated[Path | None, Argument(help="A ledger file. Default: the project's.")]


def check(*, csv: Csv = None, common: Common) -> None:
    """Validate the ledger and its total.

    It exits 2 if the ledger is damaged or missing, and 3 if the project is over its hard cap.

    Examples:
        rungway ledger check
    """
    from rungway.cli.account import Account
    from rungway.ledger.errors import LedgerError

    account = Account(common, csv)
    # Without the team's store, only a part of the total is known.
    if account.balance.stale:
        raise LedgerError(account.balance.stale)
    totals = account.show()
    raise typer.Exit(3 if totals["level"] == "hard-cap" else 0)


def show(
    *,
    csv: Csv = None,
    last: Annotated[int, Option(metavar="N", min=1, help="How many of the latest rows to list.")] = 20,
    common: Common,
) -> None:
    """Show the latest rows, and the spend on each target.

    Examples:
        rungway ledger show --last 50
    """
    from rungway.cli.account import Account
    from rungway.ledger.balance import shares

    account = Account(common, csv)
    entries = account.entries
    targets = shares(account.balance.counted, lambda charge: charge.target)
    if entries and not common.as_json:
        rows = [
            [
                f"{entry.timestamp:%Y-%m-%d %H:%M}",
                entry.target,
                usd(entry.cost_usd),
                "estimate" if entry.actual_cost_usd is None else "billed",
                entry.run_id or "",
                entry.notes or "",
            ]
            for entry in entries[-last:]
        ]
        say(table_of([["Time (UTC)", "Target", "Cost", "Basis", "Run", "Notes"], *rows], right=(2,)))
        say(f"({len(entries) - last:,} earlier rows; --last shows more)\n" if len(entries) > last else "")
        say(table_of([["Target", "Spent"], *([name, usd(cost)] for name, cost in targets)], right=(1,)))
        say()
    account.show(targets=dict(targets), entries=list(map(asdict, entries)))


def add(
    target: Annotated[str, Argument(help="What the money was for, such as `judge`.")],
    cost: Annotated[str, Argument(metavar="USD", help="How much it cost.")],
    *,
    billed: Annotated[bool, Option("--billed", help="The amount is from a bill, and not an estimate.")] = False,
    gpu_hours: Annotated[str, Option(metavar="HOURS", help="The GPU hours that it paid for.")] = "0",
    api_calls: Annotated[int, Option(metavar="N", min=0, help="The calls that it paid for.")] = 0,
    notes: Annotated[str, Option(metavar="TEXT", help="For the ledger's column of notes.")] = "",
    date: Annotated[
        str | None, Option(metavar="DATE", help="When it was spent, as in 2026-03-21. Default: now.")
    ] = None,
    common: Common,
) -> None:
    """Book a cost from outside Rungway, such as API calls.

    It counts against the caps from then on, and does not shorten a lease that is running.

    Examples:
        rungway ledger add judge 1.25 --billed --notes "March invoice"
    """
    from rungway.cli.account import Account, typed_amount, typed_time
    from rungway.ledger.outside import OutsideCost, book

    if not target.strip():
        raise typer.BadParameter("the target must not be empty")
    amount = typed_amount(cost, "USD")
    hours = typed_amount(gpu_hours, "--gpu-hours")
    entry = OutsideCost(typed_time(date), target.strip(), amount, billed, hours, api_calls, notes)
    account = Account(common)
    book(account.writable_books(), [entry])
    account.show(f"Booked {usd(amount)}. ")
    _refresh_page(common)


def import_(
    paths: Annotated[list[Path], Argument(help="runpod-deploy manifests or their folders; API call logs (.jsonl).")],
    common: Common,
) -> None:
    """Book costs from other tools' records.

    A runpod-deploy manifest is booked as an estimate, once for each run id. It leaves out boot time and storage, so
    that is a lower bound.

    An API call log is a JSON Lines file. Each line has `timestamp`, either `cost_usd` or `actual_cost_usd`, and may
    have `target` or `model`. A log is known by its first line, so importing it again adds only the difference, and two
    logs that overlap but begin differently both count in full.

    Examples:
        rungway ledger import logs/calls.jsonl
    """
    from rungway.cli.account import Account
    from rungway.ledger.outside import import_paths

    account = Account(common)
    done = import_paths(account.writable_books(), paths)
    already = counted(done.already_booked, "was", "were")
    words = f"Booked {counted(done.added, 'row')} for {usd(done.added_usd)}; {already} there already.\n"
    account.show(words, **asdict(done))
    for name in done.unknown_cost:
        warn(f"{short(name)} has no known cost, and is not booked. Add it with `rungway ledger add`.")
    _refresh_page(common)


def approve(
    up_to: Annotated[str, Option(metavar="USD", help="The project's total spend that this decision allows.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Why it is worth it.")],
    common: Common,
) -> None:
    """Record the decision to spend past the soft cap.

    The latest approval stands. You also need one to raise the hard cap, to free money by changing budget.period to
    month, or to loosen a team's thresholds.

    Examples:
        rungway ledger approve --up-to 150 --reason "One more full fine-tune"
    """
    from rungway.cli.account import Account, typed_amount
    from rungway.ledger.balance import approve_with_settings

    if not reason.strip():
        raise typer.BadParameter("a decision needs a reason", param_hint="--reason")
    account = Account(common)
    books = account.writable_books()
    amount = typed_amount(up_to, "--up-to")
    approve_with_settings(books, account.budget, amount, reason, datetime.now(UTC))
    words = f"Approved up to {usd(amount)}, in {short(books.decisions)}."
    answer(common.as_json, {"approved_usd": amount, "decisions": books.decisions}, words)
    hard_cap = account.budget.hard_cap_usd
    if amount > hard_cap:
        warn(f"The hard cap of {usd(hard_cap)} still applies, until budget.hard_cap_usd in rungway.yaml is raised.")
    _refresh_page(common)


def restart(
    reason: Annotated[str, Option(metavar="TEXT", help="Why the budget starts again.")], common: Common
) -> None:
    """Record the decision to restart the budget from $0.

    Earlier costs stay in the ledger, and count against no cap.

    Examples:
        rungway ledger restart --reason "A new quarter"
    """
    from rungway.cli.account import Account
    from rungway.ledger import decisions

    if not reason.strip():
        raise typer.BadParameter("a decision needs a reason", param_hint="--reason")
    account = Account(common)
    books = account.writable_books()
    before = account.balance.spent
    decisions.restart(books, reason, datetime.now(UTC))
    words = f"The budget restarts, after {usd(before)}. The decision is in {short(books.decisions)}."
    answer(common.as_json, {"spent_before_usd": before, "decisions": books.decisions}, words)
    _refresh_page(common)


def reconcile(common: Common) -> None:
    """Fill in the providers' bills beside Rungway's estimates.

    A bill that is higher than the estimate counts at once. A lower one counts when it has stayed the same for an hour.

    Examples:
        rungway ledger reconcile
    """
    from rungway.cli.account import Account
    from rungway.leasing.reconcile import reconcile as reconcile_leases

    account = Account(common)
    # This refuses a folder that is not a project.
    account.writable_books()
    controller = common.controller()
    controller.books.join(account.budget)
    compared = reconcile_leases(controller)

    total_drift = Decimal(0)
    rows = [["Lease", "Estimate", "Billed", "Drift", "State"]]
    for line in compared:
        bill = ["", ""]
        if line.billed_usd is not None:
            drift = line.billed_usd - line.estimate_usd
            total_drift += drift
            bill = [usd(line.billed_usd), f"{drift:+.4f}"]
        rows.append([line.lease, usd(line.estimate_usd), *bill, line.state])
    document = {"leases": [asdict(line) for line in compared], "drift_usd": total_drift}
    if compared:
        closing = f"Drift of the bills from our estimates: {total_drift:+.4f} USD."
        answer(common.as_json, document, table_of(rows, right=(1, 2, 3)), closing)
    else:
        answer(common.as_json, document, "No paid leases to reconcile.")
    _refresh_page(common)


def _refresh_page(common: Common) -> None:
    from rungway.reports.refresh import refresh_project_page

    refresh_project_page(common.root(), warn)


for function in (check, show, add, import_, approve, restart, reconcile):
    add_command(app, function)
