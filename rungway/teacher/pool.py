"""A dataset as its teacher sees it: which rows it is still to be asked about, in what words, and at what price."""

import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property, partial

import numpy as np

from rungway.data.dataset import Dataset, load_dataset
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.data.sheets.classes import Classes
from rungway.errors import ConfigError
from rungway.jobs.run import Run
from rungway.models.labelling.likeness import embedder_for
from rungway.settings.teacher import TeacherSettings
from rungway.spelling import option
from rungway.teacher.answer_store import AnswerStore
from rungway.teacher.buyer import Ask
from rungway.teacher.examples import Examples, examples_for_the_pool
from rungway.teacher.hosts import Host
from rungway.teacher.prices import price_of
from rungway.teacher.prompt import Prompt
from rungway.teacher.record import FIXED, Teaching
from rungway.teacher.request_form import RequestForm, most_input_tokens
from rungway.trainer.rungs.table import RUNGS

GUESSED_FROM_ROWS = 1000


class TeachersPool:
    def __init__(self, run: Run, teaching: Teaching) -> None:
        self.run = run
        self.teaching = teaching
        self.settings: TeacherSettings = run.config.teacher.model_copy(
            update={name: getattr(teaching.teacher, name) for name in FIXED}
        )
        self.model = str(self.settings.model)
        self.host = Host(str(self.settings.url))
        self.price = price_of(self.settings)
        self.data = teaching.experiment.data
        self.dataset = load_dataset(self.data, rows_to_pick=sys.maxsize)
        self.prompt = Prompt(_classes_of(self.dataset, self.data), self.data.multi_label, self.settings.max_characters)
        self.form = RequestForm(self.model, self.host.origin, self.prompt, self.settings.max_output_tokens)
        identity = self.prompt.identity(self.model, self.host.hostname)
        self.store = AnswerStore(run.books, identity, self.settings.max_output_tokens)

    @cached_property
    def rows(self) -> dict[str, Row]:
        """It has each unlabelled text once, by its key and in the order of the random draw."""
        return self.not_in_the_sheets(self.dataset.overlay.sample)

    def not_in_the_sheets(self, rows: Sequence[Row]) -> dict[str, Row]:
        """Leaves out the rows for which the user's sheets have this teacher's answer, even if that is no label."""
        answers = self.dataset.overlay.teachers_answers
        by_key = {row.key: row for row in rows}
        return {key: row for key, row in by_key.items() if key not in answers or answers[key].source != self.model}

    def unasked(self) -> list[Row]:
        return [row for key, row in self.rows.items() if key not in self.store.answers]

    @property
    def has_no_answers(self) -> bool:
        """Whether there are rows to label, and not one has an answer."""
        return bool(self.rows) and self.rows.keys().isdisjoint(self.store.answers)

    def still_wanted(self) -> int:
        unasked = len(self.unasked())
        if self.teaching.rows is None:
            return unasked
        return max(min(self.teaching.rows - (len(self.rows) - unasked), unasked), 0)

    @property
    def linear_rungs(self) -> list[str]:
        """These pick the rows. A ladder that has none of its own gets them all."""
        linear = [rung.name for rung in RUNGS.values() if rung.regulariser]
        return [name for name in linear if name in self.teaching.experiment.rungs] or linear

    @cached_property
    def examples(self) -> Examples:
        config = self.run.config
        must_promise = bool(config.min_precision or config.max_fpr)
        return self.examples_among(examples_for_the_pool(self.dataset, must_promise=must_promise))

    def examples_among(self, rows: list[Row]) -> Examples:
        texts = [row.input for row in (*rows, *self.dataset.overlay.sample[:GUESSED_FROM_ROWS])]
        embedder = partial(embedder_for, self.run.config, self.linear_rungs, texts, self.run.books.private())
        return Examples(rows, self.settings.examples, embedder)

    def asks(self, rows: Sequence[Row], reasons: Sequence[str], examples: Examples) -> Iterator[Ask]:
        for row, reason, shown in zip(rows, reasons, examples.most_like(rows), strict=True):
            keys = [example.key for example in shown]
            yield Ask(row.key, self.prompt.messages(row, shown), keys, reason)

    def rows_for(self, amount: Decimal, rows: Sequence[Row]) -> int:
        """Says how many of them the amount should buy. The last call still needs room for its whole bound."""
        usd_a_row = self.usd_a_row(rows)
        if not usd_a_row:
            return len(rows)
        body = self.form.body(self.prompt.messages(rows[0], self.examples.rows[: self.settings.examples]))
        bound = self.price.bound(most_input_tokens(body), self.form.output_limit)
        return min(int((amount - bound) / usd_a_row) + 1, len(rows)) if amount >= bound else 0

    def usd_a_row(self, rows: Sequence[Row]) -> Decimal:
        """Guesses from the rows' own lengths, and corrects that by what this teacher's earlier answers have cost."""
        sample = rows[:: max(len(rows) // GUESSED_FROM_ROWS, 1)]
        if not sample:
            return Decimal(0)
        examples, rng = self.examples.rows, np.random.default_rng(0)
        count = min(len(examples), self.settings.examples)
        total = Decimal(0)
        for row in sample:
            shown = [examples[place] for place in rng.choice(len(examples), count, replace=False)]
            total += self.price.cost(self.form.guess(self.prompt.messages(row, shown)))
        return total / len(sample) * Decimal(self.store.booked_over_guessed or 1)


def _classes_of(dataset: Dataset, data: DataSettings) -> Classes:
    classes = dict(dataset.classes)
    if data.unknown_label:
        classes[data.unknown_label] = classes.get(data.unknown_label) or "The text has none of the other classes."
    if len(classes) < (1 if data.multi_label else 2):
        raise ConfigError(
            f"A teacher needs the classes, and at least two. List them with {option('--classes', 'FILE')}."
        )
    return classes
