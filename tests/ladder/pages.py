"""Writes a run's page, and reads it as a browser would."""

from collections import Counter
from html.parser import HTMLParser
from urllib.parse import unquote

from rungway.jobs.record import Command
from rungway.ledger.settings import BudgetSettings
from rungway.reports.pages import write_run_page
from tests.support import new_run

BUDGET = BudgetSettings()


class Page(HTMLParser):
    """What a browser makes of a page: its tags, and the text and table rows of each section."""

    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.links = path.read_text(), Counter(), []
        self.anchors = []
        self._text, self._rows, self._at, self._cell = {"top": ""}, {}, "top", False
        self.feed(self.source.partition("<body>")[2])

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags[tag] += 1
        if tag in ("section", "nav"):
            self._at = attributes.get("id", tag)
            self._text[self._at], self._rows[self._at] = "", []
        elif tag == "a" and self._at == "nav":
            self.anchors.append(attributes["href"])
        elif tag == "a":
            self.links.append(unquote(attributes["href"]))
        elif tag == "tr":
            self._rows[self._at].append([])
        elif tag in ("td", "th"):
            self._rows[self._at][-1].append("")
            self._cell = True

    def handle_endtag(self, tag):
        if tag == "nav":
            self._at = "top"
        self._cell &= tag not in ("td", "th")

    def handle_data(self, text):
        self._text[self._at] += text
        if self._cell:
            self._rows[self._at][-1][-1] += text

    def __getitem__(self, section):
        return " ".join(self._text[section].split())

    def rows(self, section):
        return [[" ".join(cell.split()) for cell in row] for row in self._rows[section]]


def run_page(folder, budget=BUDGET):
    return Page(write_run_page(folder, budget))


def command_run(root, run_id):
    run = new_run(root, run_id)
    run.define(command=Command(argv=["echo", "<b>"]))
    run.save()
    return run
