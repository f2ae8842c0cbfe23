"""`rungway prune`.

Every command loads this module, so what takes a second to import is imported where it is used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from rungway.cli.completion import run_names
from rungway.cli.options import Common
from rungway.cli.terminal import answer, ask, can_ask, note, say, table_of, warn
from rungway.errors import ConfigError
from rungway.ledger.money import HOURS_A_MONTH, usd
from rungway.wording import amount_of_data

if TYPE_CHECKING:
    from rungway.jobs.run import Run
    from rungway.ladder.pruning import Pruner, Pruning
    from rungway.leasing.controller import Controller
    from rungway.leasing.staged import StagedData


class Kind(StrEnum):
    runs = "runs"
    data = "data"


@dataclass
class Deletion:
    items: list[dict[str, Any]]
    carry_out: Callable[[], bool]


def prune(
    *,
    given: Annotated[
        list[str] | None,
        Argument(metavar="[RUN]...", help="Default: all runs, and staged data.", autocompletion=run_names),
    ] = None,
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, max=36500, help="Only what has not been used for this long.")
    ] = None,
    only: Annotated[Kind | None, Option(help="With runs, only the runs' files. With data, only staged data.")] = None,
    whole: Annotated[bool, Option("--whole", help="Delete the runs' whole folders, with their results.")] = False,
    shipped: Annotated[bool, Option("--shipped", help="With --whole, also runs that have a shipped model.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would go.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Delete without asking.")] = False,
    common: Common,
) -> None:
    """Free disk space and staged data. It shows them first.

    It takes the checkpoints of finished runs, a shipped ladder's embeddings and rungs' own models, the models of all
    but a sweep's best trial, a command's copy of the project, and staged data. A pruned ladder keeps its shipped model,
    scores and report, but cannot be shipped again or take more rungs.

    It never takes the ledger, a running run, results that are still to be downloaded, or what another run of the
    project needs. It cannot know of models that you have copied elsewhere.

    Examples:
        rungway prune --dry-run
        rungway prune --whole --older-than 30
    """
    from rungway.jobs.upkeep import join_team, staged_data
    from rungway.ladder.pruning import Pruner, Scope
    from rungway.reports.pages import refresh_run_pages
    from rungway.reports.refresh import refresh_project_page

    if shipped and not whole:
        raise ConfigError("--shipped goes with --whole. Without that, a shipped model is never deleted.")
    if whole and not given and older_than is None:
        raise ConfigError("--whole deletes results, so name the runs, or give --older-than DAYS.")
    if only == Kind.data and (given or whole):
        raise ConfigError("Staged data belongs to no run, so --only data takes neither a run nor --whole.")
    controller = common.controller()
    config = join_team(controller)
    controller.books.share()
    root = common.root()
    unused_since = datetime.now(UTC) - timedelta(days=older_than) if older_than else None
    pruner = Pruner(root, Scope(whole, shipped))
    prunings = pruner.plan([] if only == Kind.data else _runs_to_prune(root, controller, given, unused_since))
    stores, unchecked = ([], []) if given or only == Kind.runs else staged_data(controller)
    if unused_since:
        stores = [data for data in stores if (data.last_used or data.staged.since) < unused_since]

    deletions = [_of_run(pruning, pruner) for pruning in prunings if pruning.parts]
    deletions += [_of_data(controller, data) for data in stores if not data.needed_by]
    kept = [f"Run {pruning.run.run_id}: {pruning.kept}." for pruning in prunings if pruning.kept]
    kept += [f"Staged data {data.names}: {data.needed_by[0]} needs it." for data in stores if data.needed_by]
    items = [item for deletion in deletions for item in deletion.items]
    _show(items, kept, unchecked, common.as_json)

    is_agreed = bool(items) and not dry_run and _agreed(yes)
    if is_agreed:
        for deletion in deletions:
            is_gone = deletion.carry_out()
            for item in deletion.items:
                item["deleted"] = is_gone
        pruned_runs = [pruning.run for pruning in prunings if pruning.parts]
        if config:
            refresh_run_pages(pruned_runs, config.budget)
        refresh_project_page(root, warn)

    freed = sum(item["bytes"] for item in items if item["deleted"])
    all_gone = all(item["deleted"] for item in items)
    if not is_agreed:
        words = "Nothing was deleted." if items else "There is nothing to prune."
    elif all_gone:
        words = f"Freed {amount_of_data(freed)}."
    else:
        words = f"Freed {amount_of_data(freed)}. The rest has come into use, or is out of reach."
    answer(common.as_json, {"items": items, "kept": kept, "unchecked": unchecked, "freed_bytes": freed}, words)
    raise Exit(0 if all_gone or dry_run else 1)


def _runs_to_prune(
    root: Path, controller: "Controller", given: list[str] | None, unused_since: datetime | None
) -> list["Run"]:
    from rungway.jobs.run import Run, run_ids

    ids = dict.fromkeys(Run.locate(root, word) for word in given) if given else run_ids(root)
    runs = [Run(root, run_id, controller.books) for run_id in ids]
    return [run for run in runs if unused_since is None or run.last_used < unused_since]


def described_data(data: "StagedData") -> dict[str, Any]:
    return {
        "where": " ".join(filter(None, (data.provider.name, data.staged.place))),
        "what": f"staged data: {data.names or 'of no known run, so it may hold results'}",
        "bytes": data.staged.size,
        "monthly_usd": data.staged.hourly_usd * HOURS_A_MONTH,
        "last_used": data.last_used,
    }


def _of_data(controller: "Controller", data: "StagedData") -> Deletion:

    from rungway.leasing.staged import unstage
    from rungway.ledger.rollup import roll_up
    from rungway.providers.errors import ProviderError

    def carry_out() -> bool:
        try:
            is_gone = unstage(controller, data)
        except ProviderError as error:
            warn(f"The staged data {data.names} is still on {data.provider.name}: {error}")
            return False
        if data.staged.hourly_usd:
            roll_up(controller.books)
        return is_gone

    return Deletion([described_data(data) | {"deleted": False}], carry_out)


def _of_run(pruning: "Pruning", pruner: "Pruner") -> Deletion:
    run = pruning.run
    facts = {"where": " ".join(filter(None, (run.run_id, run.record.name))), "run_id": run.run_id, "deleted": False}
    items = [facts | {"what": what, "bytes": size, "paths": pruning.parts[what]} for what, size in pruning.sizes()]
    return Deletion(items, lambda: pruner.carry_out(pruning))


def _show(items: list[dict[str, Any]], kept: list[str], unchecked: list[str], as_json: bool) -> None:
    """With --json it goes to standard error, since whoever is asked must still see it."""
    rows = []
    for item in items:
        saves = f"saves {usd(item['monthly_usd'])} a month" if item.get("monthly_usd") else ""
        rows.append([item["where"], item["what"], amount_of_data(item["bytes"]), saves])
    if rows and as_json:
        note("\n".join("  ".join(row) for row in rows))
    elif rows:
        say(table_of([["From", "What would go", "Size", ""], *rows], right=[2]))
    for line in kept:
        note(f"Kept   {line}")
    for message in unchecked:
        warn(message)


def _agreed(yes: bool) -> bool:

    if not yes and not can_ask():
        raise ConfigError("Nothing was deleted, since there is no terminal to ask. Pass --yes to go ahead.")
    return yes or ask("Delete these?")
