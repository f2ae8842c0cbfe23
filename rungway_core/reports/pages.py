"""Gathers the facts of a run's page and of the project's, and fills them in so that users' text stays text."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from intake.writing import write_text
from ledger.balance import Charge, charges_so_far, total
from ledger.books import Books
from ledger.errors import LedgerError
from ledger.leases import Lease
from ledger.money import usd
from ledger.settings import BudgetSettings
from rungway_core.errors import ConfigError
from rungway_core.reports.ladder import errors_in, read_curves, read_errors
from rungway_core.reports.money import PARTS, UNRECORDED, Spend, add_up, billed_time, by_target
from rungway_core.runs.cells import shipped
from rungway_core.runs.record import Training
from rungway_core.runs.run import REPORT_FILE, Run, run_ids
from rungway_core.wording import METRIC_NAMES, RATE_NAMES, counted, duration, percent, printable, span
from rungway_core.work.base import Results, Work
from rungway_core.work.kinds import work_of
from trainer.spec import SHIP

if TYPE_CHECKING:
    from rungway_core.evaluation.scores import Evaluation

# What a file that was deleted, cut short or edited raises on its way through json and pyarrow.
UNREADABLE = (OSError, ValueError, KeyError, TypeError)
SPLIT_SETTINGS = {"folds", "group_column", "test_fraction", "validation_fraction", "split_seed", "extends"}


class Review:
    """A run as a page shows it. A run that cannot be read has a `problem`, and hides no other."""

    work: Work | None = None
    result: Results | None = None
    problem: str | None = None

    def __init__(self, project: Path, run_id: str, leases: list[Lease], charges: list[Charge]) -> None:
        self.run, self.leases = Run(project, run_id), [lease for lease in leases if lease.run_id == run_id]
        self.cost_usd = total(charges := [charge for charge in charges if charge.run_id == run_id])
        try:
            self.work = work_of(self.run.load())
            self.result = self.work.review(charges)
        except ConfigError as error:
            self.problem = str(error)
        except UNREADABLE as error:
            self.problem = f"Its results cannot be read ({error})."
        self.training, self.recommended = self.run.record.training, self.result and self.result.get("recommended")
        self.subject = self.work.subject if self.work else ", ".join(dict.fromkeys(each.target for each in self.leases))
        self.verdict = self.problem or (self.result["verdict"] if self.result else self._endings())

    def _endings(self) -> str:
        """Leases may run in turn or side by side, so no one of them speaks for the run."""
        endings = Counter("still open" if lease.is_open else lease.outcome or "unknown" for lease in self.leases)
        if len(self.leases) < 2:
            return f"{next(iter(endings), 'nothing was rented').capitalize()}."
        return f"{len(self.leases)} leases: {', '.join(f'{count} {name}' for name, count in endings.most_common())}."


@dataclass
class Comparison:
    """The finished rungs of all runs with the same data and metric. Each carries its `run_id` and `cells`."""

    training: Training
    rungs: list[Results] = field(default_factory=list)
    splits_differ: bool = False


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
    facts = {"name": project.name, "reviews": reviews, "pages": pages, "comparisons": _comparisons(reviews)}
    return _write(out or project / "runs" / REPORT_FILE, "project.html", books, reviews, leases, charges, budget, facts)


def write_evaluation_page(evaluation: "Evaluation", data: str, project: Path, out: Path, failure: str | None) -> None:
    from rungway_core.reports import charts

    result, rows, objective = evaluation.document, evaluation.rows, evaluation.objective
    errors = errors_in(evaluation.predictions, objective, lambda some: {row: rows[row]._asdict() for row in some})
    facts = {"result": result, "errors": errors, "curves": evaluation.curves, "multi_label": objective.multi_label}
    facts |= {"data": data if data.startswith("hf://") else Path(data).name, "now": datetime.now(UTC), "charts": charts}
    models = [each["model_dir"] for each in (result, result["against"]) if each]
    private = [project, Path(data).parent, *(each.parent for each in models if not each.is_relative_to(project))]
    write_text(out, _environment(private).get_template("evaluation.html").render(facts, failure=failure))


def checked_page_name(out: Path) -> Path:
    if (out := out.expanduser().resolve()).is_dir() or out.suffix.lower() not in (".html", ".htm"):  # such as the data
        raise ConfigError(f"--out takes a file whose name ends in .html, and {out} is not one.")
    return out


def _comparisons(reviews: list[Review]) -> list[Comparison]:
    groups: dict[tuple[str, str], Comparison] = {}
    for each in reviews:
        if each.training and each.result and each.recommended:
            group = groups.setdefault((each.training.data_sha256, each.result["metric"]), Comparison(each.training))
            whose = {"run_id": each.run.run_id, "cells": len(each.training.cells)}
            group.rungs += [rung | whose for rung in each.result["rungs"] if rung["metrics"]]
            ours, theirs = (
                one.experiment.data.model_dump(include=SPLIT_SETTINGS) for one in (each.training, group.training)
            )
            group.splits_differ |= ours != theirs
    return list(groups.values())


def _training_facts(run: Run, result: Results) -> dict[str, Any]:
    """A file that has gone missing costs its own section, and not the page."""
    errors, problems, evidence = {}, {}, None
    try:
        evidence = shipped(run) if result.get("ship") else None
    except ConfigError as error:
        problems["evidence"] = str(error)
    finished = [rung["rung"] for rung in result.get("rungs", []) if rung["metrics"]]
    for rung in finished + [SHIP] * bool(result.get("ship")):
        try:
            errors[rung] = read_errors(run, rung)
        except UNREADABLE as error:
            problems[rung] = f"The predictions or texts of {rung} cannot be read ({error})."
    try:
        curves, fits = read_curves(run) if "rungs" in result else ({}, {})
    except UNREADABLE as error:
        curves, fits, problems["logs"] = {}, {}, f"The training logs cannot be read ({error})."
    lines = {name: {rung: getattr(each, name) for rung, each in curves.items()} for name in ("loss", "validation")}
    return {"errors": errors, "problems": problems, "fits": fits, "curves": curves, "evidence": evidence, **lines}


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
    from rungway_core.reports import charts  # matplotlib takes a second to import, and every flow imports this module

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
    files += [each.model.name for each in trainings if each.model]
    private = [books.root, *(Path(name).parent for name in files if name and Path(name).is_absolute())]
    write_text(out, _environment(private).get_template(template).render(facts))
    return out


def _environment(private_folders: list[Path]) -> Environment:
    """`private_folders` are cut from the paths in messages, since a page gets passed on."""
    prefixes = sorted({f"{folder}/" for folder in private_folders if folder.parent != folder}, key=len, reverse=True)

    def local(message: str) -> str:
        for prefix in prefixes:
            message = re.sub(rf"(?<![\w./-]){re.escape(prefix)}", "", message)
        return message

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
    environment.filters |= {"rate": RATE_NAMES.__getitem__, "percent": percent}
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
