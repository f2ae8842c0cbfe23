"""Gathers the facts of a run's page and of the project's, and fills them in so that users' text stays text."""

import os
import re
import shlex
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rungway.errors import ConfigError
from rungway.files import write_text
from rungway.jobs.events import VerdictEntry
from rungway.jobs.run import REPORT_FILE, Run, run_ids
from rungway.jobs.work import Results
from rungway.ladder.cells import shipped
from rungway.ladder.commands import rule_as_flags
from rungway.ladder.comparison import compare
from rungway.ladder.entrants import UNREADABLE, is_on_disk, model_folder
from rungway.ledger.balance import Charge, charges_so_far
from rungway.ledger.books import Books
from rungway.ledger.errors import LedgerError
from rungway.ledger.leases import Lease
from rungway.ledger.money import usd
from rungway.ledger.settings import BudgetSettings
from rungway.models.evaluation.grids import scores_grid, slice_grids
from rungway.models.evaluation.words import leaves_rows_out
from rungway.reports.errors import errors_in, read_errors
from rungway.reports.ladder import read_curves
from rungway.reports.money import PARTS, UNRECORDED, Spend, add_up, billed_time, by_host, by_target
from rungway.reports.review import Review
from rungway.trainer.runtime.model_spec import SHIP
from rungway.wording import (
    METRIC_NAMES,
    RATE_NAMES,
    counted,
    duration,
    in_turn,
    metric_heading,
    metrics_beside,
    percent,
    printable,
    significant,
    span,
)

if TYPE_CHECKING:
    from rungway.models.drift.check import Drift
    from rungway.models.evaluation.scores import Evaluation

FOLDERS_OF_A_PATH = re.compile(r"(?<![\w.:/~<-])/(?:[^\s/'\"`<>]+/)+(?=[^\s/])")
"""Matches an absolute path up to its last part, but not a URL or a closing tag."""
SECTION_HEADING = re.compile(r'<section id="([\w-]+)"(?:(?!</section>).)*?<h2[^>]*>(.*?)</h2>', re.DOTALL)
"""It can match only a template's own tags, since users' text is escaped."""


def write_run_page(run: Run, budget: BudgetSettings, out: Path | None = None) -> Path:
    leases, charges = run.leases(), run.charges()
    review = Review(run.project, run.run_id, leases, charges)
    facts = {
        "review": review,
        **_training_facts(run, review.result or {}),
        **_money_facts(run.books, leases, charges, budget),
    }
    return _write(out or run.path / REPORT_FILE, "run.html", facts, _private_folders(run.books, [review]))


def write_project_page(project: Path, budget: BudgetSettings, out: Path | None = None) -> Path:
    books = Books(project)
    leases = books.select()  # this passes over damaged leases, which the section on spend names
    charges = charges_so_far(books, datetime.now(UTC))
    reviews = [Review(project, run_id, leases, charges) for run_id in reversed(run_ids(project))]
    reviews.sort(key=lambda review: (review.work is not None, review.run.record.created_at), reverse=True)
    ladders = [(review.run, review.result) for review in reviews if review.result and review.recommended]
    comparisons, older = compare(ladders)
    facts = {
        "name": project.name,
        "reviews": reviews,
        "pages": {review.run.run_id: _page_or_folder(review.run) for review in reviews},
        "comparisons": comparisons,
        "older": older,
        **_money_facts(books, leases, charges, budget),
    }
    return _write(out or project / "runs" / REPORT_FILE, "project.html", facts, _private_folders(books, reviews))


def refresh_run_pages(runs: list[Run], budget: BudgetSettings) -> None:
    """Writes again the pages that these runs have, so that none links to what is gone."""
    for run in runs:
        if (run.path / REPORT_FILE).exists():
            write_run_page(run, budget)


