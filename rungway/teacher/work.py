"""A run that buys labels and writes them as a sheet."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rungway.data.errors import DataError
from rungway.errors import ConfigError
from rungway.events import warn
from rungway.jobs.demand import CallsPlan, Demand
from rungway.jobs.ending import COMPLETED, ending_of
from rungway.jobs.events import Table
from rungway.jobs.run import Run
from rungway.jobs.work import Results, Work, contradiction
from rungway.leasing.controller import Controller
from rungway.leasing.limits import limits_for
from rungway.ledger.balance import Charge, read_balance, total
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.ledger.money import usd
from rungway.settings.kinds import as_list
from rungway.settings.loading import Layer
from rungway.settings.teacher import TEACHER
from rungway.spelling import option, resume
from rungway.teacher.record import SHEET_FILE, Teaching, teaching_of
from rungway.wording import counted, short

if TYPE_CHECKING:
    from rungway.data.rows import Row
    from rungway.teacher.pool import TeachersPool
    from rungway.teacher.purchase import Purchase

LABELS_FILE = "labels.json"


class LabelWork(Work):
    flow = "label"
    page_section = "labels.html"
    page_when_done = True
    slow_imports: tuple[str, ...] = "openai", "matplotlib.figure"
    _purchase: "Purchase | None" = None

    @classmethod
    def draft(cls, run: Run, out: Path | None = None, rows: int | None = None) -> Self:
        from rungway.data.sheets.reading import without_sheet
        from rungway.data.sheets.writing import check_destination
        from rungway.teacher.hosts import with_its_url
        from rungway.teacher.prices import maker_of

        config = run.config
        if not config.teacher.model:
            raise ConfigError(f"No teacher was given. Name a language model with {option('--teacher', 'MODEL')}.")
        config.check_metric()
        teaching = Teaching(
            experiment=config.experiment(data=without_sheet(config.data, out) if out else config.data),
            teacher=with_its_url(config.teacher, maker_of(config.teacher.model)),
            rows=rows,
            out=str(out.resolve()) if out else None,
            trains=cls.flow != LabelWork.flow,
        )
        run.define(teaching=teaching)
        work = cls(run)
        if out and not work.pool.store.has_written(out):
            check_destination(out, config.data)
        for message in work.pool.dataset.notes:
            warn(message)
        return work

    @cached_property
    def pool(self) -> "TeachersPool":
        from rungway.teacher.pool import TeachersPool  # scikit-learn, which a listing of runs never needs

        return TeachersPool(self.run, teaching_of(self.run))

    def admit(self, flags: Layer) -> None:
        teaching = teaching_of(self.run)
        if set(as_list(flags.get("rungs", []))) - set(teaching.experiment.rungs):
            raise ConfigError(f"Run {self.run.run_id} has trained nothing yet, so it takes no more rungs.")
        stored = {"teacher": teaching.teacher.model, "data": teaching.experiment.data.train}
        asked = {"teacher": flags.get("teacher", {}).get("model"), "data": flags.get("data", {}).get("train")}
        for parameter, value in asked.items():
            if value not in (None, stored[parameter]):
                raise contradiction(self.run, parameter, f"its {parameter} is {stored[parameter]}")

    def demands(self) -> Sequence[Demand]:
        return []

    def is_done(self) -> bool:
        ending = ending_of(self.run)
        return ending is not None and ending.status == COMPLETED

    @property
    def subject(self) -> str:
        teaching = teaching_of(self.run)
        return f"{Path(str(teaching.experiment.data.train)).name}, labelled by {teaching.teacher.model}"

    def calls_plan(self, controller: Controller) -> CallsPlan:
        pool = self.pool
        unasked, other_rows = pool.unasked(), self._other_rows()
        wanted = pool.still_wanted() + len(other_rows)
        usd_a_row = pool.usd_a_row([*unasked, *other_rows])
        most_usd = self._allowance(controller) if wanted and not pool.price.is_free else Decimal(0)
        rows = min(wanted, int(most_usd / usd_a_row)) if usd_a_row else wanted
        return CallsPlan(
            target=TEACHER,
            model=pool.model,
            host=pool.host.name,
            leaves_this_machine=not pool.host.is_this_machine,
            wanted_rows=wanted,
            rows=rows,
            examples=min(len(pool.examples.rows), pool.settings.examples),
            expected_usd=min(usd_a_row * wanted, most_usd),
            every_row_usd=usd_a_row * wanted,
            most_usd=most_usd,
            is_paid=bool(wanted) and not pool.price.is_free,
            notes=list(self._notes_on_the_plan([*unasked, *other_rows])),
        )

    def check_key(self, controller: Controller) -> None:
        if not self.pool.settings.key_block:  # reading a block takes a Prefect API
            self.pool.host.key(None, controller.load_secret)

    def buy(self, controller: Controller) -> None:
        from rungway.teacher.purchase import Purchase

        purchase = self._purchase = Purchase(self.pool, controller)
        with purchase.buyer.open():
            self._spend(purchase, controller)
        # Without a number of rows, a cap is only the budget. It is a failure if it leaves nothing at all.
        has_no_answers = len(self.pool.unasked()) == len(self.pool.rows)
        is_short = self.pool.still_wanted() and (self.pool.teaching.rows or has_no_answers)
        if purchase.stopped_by and is_short:
            raise BudgetError(str(purchase.stopped_by), purchase.stopped_by.run_cap_advice)

    def write_sheets(self) -> None:
        """Also writes down what is in them."""
        from rungway.data.sheets import layout
        from rungway.teacher.sheet import TeachersSheet

        pool, purchase = self.pool, self._purchase
        given_up = purchase.buyer.given_up if purchase else {}
        with suppress(LedgerError):  # the answers that this command has in memory are still worth writing
            pool.store.refresh()
        sheet = TeachersSheet.of(pool, given_up)
        questions = sheet.questions
        facts: dict[str, Any] = {
            "rows": len(questions),
            "out": None,
            "picked": Counter(question.picked for question in questions if question.picked),
            "rows_without_a_label": sum(question.details[layout.LABEL] is None for question in questions),
            "failed_rows": len(given_up),
            "first_failure": next(iter(given_up.values()), None),
            "unasked_rows": len(pool.unasked()),
            "capped": bool(purchase and purchase.stopped_by and pool.still_wanted()),
            "unclear_calls": purchase.buyer.unclear_calls if purchase else 0,
            "classes": list(pool.prompt.classes),
        }
        try:
            if questions:
                sheet.write(self.run.path / SHEET_FILE, is_the_users=False)
                facts["out"] = SHEET_FILE
            if questions and pool.teaching.out:
                sheet.write(Path(pool.teaching.out), is_the_users=True)
                facts["out"] = pool.teaching.out
        finally:
            self.run.write_json(LABELS_FILE, facts, indent=2)

    def take_stock(self) -> None:
        with suppress(DataError):  # the data may have gone, and the answers stay in their store
            self.run.configure()
            self.write_sheets()

    def results(self) -> Results:
        teaching = teaching_of(self.run)
        facts: Results = {"rows": 0, "out": None}
        if (self.run.path / LABELS_FILE).exists():
            facts = self.run.read_json(LABELS_FILE)
        return {
            **super().results(),
            **facts,
            "out": self.run.path / facts["out"] if facts["out"] else None,
            "teacher": teaching.teacher.model,
            "api_calls": self.run.api_calls(),
        }

    def table(self, results: Results) -> Table | None:
        if not (results["rows"] or results["api_calls"]):
            return None
        no_label = results.get("rows_without_a_label", 0)
        header = ["Teacher", "Model-labelled", "No label", "Calls", "Cost"]
        counts = (results["rows"] - no_label, no_label, results["api_calls"])
        row = [results["teacher"], *(f"{count:,}" for count in counts), usd(results["cost_usd"])]
        return Table(subject="labels", rows=[header, row], number_columns=(1, 2, 3, 4))

    def closing_words(self, results: Results) -> list[str]:
        if not results["out"]:
            return [] if results.get("unasked_rows", 1) else ["No sheet was written, since every row has a label."]
        data = teaching_of(self.run).experiment.data
        flags = [word for sheet in (*data.sheets, results["out"]) for word in ("--labels", short(sheet))]
        if data.classes:
            flags += ["--classes", short(data.classes)]
        return [
            "",
            *self.remarks(results),
            f"Sheet   {short(results['out'])}",
            f"Give {shlex.join(flags)} to `rungway run` to train, or to `rungway label` for rows to judge it by.",
        ]

    def remarks(self, results: Results) -> Iterator[str]:
        if results.get("capped"):
            go_on = "" if teaching_of(self.run).trains else f" For more: {self._resume_with_more()}."
            yield f"The cap left {counted(results['unasked_rows'], 'text')} unlabelled.{go_on}"
        if results.get("failed_rows"):
            failed = counted(results["failed_rows"], "text")
            yield f"The host gave no answer for {failed}, the first time with {results['first_failure']}."
        if results.get("unclear_calls"):
            calls = counted(results["unclear_calls"], "call")
            yield f"The host did not say what {calls} cost, so the ledger has the most that they could."

    def whereabouts(self, results: Results) -> list[str]:
        sheet = (
            [f"{counted(results['rows'], 'row')} of {results['teacher']}: {results['out']}"] if results["out"] else []
        )
        return [*sheet, *self.remarks(results), self.cost_in_words(results)]

    def review(self, charges: list[Charge]) -> Results:
        results = self.results() | {"cost_usd": float(total(charges))}
        labelled = results["rows"] - results.get("rows_without_a_label", 0)
        return results | {
            "verdict": f"{counted(labelled, 'row is', 'rows are')} model-labelled, by {results['teacher']}."
        }

    def _spend(self, purchase: "Purchase", controller: Controller) -> None:
        purchase.label_the_pool()

    def _other_rows(self) -> "list[Row]":
        """Gives rows like those outside the pool that the teacher will be asked about, and as many."""
        return []

    def _allowance(self, controller: Controller) -> Decimal:
        return self._unspent(controller, TEACHER)

    def _unspent(self, controller: Controller, target: str) -> Decimal:
        balance = read_balance(controller.books, self.run.config.budget, controller.clock.now())
        return max(min(limit.unspent for limit in limits_for(balance, self.run.run_id, target)), Decimal(0))

    def _notes_on_the_plan(self, rows: "list[Row]") -> Iterator[str]:
        pool = self.pool
        if pool.price.source:
            yield (
                f"The teacher is priced at {pool.price}, which is {pool.price.source}. If {pool.host.name} charges "
                f"you otherwise, give {option('--teacher-price', 'IN,OUT')}."
            )
        if stored := len(pool.rows) - len(pool.unasked()):
            yield f"Its answers for {counted(stored, 'text')} were bought earlier, and cost nothing now."
        if cut := sum(map(pool.prompt.is_cut, rows)):
            length = counted(pool.prompt.max_characters, "character")
            yield f"It is sent only the first {length} of {counted(cut, 'longer text')}."

    def _resume_with_more(self) -> str:
        return resume(self.run.run_id, higher_cap=True, instruction=True)
