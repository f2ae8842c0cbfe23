"""Keeps the project's page up to date. It is quick to import, since most projects have no such page."""

from collections.abc import Callable
from pathlib import Path

from rungway.failures import describe
from rungway.jobs.run import REPORT_FILE
from rungway.ledger.books import Books
from rungway.settings.loading import load_config
from rungway.spelling import TERMINAL, spelt_for

LONGEST_WAIT_S = 30


def refresh_project_page(project: Path, warn: Callable[[str], object]) -> None:
    """Writes the page again if it exists, and only warns if it cannot. It takes seconds, so call it after teardown."""
    try:
        if not (project / "runs" / REPORT_FILE).exists():
            return
        from rungway.reports.pages import write_project_page

        # When two runs end together, the lock keeps the page with the older facts from being written last.
        with Books(project).lock("project-page").acquire(timeout=LONGEST_WAIT_S), spelt_for(TERMINAL):
            write_project_page(project, load_config(project).budget)
    except Exception as error:
        warn(f"runs/{REPORT_FILE} is out of date, and `rungway report` writes it again. It failed: {describe(error)}")
