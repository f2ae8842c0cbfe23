"""A ladder that buys its labels first. Once they are bought, it becomes a run like any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

from rungway.data.dataset import Dataset, load_dataset
from rungway.data.errors import DataError
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.data.splits import ENOUGH_RANDOM_ROWS, make_splits
from rungway.errors import ConfigError
from rungway.events import warn
from rungway.jobs.demand import Demand, costs_money
from rungway.jobs.run import Run
from rungway.jobs.work import Results
from rungway.ladder.against_teacher import FEWEST_ROWS
from rungway.ladder.earlier import earlier_run
from rungway.ladder.work import LadderWork
from rungway.leasing.controller import Controller
from rungway.ledger.balance import total
from rungway.settings.experiment import Rule
from rungway.settings.teacher import TEACHER
from rungway.spelling import option, resume
from rungway.teacher.receipt import Receipt
from rungway.teacher.record import teaching_of, with_the_runs_sheet
from rungway.teacher.work import LabelWork
from rungway.trainer.rungs.table import RUNGS

if TYPE_CHECKING:
    from rungway.teacher.purchase import Purchase

SHARE_BESIDE_MACHINES = Decimal("0.75")
"""If the rungs' machines cost money, the labels may take this share of what the caps leave."""
MOST_FOR_THE_TEST_ROWS = Decimal("0.2")
TO_SPARE = Decimal("1.1")


@dataclass
class FutureRung(Demand):
    """Its time cannot be estimated before its rows are known."""

    run: Run
    name: str

    @property
    def is_always_local(self) -> bool:
        return RUNGS[self.name].local


class TaughtLadder(LabelWork):
    flow = "ladder"
    trains = True
    page_when_done = False
    slow_imports = (*LabelWork.slow_imports, *LadderWork.slow_imports)

    def demands(self) -> Sequence[Demand]:
        return [FutureRung(self.run, rung) for rung in teaching_of(self.run).experiment.rungs]

    def is_done(self) -> bool:
        return False

    def shortfall(self) -> str:
        return "Nothing is trained yet."

    def closing_words(self, results: Results) -> list[str]:
        return self.remarks()

    def check_rule(self) -> None:
        """Refuses before anything is bought what would be refused afterwards."""
        from rungway.data.sheets.teachers import ENOUGH_FROM_PEOPLE
        from rungway.models.rules import checked_rule
        from rungway.trainer.task import task_for

        pool, config = self.pool, self.run.config
        classes = sorted(set(pool.prompt.classes) - {pool.data.unknown_label})
        checked_rule(
            Rule(**config.rule()), task_for(classes, pool.data.multi_label), pool.data.unknown_label, config.long_texts
        )
        has_rows_to_check = len(self._random_rows_of_people()) >= ENOUGH_FROM_PEOPLE or pool.dataset.validation
        if (config.min_precision or config.max_fpr) and not has_rows_to_check:
            flag = option("--min-precision" if config.min_precision else "--max-fpr")
            raise ConfigError(
                f"Nothing can be promised on a teacher's labels. Leave out {flag}, or first label some random rows "
                "with `rungway label`."
            )

    def as_ladder(self) -> LadderWork:
        run = self.run
        for remark in self.remarks():
            warn(remark)
        run.config = run.config.model_copy(update={"data": with_the_runs_sheet(run)})
        try:
            ladder = LadderWork.draft(run)
        except DataError as error:
            if Receipt.of(run).capped:
                error.add_note(f"Or buy more labels: {resume(run.run_id, higher_cap=True, instruction=True)}.")
            raise
        run.save()
        return ladder

    def _allowance(self, controller: Controller) -> Decimal:
        allowance = super()._allowance(controller)
        if not any(costs_money(demand.compute) for demand in self.demands()):
            return allowance
        spent = total(self.run.charges(), target=TEACHER)
        share = SHARE_BESIDE_MACHINES * (self._unspent(controller, "") + spent) - spent
        return max(min(allowance, share), Decimal(0))

    def _other_rows(self) -> list[Row]:
        """Which rows are for testing is known only once the pool has its labels. Until then, these are as many."""
        pool = self.pool
        if not pool.rows:
            return self._unasked_among(self._test_rows(pool.data)[1])
        at_random = self._random_rows_of_people()
        count = len(at_random) if len(at_random) < ENOUGH_RANDOM_ROWS else pool.data.test_fraction * len(at_random)
        rows = self._unasked_among(pool.dataset.test or at_random[: round(count) or None])
        return [row for row in rows if row.key not in pool.rows]

    def _random_rows_of_people(self) -> list[Row]:
        shown = {row.key for row in self.pool.examples.rows} if self.pool.unasked() else set()
        rows = (row for row in self.pool.dataset.train if not (row.only_trains or row.teacher))
        return [row for row in rows if row.key not in shown]

    def _unasked_among(self, rows: Sequence[Row]) -> list[Row]:
        """They are in the order of their keys, so that a cap leaves a random part."""
        by_key = self.pool.not_in_the_sheets(rows)
        return [by_key[key] for key in sorted(by_key) if key not in self.pool.store.answers]

    def _spend(self, purchase: "Purchase", controller: Controller) -> None:
        pool, allowance, test_rows = self.pool, self._allowance(controller), self._other_rows()
        for_the_test = TO_SPARE * len(test_rows) * pool.usd_a_row(test_rows)
        if pool.unasked():
            for_the_test = min(for_the_test, MOST_FOR_THE_TEST_ROWS * allowance)
        is_worth_scoring = pool.rows_for(allowance, test_rows) > 0 and (
            pool.price.is_free or for_the_test >= min(FEWEST_ROWS, len(test_rows)) * pool.usd_a_row(test_rows)
        )
        purchase.tab.share_usd = allowance - for_the_test if is_worth_scoring else allowance
        purchase.label_the_pool()
        if is_worth_scoring and not pool.has_no_answers:
            purchase.tab.share_usd = allowance
            self._ask_about_the_test_rows(purchase)

    def _ask_about_the_test_rows(self, purchase: "Purchase") -> None:
        """No model learns from these answers, so any row that is not held out may be an example."""
        from rungway.teacher.examples import apart_from, own_held_out_rows

        purchase.write_the_runs_sheet()
        dataset, tested = self._test_rows(with_the_runs_sheet(self.run))
        by_people = [row for row in dataset.train if not row.teacher]
        examples = apart_from(by_people, [*tested, *own_held_out_rows(dataset)])
        rows = self._unasked_among(tested)
        purchase.buy(rows, [""] * len(rows), self.pool.examples_among(examples), expected_rows=len(rows))

    def _test_rows(self, data: DataSettings) -> tuple[Dataset, list[Row]]:
        """Gives the ladder's rows, and those that will score its model unless they are model-labelled."""
        dataset = load_dataset(data)
        if dataset.teacher and dataset.teacher.scores_are_agreement:
            return dataset, []
        seeds = teaching_of(self.run).experiment.seeds
        splits = make_splits(dataset, data, seeds, earlier_run(self.run.project, data.extends))
        places = {row for split in splits for row in split.test}
        if splits[0].is_whole and not dataset.test:  # the shipped model is then cross-validated on every random row
            places.update(dataset.at_random(splits[0].train))
        return dataset, [dataset.rows[row] for row in sorted(places)]


def draft_ladder(run: Run) -> LadderWork | TaughtLadder:
    if not run.config.teacher.model:
        return LadderWork.draft(run)
    work = TaughtLadder.draft(run)
    work.check_rule()
    return work