def write_evaluation_page(evaluation: "Evaluation", data: str, project: Path, out: Path) -> None:
    def look_up(rows: list[int]) -> dict[int, dict[str, Any]]:
        return {row: evaluation.rows[row]._asdict() for row in rows}

    result = evaluation.document
    rule = result["rule"] if result["rows"] else result["all_rows"]["rule"]
    if rule and rule["shortfall"]:
        rule = rule | {"shortfall": f"The run that shipped this model said: {rule['shortfall']}"}
    facts = {
        "result": result,
        "leaves_rows_out": leaves_rows_out(result),
        "scores": scores_grid(result),
        "slices": slice_grids(result),
        "rule": rule,
        "errors": errors_in(evaluation.predictions, evaluation.task, look_up),
        "curves": evaluation.curves,
        "positive_label": result["positive_label"],
        "data": _name_of_data(data),
        "name_of": partial(_name_of_model, project),
    }
    model_folders = [model["model_dir"] for model in (result, result["against"]) if model]
    outside_the_project = [folder.parent for folder in model_folders if not folder.is_relative_to(project)]
    _write(out, "evaluation.html", facts, [project, Path(data).parent, *outside_the_project])


def write_drift_page(
    drift: "Drift", what_next: VerdictEntry | None, model: Path, data: str, project: Path, out: Path
) -> None:
    model = model.resolve()
    facts = {"drift": drift, "next": what_next, "model": _name_of_model(project, model), "data": _name_of_data(data)}
    _write(out, "drift.html", facts, [project, Path(data).parent])


def _name_of_model(project: Path, folder: Path) -> str:
    """Every shipped model's folder has the same name, so one outside the project also needs its run's."""
    if folder.is_relative_to(project):
        return str(folder.relative_to(project))
    return f"{folder.parent.name}/{folder.name}" if folder.name in (SHIP, "model") else folder.name


def _name_of_data(address: str) -> str:
    return address if address.startswith("hf://") else Path(address).name


def checked_page_name(out: Path) -> Path:
    """The name must be a page's, or a slip of the hand would overwrite another file, such as the data."""
    out = out.expanduser().resolve()
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"--out takes a file whose name ends in .html, and {out} is not one.")
    return out


def _page_or_folder(run: Run) -> Path:
    page = run.path / REPORT_FILE
    return page if page.exists() else run.path


def _training_facts(run: Run, result: Results) -> dict[str, Any]:
    """A file that has gone missing costs its own section, and not the page."""
    problems = {}
    models = [rung["rung"] for rung in result.get("rungs", []) if rung["metrics"]]
    evidence = None
    if result.get("ship"):
        models.insert(0, SHIP)
        try:
            evidence = shipped(run)
        except ConfigError as error:
            problems["evidence"] = str(error)

    errors = {}
    for model in models:
        try:
            errors[model] = read_errors(run, model)
        except UNREADABLE as error:
            problems[model] = f"The predictions or texts of {model} cannot be read ({error})."

    try:
        curves, fits = read_curves(run) if "rungs" in result else ({}, {})
    except UNREADABLE as error:
        curves, fits = {}, {}
        problems["logs"] = f"The training logs cannot be read ({error})."

    cards = {model: model_folder(run, model) / "README.md" for model in models if is_on_disk(run, model)}
    return {
        "evidence": evidence,
        "positive_label": evidence["test"].get("positive_label") if evidence else None,
        "errors": errors,
        "curves": curves,
        "loss": {rung: of_rung.loss for rung, of_rung in curves.items()},
        "validation": {rung: of_rung.validation for rung, of_rung in curves.items()},
        "fits": fits,
        "cards": {model: card for model, card in cards.items() if card.exists()},
        "deleted": [model for model in models if model not in cards],
        "problems": problems,
    }


