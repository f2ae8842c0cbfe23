"""Gathers the facts of a run's page and of the project's, and fills them in so that users' text stays text."""

import os
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rungway.errors import ConfigError
from rungway.files import write_text
from rungway.jobs.run import REPORT_FILE, Run, run_ids
from rungway.jobs.work import Results
from rungway.ladder.cells import shipped
from rungway.ladder.comparison import compare
from rungway.ladder.entrants import UNREADABLE, is_on_disk, model_folder
from rungway.ledger.balance import Charge, charges_so_far
from rungway.ledger.books import Books
from rungway.ledger.errors import LedgerError
from rungway.ledger.leases import Lease
from rungway.ledger.money import usd
from rungway.ledger.settings import BudgetSettings
from rungway.reports.ladder import errors_in, read_curves, read_errors
from rungway.reports.money import PARTS, UNRECORDED, Spend, add_up, billed_time, by_target
from rungway.reports.review import Review
from rungway.trainer.runtime.model_spec import SHIP
from rungway.wording import METRIC_NAMES, RATE_NAMES, counted, duration, in_turn, percent, printable, span

if TYPE_CHECKING:
    from rungway.models.evaluation.scores import Evaluation

FOLDERS_OF_A_PATH = re.compile(r"(?<![\w.:/~<-])/(?:[^\s/'\"`<>]+/)+(?=[^\s/])")


def write_run_page(run: Run, budget: BudgetSettings, out: Path | None = None) -> Path:
    review = Review(run.project, run.run_id, leases := run.leases(), charges := run.charges())
    facts = {"review": review, **_training_facts(run, review.result or {})}
    return _write(out or run.path / REPORT_FILE, "run.html", run.books, [review], leases, charges, budget, facts)


def write_project_page(project: Path, budget: BudgetSettings, out: Path | None = None) -> Path:
    books = Books(project)  # its section on spend names the damaged leases
    leases, charges = books.select(), charges_so_far(books, datetime.now(UTC))
    reviews = [Review(project, run_id, leases, charges) for run_id in reversed(run_ids(project))]
    reviews.sort(key=lambda each: (each.work is not None, each.run.record.created_at), reverse=True)
    pages = {
        each.run.run_id: page if (page := each.run.path / REPORT_FILE).exists() else page.parent for each in reviews
    }
    comparisons, older = compare([(each.run, each.result) for each in reviews if each.result and each.recommended])
    facts = {"name": project.name, "reviews": reviews, "pages": pages, "comparisons": comparisons, "older": older}
    return _write(out or project / "runs" / REPORT_FILE, "project.html", books, reviews, leases, charges, budget, facts)


def refresh_pages(project: Path, runs: list[Run], budget: BudgetSettings) -> None:
    """Writes again those pages that exist, of these runs and of the project, so that none links to what is gone."""
    for run in (each for each in runs if (each.path / REPORT_FILE).exists()):
        write_run_page(run, budget)
    if (project / "runs" / REPORT_FILE).exists():
        write_project_page(project, budget)


def write_evaluation_page(evaluation: "Evaluation", data: str, project: Path, out: Path, failure: str | None) -> None:
    from rungway.reports import charts

    result, rows, task = evaluation.document, evaluation.rows, evaluation.task
    errors = errors_in(evaluation.predictions, task, lambda some: {row: rows[row]._asdict() for row in some})
    facts = {"result": result, "errors": errors, "curves": evaluation.curves, "multi_label": (not task.labels_compete)}
    facts |= {"data": data if data.startswith("hf://") else Path(data).name, "now": datetime.now(UTC), "charts": charts}
    models = [each["model_dir"] for each in (result, result["against"]) if each]
    private = [project, Path(data).parent, *(each.parent for each in models if not each.is_relative_to(project))]
    write_text(out, _environment(private).get_template("evaluation.html").render(facts, failure=failure))


def checked_page_name(out: Path) -> Path:
    if (out := out.expanduser().resolve()).is_dir() or out.suffix.lower() not in (".html", ".htm"):  # such as the data
        raise ConfigError(f"--out takes a file whose name ends in .html, and {out} is not one.")
    return out


