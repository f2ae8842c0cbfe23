"""A run's last step: writes its results for programs and for people, and shows them in the UI."""

from rungway.jobs.events import Concluded
from rungway.jobs.work import Work
from rungway.reports.pages import write_run_page
from rungway.spelling import TERMINAL, spelt_for
from rungway.tasks.attempt import step
from rungway.tasks.publishing import publish, writer

LAST_FLUSH_S = 10


@step("report")
def report(work: Work, target: str = "") -> None:
    work.conclude()
    if work.page_when_done:
        with spelt_for(TERMINAL):  # the page is read outside the UI too
            write_run_page(work.run, work.run.config.budget)
    results = work.results()
    lines = "\n".join(work.whereabouts(results))
    if table := work.table(results):
        headline = "\n".join(filter(None, [table.headline, lines]))
        publish(table.model_copy(update={"headline": headline}), work.run.run_id, target)
    if breakdown := work.breakdown(results):
        publish(breakdown, work.run.run_id, target)
    # The flow's final state has these lines too, but Prefect replaces its message if the run is cancelled in the UI.
    publish(Concluded(message=lines), work.run.run_id, target)
    writer.flush(LAST_FLUSH_S)
