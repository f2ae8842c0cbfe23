"""Shows what a run may cost, and asks before it does."""

from collections.abc import Mapping
from datetime import UTC, datetime

import typer

from leasing.reserve import price_of
from ledger.balance import read_balance
from ledger.books import Books
from ledger.errors import LedgerError
from ledger.money import usd
from rungway.cli.terminal import ask, can_ask, note, warn
from rungway.desks import desk_for
from rungway.scaffold import create_project
from rungway_core.config.loading import RunConfig
from rungway_core.config.project import Project
from rungway_core.config.settings import Command
from rungway_core.errors import ConfigError
from rungway_core.planning.offers import survey
from rungway_core.planning.plan import likely, plan_offers
from rungway_core.runs.run import RunRecord
from rungway_core.verdict.scoreboard import duration
from rungway_core.work.base import Work
from rungway_core.work.series.batch import WholeSeries
from rungway_core.work.series.store import Store


def get_consent(
    project: Project,
    config: RunConfig,
    targets: list[str],
    yes: bool,
    command: Command | None = None,
    *,
    works: Mapping[str, Work] | None = None,
) -> None:
    """`works` add estimates, for the targets that have them."""
    works = works or {}
    if not config.costs_money([_runs_as(target, works) for target in targets]):
        return
    offer_one = not project.is_real and can_ask() and not yes
    if offer_one and ask(f"A paid run needs a project. Create one in {project.root}?"):
        create_project(project.root)
    project.require_real()
    books, budget = Books(project.root), config.budget
    _show_offers(project, config, targets, command, works)
    try:
        balance = read_balance(books, budget, datetime.now(UTC))
        so_far = f"The project has spent {usd(balance.spent)} and holds {usd(balance.held)}"
    except LedgerError:
        if yes:  # preflight refuses to rent, once it has reaped what earlier runs left
            return
        raise
    note(
        f"Budget at most {usd(budget.run_cap)} for this run. {so_far}, under a hard cap of {usd(budget.hard_cap_usd)}."
    )
    confirm(yes)


def get_series_consent(project: Project, config: RunConfig, store: Store, record: RunRecord, yes: bool) -> None:
    """A rung's own cap is for the ladder; a sweep has one cap for all its trials."""
    works = {record.kind: WholeSeries.left_to_do(store, record, config)}
    get_consent(project, config, [record.kind], yes, record.command, works=works)


def confirm(yes: bool) -> None:
    if not yes and not can_ask():
        raise ConfigError("This run costs money, and there is no terminal to ask. Pass --yes to go ahead.")
    if not yes and not ask("Go ahead?"):
        note("Nothing was started.")
        raise typer.Exit(1)


def _runs_as(target: str, works: Mapping[str, Work]) -> str:
    return works[target].runs_as if target in works else target


def _show_offers(
    project: Project, config: RunConfig, targets: list[str], command: Command | None, works: Mapping[str, Work]
) -> None:
    desk, surveys = desk_for(project.root), {}
    for target in targets:
        compute = config.compute_for(_runs_as(target, works), command.gpus if command else ())
        if (key := repr(compute)) not in surveys:
            surveys[key] = survey(desk, compute, command.image if command else None, config.batch_table)
        lines = plan_offers(works.get(target), surveys[key].offers, config.strategy)
        offers = [(line.provider, line.offer) for line in sorted(lines, key=lambda line: line.offer.stock == "NONE")]
        expected = (
            f"; about {usd(taken.estimate.usd(taken.offer))}" if (taken := likely(lines)) and taken.estimate else ""
        )
        first = next((f"{offer.place(name)} at {usd(offer.hourly_usd)} an hour" for name, offer in offers), "no offers")
        dearest = max((offer.hourly_usd for _, offer in offers), default=0)
        more = f", else {len(offers) - 1} more at up to {usd(dearest)}" if len(offers) > 1 else ""
        cap = min(cap for cap in (config.budget.run_cap, config.budget.rung_cap(target)) if cap is not None)
        rate = offers[0][1].hourly_usd if offers else 0
        buys = f", which buys under {duration(float(cap / rate * 3600))}" if rate else ""
        if rate and (least := price_of(offers[0][1], offers[0][1].shortest_s)) > cap:
            buys = f", and its shortest lease needs {usd(least)}"
        note(f"Plan   {target}: {first}{more}{expected}; at most {usd(cap)}{buys}")
        if bare := [offer for _, offer in offers if not offer.results_outlive]:
            hours = min(config.max_runtime_hours, float(cap / max(offer.hourly_usd for offer in bare)))
            warn(
                f"With no volume in {', '.join(dict.fromkeys(str(offer.datacenter) for offer in bare))}, a finished "
                f"pod there bills until it is collected, and its results go with it at its deadline, which the "
                f"cap alone can bring under {hours:.1f} hours. The exact time is shown when the pod starts."
            )
    for message in (message for each in surveys.values() for message in each.notes):
        warn(message)
