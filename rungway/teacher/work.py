"""A run that buys labels and writes them as a sheet."""

import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rungway.data.errors import DataError
from rungway.errors import ConfigError, JobError
from rungway.events import warn
from rungway.jobs.demand import CallsPlan, Demand
from rungway.jobs.ending import COMPLETED, ending_of
from rungway.jobs.events import Table
from rungway.jobs.run import Run
from rungway.jobs.work import Results, Work, contradiction
from rungway.leasing.controller import Controller
from rungway.leasing.limits import least_unspent, limits_for
from rungway.ledger.balance import Charge, read_balance, total
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.ledger.money import usd
from rungway.settings.kinds import as_list
from rungway.settings.loading import Layer
from rungway.settings.teacher import TEACHER
from rungway.spelling import option, resume
from rungway.teacher.receipt import Receipt
from rungway.teacher.record import SHEET_FILE, Teaching, teaching_of
from rungway.wording import counted, short

if TYPE_CHECKING:
    from rungway.data.rows import Row
    from rungway.teacher.pool import TeachersPool
    from rungway.teacher.purchase import Purchase


class LabelWork(Work):
    flow = "label"
    trains = False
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
        if config.data.scores:
            raise ConfigError(f"A teacher chooses among classes, and gives no scores. Leave out {option('--teacher')}.")
        config.check_metric()
        teaching = Teaching(
            experiment=config.experiment(data=without_sheet(config.data, out) if out else config.data),
            teacher=with_its_url(config.teacher, maker_of(config.teacher.model)),
            rows=rows,
            out=str(out.resolve()) if out else None,
            trains=cls.trains,
        )
        run.define(teaching=teaching)
        work = cls(run)
        if out and not work.pool.store.has_written(out, str(config.data.train)):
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
        from rungway.teacher.plan import plan_for

        return plan_for(self.pool, self._other_rows(), partial(self._allowance, controller))

    def check_key(self, controller: Controller) -> None:
        if not self.pool.settings.key_block:  # reading a block takes a Prefect API
            self.pool.host.key(None, controller.load_secret)

    def buy(self, controller: Controller) -> None:
        from rungway.teacher.purchase import Purchase

        purchase = self._purchase = Purchase(self.pool, controller)
        with purchase.buyer.open():
            self._spend(purchase, controller)
        if purchase.buyer.given_up and self.pool.has_no_answers:
            cause = next(iter(purchase.buyer.given_up.values()))
            raise JobError(f"{self.pool.host.name} gave no answer for any text ({cause}).")
        # Without a number of rows, a cap is only the budget. It is a failure if it leaves nothing at all.
        if purchase.stopped_by and (self.pool.teaching.rows or self.pool.has_no_answers):
            raise BudgetError(str(purchase.stopped_by), purchase.stopped_by.run_cap_advice)

    def write_sheets(self) -> None:
        """Also writes the receipt, which says what is in them."""
        from rungway.teacher.sheet import TeachersSheet

        pool, purchase = self.pool, self._purchase
        given_up = purchase.buyer.given_up if purchase else {}
        with suppress(LedgerError):  # the answers that this command has in memory are still worth writing
            pool.store.refresh()
        sheet = TeachersSheet.of(pool, given_up)
        receipt = Receipt(
            rows=len(sheet.questions),
            picked=Counter(question.picked for question in sheet.questions if question.picked),
            rows_without_a_label=sheet.rows_without_a_label,
            failed_rows=len(given_up),
            first_failure=next(iter(given_up.values()), None),
            unasked_rows=len(pool.unasked()),
            capped=bool(purchase and purchase.stopped_by),
            unclear_calls=purchase.buyer.unclear_calls if purchase else 0,
            classes=list(pool.prompt.classes),
        )
        try:
            if sheet.questions:
                sheet.write(self.run.path / SHEET_FILE, is_the_users=False)
                receipt.out = SHEET_FILE
            if sheet.questions and pool.teaching.out:
                sheet.write(Path(pool.teaching.out), is_the_users=True)
                receipt.out = pool.teaching.out
        finally:
            receipt.save(self.run)

    def take_stock(self) -> None:
        with suppress(DataError):  # the data may have gone, and the answers stay in their store
            self.run.configure()
            self.write_sheets()

    def results(self) -> Results:
        receipt = Receipt.of(self.run)
        return {
            **super().results(),
            **receipt.model_dump(),
            "out": self.run.path / receipt.out if receipt.out else None,
            "teacher": teaching_of(self.run).teacher.model,
            "api_calls": self.run.api_calls(),
        }

    def table(self, results: Results) -> Table | None:
        if not (results["rows"] or results["api_calls"]):
            return None
        header = ["Teacher", "Model-labelled", "No label", "Calls", "Cost"]
        counts = (Receipt.of(self.run).labelled_rows, results["rows_without_a_label"], results["api_calls"])
        row = [results["teacher"], *(f"{count:,}" for count in counts), usd(results["cost_usd"])]
        return Table(subject="labels", rows=[header, row], number_columns=(1, 2, 3, 4))

    def closing_words(self, results: Results) -> list[str]:
        if not results["out"]:
            return ["No sheet was written, since no row lacks a label."] if results["unasked_rows"] == 0 else []
        data = teaching_of(self.run).experiment.data
        flags = [word for sheet in (*data.sheets, results["out"]) for word in ("--labels", short(sheet))]
        if data.classes:
            flags += ["--classes", short(data.classes)]
        return [
            "",
            *self.remarks(),
            f"Sheet   {short(results['out'])}",
            f"With the same data and flags for its columns, give {shlex.join(flags)} to `rungway run` to train, or to "
            "`rungway label` for rows to judge it by.",
        ]

    def remarks(self) -> list[str]:
        """A ladder's rows are fixed once it trains, so a higher cap would buy it no more."""
        for_more = None if self.trains else resume(self.run.run_id, higher_cap=True, instruction=True)
        return list(Receipt.of(self.run).remarks(for_more))

    def whereabouts(self, results: Results) -> list[str]:
        lines = [*self.remarks(), self.cost_in_words(results)]
        if results["out"]:
            lines.insert(0, f"{counted(results['rows'], 'row')} of {results['teacher']}: {results['out']}")
        return lines

    def review(self, charges: list[Charge]) -> Results:
        results = self.results()
        rows_are = counted(Receipt.of(self.run).labelled_rows, "row is", "rows are")
        verdict = f"{rows_are} model-labelled, by {results['teacher']}."
        return results | {"cost_usd": float(total(charges)), "verdict": verdict}

    def _spend(self, purchase: "Purchase", controller: Controller) -> None:
        purchase.label_the_pool()

    def _other_rows(self) -> "list[Row]":
        """Gives rows like those outside the pool that the teacher will be asked about, and as many."""
        return []

    def _allowance(self, controller: Controller) -> Decimal:
        return self._unspent(controller, TEACHER)

    def _unspent(self, controller: Controller, target: str) -> Decimal:
        balance = read_balance(controller.books, self.run.config.budget, controller.clock.now())
        return least_unspent(limits_for(balance, self.run.run_id, target))
