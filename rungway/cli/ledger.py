"""`rungway ledger ...`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rungway.cli import options
from rungway.cli.terminal import explaining_errors, say, short, show_json, show_table, warn

app = typer.Typer(help="Check, show and add to the cost ledger.", no_args_is_help=True, rich_markup_mode=None)

Csv = Annotated[Path | None, Argument(help="A ledger file. Default: the project's.")]


@app.command()
def check(
    csv: Csv = None, project: options.Project = None, config: options.Config = None, as_json: options.Json = False
) -> None:
    """Validate the ledger and its total. Exits 2 if it is damaged or missing, 3 over the hard cap."""
    with explaining_errors(as_json):
        from rungway.accounts import open_account

        account = open_account(csv, project, config)
        if as_json:
            show_json(account.totals())
        else:
            say(account.sentence())
        for message in account.notes():
            warn(message)
        raise typer.Exit(3 if account.level == "hard-cap" else 0)


@app.command()
def show(
    csv: Csv = None,
    last: Annotated[int, Option(metavar="N", min=1, help="How many of the latest rows to list.")] = 20,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Show the latest rows, and the spend on each target."""
    with explaining_errors(as_json):
        from dataclasses import asdict

        from ledger.money import usd
        from rungway.accounts import open_account

        account = open_account(csv, project, config)
        entries, targets = account.balance.entries, account.by_target()
        if as_json:
            return show_json({**account.totals(), "targets": targets, "entries": [asdict(each) for each in entries]})
        if entries:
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
            show_table([["Time (UTC)", "Target", "Cost", "Basis", "Run", "Notes"], *rows], right=(2,))
            say(f"({len(entries) - last:,} earlier rows; --last shows more)\n" if len(entries) > last else "")
            show_table([["Target", "Spent"], *([name, usd(cost)] for name, cost in targets.items())], right=(1,))
            say()
        say(account.sentence())
        for message in account.notes():
            warn(message)
    return None


@app.command()
def add(
    target: Annotated[str, Argument(help="What the money was for, such as `judge`.")],
    cost: Annotated[str, Argument(metavar="USD", help="How much it cost.")],
    billed: Annotated[bool, Option("--billed", help="The amount is from a bill, and not an estimate.")] = False,
    gpu_hours: Annotated[str, Option(metavar="HOURS")] = "0",
    api_calls: Annotated[int, Option(metavar="N", min=0)] = 0,
    notes: Annotated[str, Option(metavar="TEXT")] = "",
    date: Annotated[str | None, Option(metavar="2026-03-21", help="When it was spent. Default: now.")] = None,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Book a cost from outside Rungway, such as API calls."""
    with explaining_errors(as_json):
        from ledger.money import usd
        from ledger.outside import OutsideCost, book
        from rungway.accounts import open_account, real_books, typed_amount, typed_time

        if not target.strip():
            raise typer.BadParameter("the target must not be empty")
        amount, hours = typed_amount(cost, "USD"), typed_amount(gpu_hours, "--gpu-hours")
        entry = OutsideCost(typed_time(date), target.strip(), amount, billed, hours, api_calls, notes)
        book(real_books(project, config), [entry])
        account = open_account(None, project, config)
        if as_json:
            show_json(account.totals())
        else:
            say(f"Booked {usd(amount)}. {account.sentence()}")
        for message in account.notes():
            warn(message)


@app.command("import")
def import_costs(
    paths: Annotated[list[Path], Argument(help="runpod-deploy manifests or their folders; API call logs (.jsonl).")],
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Book costs from other tools' records. Importing the same records again adds nothing."""
    with explaining_errors(as_json):
        from ledger.importing import import_paths
        from ledger.money import usd
        from rungway.accounts import open_account, real_books

        done = import_paths(real_books(project, config), paths)
        account = open_account(None, project, config)
        if as_json:
            counts = {"added": done.added, "added_usd": done.added_usd, "already_booked": done.already_booked}
            show_json({**counts, "unknown_cost": done.unknown_cost, **account.totals()})
        else:
            say(f"Booked {done.added:,} rows for {usd(done.added_usd)}; {done.already_booked:,} were there already.")
            say(account.sentence())
        for name in done.unknown_cost:
            warn(f"{short(name)} has no known cost, and is not booked. Add it with `rungway ledger add`.")
        for message in account.notes():
            warn(message)


@app.command()
def approve(
    up_to: Annotated[str, Option(metavar="USD", help="The project's total spend that this decision allows.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Why it is worth it.")],
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Record the decision to spend past the soft cap, or to raise the hard cap."""
    with explaining_errors(as_json):
        from ledger import decisions
        from ledger.money import usd
        from rungway.accounts import real_books, typed_amount, typed_time
        from rungway_core.config.loading import load_config
        from rungway_core.config.project import find_project

        if not reason.strip():
            raise typer.BadParameter("a decision needs a reason", param_hint="--reason")
        books, amount = real_books(project, config), typed_amount(up_to, "--up-to")
        decisions.approve(books, amount, reason, typed_time(None))
        if as_json:
            show_json({"approved_usd": amount, "decisions": books.decisions})
        else:
            say(f"Approved up to {usd(amount)}, in {short(books.decisions)}.")
        if amount > (hard_cap := load_config(find_project(project)).config.budget.hard_cap_usd):
            warn(f"The hard cap of {usd(hard_cap)} still applies, until budget.hard_cap_usd in rungway.yaml is raised.")


@app.command()
def reconcile(project: options.Project = None, config: options.Config = None, as_json: options.Json = False) -> None:
    """Fill in billed amounts from the providers, and show the drift from our estimates."""
    with explaining_errors(as_json):
        from dataclasses import asdict

        from leasing.reconcile import reconcile as reconcile_leases
        from ledger.money import usd
        from rungway.accounts import real_books
        from rungway.desks import desk_for

        lines = reconcile_leases(desk_for(real_books(project, config).root))
        drift = sum(line.billed_usd - line.estimate_usd for line in lines if line.billed_usd is not None)
        if as_json:
            return show_json({"leases": [asdict(line) for line in lines], "drift_usd": drift})
        rows = [
            [
                line.lease,
                usd(line.estimate_usd),
                "" if line.billed_usd is None else usd(line.billed_usd),
                "" if line.billed_usd is None else f"{line.billed_usd - line.estimate_usd:+.4f}",
                line.state,
            ]
            for line in lines
        ]
        if rows:
            show_table([["Lease", "Estimate", "Billed", "Drift", "State"], *rows], right=(1, 2, 3))
        say(f"Drift of the bills from our estimates: {drift:+.4f} USD." if rows else "No paid leases to reconcile.")
    return None