def _training_facts(run: Run, result: Results) -> dict[str, Any]:
    """A file that has gone missing costs its own section, and not the page."""
    errors, problems, evidence = {}, {}, None
    try:
        evidence = shipped(run) if result.get("ship") else None
    except ConfigError as error:
        problems["evidence"] = str(error)
    finished = [rung["rung"] for rung in result.get("rungs", []) if rung["metrics"]]
    models = [SHIP] * bool(result.get("ship")) + finished
    kept = {model: model_folder(run, model) / "README.md" for model in models if is_on_disk(run, model)}
    for rung in models:
        try:
            errors[rung] = read_errors(run, rung)
        except UNREADABLE as error:
            problems[rung] = f"The predictions or texts of {rung} cannot be read ({error})."
    try:
        curves, fits = read_curves(run) if "rungs" in result else ({}, {})
    except UNREADABLE as error:
        curves, fits, problems["logs"] = {}, {}, f"The training logs cannot be read ({error})."
    lines = {name: {rung: getattr(each, name) for rung, each in curves.items()} for name in ("loss", "validation")}
    facts = {"errors": errors, "problems": problems, "fits": fits, "curves": curves, "evidence": evidence, **lines}
    facts["cards"] = {model: card for model, card in kept.items() if card.exists()}
    return facts | {"deleted": [model for model in models if model not in kept]}


def _write(
    out: Path,
    template: str,
    books: Books,
    reviews: list[Review],
    leases: list[Lease],
    charges: list[Charge],
    budget: BudgetSettings,
    facts: dict[str, Any],
) -> Path:
    """Adds the facts about time and money, which both pages have."""
    from rungway.reports import charts  # matplotlib takes a second to import, and every flow imports this module

    now, costs = datetime.now(UTC), {charge.lease: charge.usd for charge in charges}
    billed = [billed_time(books.root, lease, costs.get(lease.name, Decimal(0)), now) for lease in leases]
    facts |= {"now": now, "charts": charts, "add_up": add_up, "parts": (*PARTS, UNRECORDED)}
    facts |= {"billed": billed, "targets": by_target(billed), "spend": None, "ledger_problem": None}
    facts["link"] = lambda path: quote(os.fsencode(os.path.relpath(path, out.parent)))
    try:
        facts["spend"] = Spend(books, budget, now)
    except (LedgerError, OSError) as error:
        facts["ledger_problem"] = str(error)
    trainings = [each.training for each in reviews if each.training]
    files = [name for each in trainings for name in each.experiment.data.files]
    files += [name for each in reviews for name in each.encoders]
    private = [books.root, *(Path(name).parent for name in files if name and Path(name).is_absolute())]
    write_text(out, _environment(private).get_template(template).render(facts))
    return out


def _environment(private_folders: list[Path]) -> Environment:
    """`private_folders` are cut from the paths in messages, and other paths keep only their last part.

    A page gets passed on, and an error may name any folder.
    """
    prefixes = sorted({f"{folder}/" for folder in private_folders if folder.parent != folder}, key=len, reverse=True)

    def local(message: str) -> str:
        for prefix in prefixes:
            message = re.sub(rf"(?<![\w./-]){re.escape(prefix)}", "", message)
        return FOLDERS_OF_A_PATH.sub("…/", message)

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        lstrip_blocks=True,
    )
    environment.filters |= {"local": local, "usd": usd, "duration": _duration, "date": _date, "prose": _prose}
    environment.filters |= {"score": _score, "count": counted, "clip": _clip, "breakable": _breakable}
    environment.filters |= {"metric": METRIC_NAMES.__getitem__, "span": lambda interval: span(interval, " to ")}
    environment.filters |= {"rate": RATE_NAMES.__getitem__, "percent": percent, "in_turn": in_turn}
    return environment


def _duration(seconds: float) -> str:
    return duration(seconds) if seconds >= 9.95 else f"{seconds:.1f}s"


def _breakable(label: str) -> Markup:
    """Lets a long snake_case label wrap between its words."""
    return Markup("_<wbr>").join(printable(label).split("_"))


def _prose(message: str) -> Markup:
    """Our messages put commands in backticks."""
    pieces = re.split("`([^`]+)`", printable(message))
    return Markup().join(Markup("<code>%s</code>") % piece if at % 2 else piece for at, piece in enumerate(pieces))


def _date(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"


def _score(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _clip(text: str, length: int) -> str:
    """Not at a space, as Jinja's `truncate` would: Chinese and Thai have none."""
    return text if len(text) <= length else f"{text[:length]}…"