def _money_facts(books: Books, leases: list[Lease], charges: list[Charge], budget: BudgetSettings) -> dict[str, Any]:
    now = datetime.now(UTC)
    costs = {charge.lease: charge.usd for charge in charges}
    machines = [lease for lease in leases if not lease.calls]
    billed = [billed_time(books.root, lease, costs.get(lease.name, Decimal(0)), now) for lease in machines]
    spend = ledger_problem = None
    try:
        spend = Spend(books, budget, now)
    except (LedgerError, OSError) as error:
        ledger_problem = str(error)
    return {
        "billed": billed,
        "called": by_host(leases, costs),
        "targets": by_target(billed),
        "parts": (*PARTS, UNRECORDED),
        "add_up": add_up,
        "spend": spend,
        "ledger_problem": ledger_problem,
    }


def _private_folders(books: Books, reviews: list[Review]) -> list[Path]:
    """Gives the project's folder, and those outside it that the runs' data and encoders came from."""
    names = []
    for review in reviews:
        names += review.encoders
        part = review.training or review.run.record.teaching
        if part:
            data = part.experiment.data
            names += [*data.files, *data.sheets, data.classes or ""]
    folders = (Path(name).parent for name in names if name and Path(name).is_absolute())
    return [books.root, *(folder for folder in folders if not folder.is_relative_to(books.root))]


def _write(out: Path, template: str, facts: dict[str, Any], private_folders: list[Path]) -> Path:
    from rungway.reports import charts  # matplotlib takes a second to import, and every flow imports this module

    def link(path: Path) -> str:
        return quote(os.fsencode(os.path.relpath(path, out.parent)))

    page = _environment(private_folders).get_template(template)
    write_text(out, page.render(facts, now=datetime.now(UTC), charts=charts, link=link))
    return out


def _environment(private_folders: list[Path]) -> Environment:
    """The `local` filter cuts `private_folders` from the paths in a message, and leaves only the last part of others.

    A page gets passed on, and an error may name any folder.
    """
    prefixes = {f"{folder}/" for folder in private_folders if folder.parent != folder}

    def local(message: str) -> str:
        for prefix in sorted(prefixes, key=len, reverse=True):
            message = re.sub(rf"(?<![\w./-]){re.escape(prefix)}", "", message)
        return FOLDERS_OF_A_PATH.sub("…/", message)

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "breakable": _breakable,
        "clip": _clip,
        "count": counted,
        "flags": rule_as_flags,
        "date": _date,
        "duration": _duration,
        "headings": _headings,
        "in_the_project": _in_the_project,
        "in_turn": in_turn,
        "local": local,
        "metric": lambda name: METRIC_NAMES[name],
        "metric_heading": metric_heading,
        "metrics_beside": metrics_beside,
        "percent": percent,
        "prose": _prose,
        "rate": lambda name: RATE_NAMES[name],
        "score": _score,
        "significant": significant,
        "shell_word": shlex.quote,
        "span": lambda interval: span(interval, " to "),
        "usd": usd,
    }
    return environment


def _headings(html: str) -> list[tuple[str, str]]:
    """Gives the id and the heading, as plain text, of each section that was rendered."""
    return [(section_id, Markup(heading).striptags()) for section_id, heading in SECTION_HEADING.findall(str(html))]


def _in_the_project(command: str) -> str:
    """A page names no folder of the user's, so its commands are for the project's folder."""
    if not command.startswith("rungway "):
        return command
    words = shlex.split(command)
    return shlex.join(words[:-2] if words[-2] == "--project" else words)


def _duration(seconds: float) -> str:
    return duration(seconds) if seconds >= 9.95 else f"{seconds:.1f}s"


def _breakable(label: str) -> Markup:
    """Lets a long snake_case label wrap between its words."""
    return Markup("_<wbr>").join(printable(label).split("_"))


def _prose(message: str) -> Markup:
    """Sets as code what a message has in backticks, which is every second piece of the split."""
    pieces = re.split("`([^`]+)`", printable(message))
    as_code = Markup("<code>{}</code>")
    return Markup().join(as_code.format(piece) if index % 2 else piece for index, piece in enumerate(pieces))


def _date(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"


def _score(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _clip(text: str, length: int) -> str:
    """Jinja's `truncate` would cut at a space, and Chinese and Thai have none."""
    return text if len(text) <= length else f"{text[:length]}…"
