"""Buys labels from a stand-in host as the flow's steps do, without Prefect."""

from decimal import Decimal

from rungway.data.dataset import load_dataset
from rungway.jobs.run import Run
from rungway.ladder.taught import draft_ladder
from rungway.leasing.controller import Controller
from rungway.ledger.books import Books
from rungway.ledger.rollup import roll_up
from rungway.settings.loading import flag_layer, load_config, merge
from rungway.teacher.work import LabelWork
from tests.labelling.helpers import CLASSES
from tests.support import read_csv, write_csv


class Shop:
    def __init__(self, project, host, rows):
        self.project, self.root, self.host, self.rows = project, project.root, host, rows
        self.events = []
        self.controller = Controller(Books(self.root), notify=self.events.append)
        self.data_flags = {"data": "pool.csv", "classes": "classes.txt", "rungs": "classical-floor"}
        self.teacher_flags = {"teacher": "stand-in", "teacher_url": host.url, "teacher_price": "1,4"}
        project.configure()
        project.write("classes.txt", "\n".join(CLASSES))
        self.give_labels_to(0)

    def give_labels_to(self, count):
        rows = [(text, label if place < count else "") for place, (text, label) in enumerate(self.rows)]
        write_csv(self.root / "pool.csv", rows)

    @property
    def arguments(self):
        """These are for the real command."""
        flags = self.data_flags | self.teacher_flags
        return [flags.pop("data"), *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]

    def run(self, settings=None, **flags):
        layer = flag_layer(self.root, **self.data_flags | self.teacher_flags | flags)
        return Run(self.root).configure(None, merge({"teacher": settings or {}}, layer))

    def draft(self, out="labels/teacher.csv", rows=None, settings=None, **flags):
        return LabelWork.draft(self.run(settings, **flags), self.root / out, rows)

    def label(self, *arguments, **options):
        return self.finish(self.draft(*arguments, **options))

    def teach(self, settings=None, **flags):
        """Buys what `run --teacher` would, and gives the rows that it would train on."""
        work = draft_ladder(self.run(settings, **flags))
        self.finish(work)
        return work.as_ladder()

    def finish(self, work):
        work.run.save()
        try:
            work.buy(self.controller)
        finally:
            work.write_sheets()
            roll_up(self.controller.books)
        return work.results()

    def config(self, **flags):
        return load_config(self.root, None, flag_layer(self.root, **self.data_flags | {"labels": "labels"} | flags))

    def dataset(self, **flags):
        return load_dataset(self.config(**flags).data)

    def sheet(self, name="labels/teacher.csv"):
        return read_csv(self.root / name)

    def booked(self):
        return sum(Decimal(row["est_cost_usd"]) for row in self.project.ledger_rows())

    def booked_calls(self):
        return sum(int(row["api_calls"]) for row in self.project.ledger_rows())

    def examples_shown(self):
        turns = (message for body, _ in self.host.requests for message in body["messages"][1:-1])
        return {message["content"].removeprefix("Text:\n") for message in turns if message["role"] == "user"}
