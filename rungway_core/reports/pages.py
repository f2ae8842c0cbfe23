"""Gathers the facts of a run's page and of the project's, and writes them."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from leasing.folders import RunFolder
from ledger.books import Books
from ledger.errors import LedgerError
from ledger.leases import Lease
from ledger.settings import BudgetSettings
from rungway_core.reports.billed import PARTS, UNRECORDED, add_up, billed_time, by_target
from rungway_core.reports.curves import read_curves
from rungway_core.reports.mistakes import Errors, read_errors
from rungway_core.reports.overview import UNREADABLE, Result, Run, comparisons, data_name, read_run, read_runs
from rungway_core.reports.rendering import write_page
from rungway_core.reports.spend import read_spend
from rungway_core.runs.run import Training

REPORT_FILE = "report.html"


def write_run_page(folder: RunFolder, result: Result | None, budget: BudgetSettings, out: Path | None = None) -> Path:
    """Without `result`, it is read from the run's folder or worked out again."""
    now, out = datetime.now(UTC), out or folder.path / REPORT_FILE
    run = read_run(folder, now, result)
    facts = _training_facts(folder, run.training, run.result) if run.training and run.result else {}
    facts |= _shared_facts(folder.project, run.leases, budget, now, out)
    return write_page(out, "run.html", _private_folders(folder.project, [run]), run=run, **facts)


def write_project_page(project: Path, budget: BudgetSettings, out: Path | None = None) -> Path:
    now, out = datetime.now(UTC), out or project / "runs" / REPORT_FILE
    leases, _ = Books(project).readable_leases()  # the section on spend names the damaged ones
    runs = read_runs(project, leases, now)
    pages = {run.folder.run_id: run.folder.path / REPORT_FILE for run in runs}
    return write_page(
        out,
        "project.html",
        _private_folders(project, runs),
        name=project.name,
        runs=runs,
        pages={run_id: page if page.exists() else page.parent for run_id, page in pages.items()},
        comparisons=comparisons(runs),
        **_shared_facts(project, leases, budget, now, out),
    )


def _training_facts(folder: RunFolder, training: Training, result: Result) -> dict[str, Any]:
    """A file that has gone missing costs its own section, and not the page."""
    errors: dict[str, Errors] = {}
    problems: dict[str, str] = {}
    for rung in (rung["rung"] for rung in result["rungs"] if rung["metrics"]):
        try:
            errors[rung] = read_errors(folder, training, rung)
        except UNREADABLE as error:
            problems[rung] = f"The predictions or texts of {rung} cannot be read ({error})."
    try:
        curves, fits = read_curves(folder, training)
    except UNREADABLE as error:
        curves, fits, problems["logs"] = {}, {}, f"The training logs cannot be read ({error})."
    return {
        "errors": errors,
        "problems": problems,
        "fits": fits,
        "curves": curves,
        "loss": {rung: each.loss for rung, each in curves.items()},
        "validation": {rung: each.validation for rung, each in curves.items()},
    }


def _shared_facts(
    project: Path, leases: list[Lease], budget: BudgetSettings, now: datetime, out: Path
) -> dict[str, Any]:
    from tasks.reporting import charts  # matplotlib takes a second to import, and every flow imports this module

    def link(path: Path) -> str:
        return quote(os.fsencode(os.path.relpath(path, out.parent)))

    billed = [billed_time(project, lease, now) for lease in leases]
    try:
        spend, ledger_problem = read_spend(Books(project), budget, now), None
    except (LedgerError, OSError) as error:
        spend, ledger_problem = None, str(error)
    return {
        "now": now,
        "charts": charts,
        "link": link,
        "data_name": data_name,
        "add_up": add_up,
        "parts": (*PARTS, UNRECORDED),
        "billed": billed,
        "targets": by_target(billed),
        "spend": spend,
        "ledger_problem": ledger_problem,
    }


def _private_folders(project: Path, runs: list[Run]) -> list[Path]:
    trainings = [run.training for run in runs if run.training]
    files = [name for each in trainings for name in (each.experiment.data.train, each.experiment.data.test)]
    files += [each.model.name for each in trainings if each.model]
    return [project, *(Path(name).parent for name in files if name and Path(name).is_absolute())]
