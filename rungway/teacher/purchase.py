"""Spends a budget on a teacher's labels: every row if the money reaches, and otherwise picked rows, in rounds."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from rungway.data.dataset import load_dataset
from rungway.data.rows import Row
from rungway.data.sheets.layout import RANDOM
from rungway.events import Progress
from rungway.leasing.controller import Controller
from rungway.leasing.events import Tick
from rungway.leasing.signals import holding_signals
from rungway.leasing.tab import NoRoomForCallError, Tab
from rungway.ledger.leases import Calls
from rungway.models.labelling.batch import Labelling
from rungway.settings.teacher import TEACHER
from rungway.teacher.buyer import Buyer
from rungway.teacher.examples import Examples
from rungway.teacher.line import ChatLine
from rungway.teacher.pool import TeachersPool
from rungway.teacher.record import SHEET_FILE, with_the_runs_sheet
from rungway.teacher.sheet import TeachersSheet

TRIAL_ROWS = 50
"""So many random rows show what a row really costs, before the rest is bought on a guess."""
ROUNDS = 4
SMALLEST_ROUND = 50
LARGEST_ROUND = 2000
TO_REACH_THE_CAP = 1.2
"""The last round has more rows than the money should buy, so that the cap ends it, and not a guess."""


class Purchase:
    def __init__(self, pool: TeachersPool, controller: Controller) -> None:
        settings = pool.settings
        self.pool = pool
        calls = Calls(host=pool.host.name, model=pool.model)
        self.tab = Tab(controller, pool.run.config.budget, pool.run.run_id, TEACHER, calls)
        line = ChatLine(pool.host, pool.host.key(settings.key_block, controller.load_secret), settings.timeout_seconds)
        self.buyer = Buyer(controller, self.tab, pool.store, pool.host, line, pool.form, pool.price, settings.parallel)
        self.stopped_by: NoRoomForCallError | None = None
        """The cap that left some of the pool unlabelled, if one did."""
        self._controller = controller

    def label_the_pool(self) -> None:
        pool = self.pool
        round_rows = 0
        while not self.stopped_by:
            unasked = self._askable()
            wanted = min(pool.still_wanted(), len(unasked))
            if not wanted:
                return
            affordable = pool.rows_for(self.tab.unspent(), unasked)
            reachable = min(wanted, max(affordable, 1))
            if affordable >= wanted == len(unasked):
                is_a_guess = not pool.price.is_free and len(pool.store.answers) < TRIAL_ROWS
                rows = unasked[: TRIAL_ROWS if is_a_guess else None]
                reasons = [""] * len(rows)
            else:
                round_rows = round_rows or min(max(math.ceil(reachable / ROUNDS), SMALLEST_ROUND), LARGEST_ROUND)
                is_the_last = affordable < wanted and affordable <= round_rows
                count = math.ceil(TO_REACH_THE_CAP * reachable) if is_the_last else round_rows
                rows, reasons = self._pick(min(count, wanted))
            if not rows:  # only near copies of labelled rows are left
                return
            self.stopped_by = self.buy(rows, reasons, pool.examples, expected_rows=reachable)

    def buy(
        self, rows: Sequence[Row], reasons: Sequence[str], examples: Examples, expected_rows: int
    ) -> NoRoomForCallError | None:
        """Gives the refusal of any cap that stopped it. `expected_rows` counts those of later rounds too."""
        controller, answers = self._controller, self.pool.store.answers
        answered_before, bought_before = len(answers), self.tab.settled_calls
        shown = -1

        def show_progress() -> None:
            nonlocal shown
            bought = bought_before + len(answers) - answered_before
            if bought != shown:
                shown = bought
                controller.notify(Tick(lease_usd=self.tab.settled_usd))
                total = max(bought_before + expected_rows, bought)
                controller.notify(Progress(phase="labelling", done=bought, total=total, time=time.time()))

        asks = self.pool.asks(rows, reasons, examples)
        # Finding examples may take minutes, in which no signal should be held and no answer be left waiting.
        while some_asks := list(islice(asks, LARGEST_ROUND)):
            with holding_signals() as controller.cancelled:
                try:
                    self.buyer.buy(some_asks, show_progress)
                except NoRoomForCallError as refusal:
                    return refusal
        return None

    def write_the_runs_sheet(self) -> None:
        sheet = TeachersSheet.of(self.pool, self.buyer.given_up)
        if sheet.questions:
            sheet.write(self.pool.run.path / SHEET_FILE, is_the_users=False)

    def _askable(self) -> list[Row]:
        return [row for row in self.pool.unasked() if row.key not in self.buyer.given_up]

    def _pick(self, count: int) -> tuple[list[Row], list[str]]:
        """The random rows go first, so that a cap leaves no gap in the draw. Their place in it shows them to be so."""
        pool = self.pool
        self.write_the_runs_sheet()
        dataset = load_dataset(with_the_runs_sheet(pool.run), rows_to_pick=count)
        overlay = dataset.overlay
        askable = {row.key for row in self._askable()}
        dataset.overlay = replace(overlay, sample=[row for row in overlay.sample if row.key in askable])
        config = pool.run.config
        labelling = Labelling(dataset, config, pool.linear_rungs, count, pool.data.split_seed, pool.run.books.private())
        place_in_the_draw = {row: place for place, row in enumerate(overlay.sample)}
        questions = labelling.questions()
        at_random = [question.row for question in questions if question.picked == RANDOM]
        picked = [question for question in questions if question.picked != RANDOM]
        rows = [*sorted(at_random, key=place_in_the_draw.__getitem__), *(question.row for question in picked)]
        return rows, [""] * len(at_random) + [question.picked for question in picked]
