"""A run's last step: writes its results for programs and for people, and shows them in the UI."""

from rungway_core.reports.pages import write_run_page
from rungway_core.work.base import Work
from tasks.attempt import step
from tasks.publishing import publish, writer


@step("report")
def report(work: Work, target: str = "") -> None:
    work.conclude()
    if work.page_when_done:
        write_run_page(work.run, work.run.config.budget)
    if table := work.table(work.results()):
        publish(table, work.run.run_id, target)
        writer.flush()
