"""Takes a drafted or reopened run from the question whether it may spend, through its flow, to its closing words."""

import os
import signal
import subprocess
import sys
import time
import traceback
from decimal import Decimal
from pathlib import Path
from types import FrameType

import typer

from rungway.cli.live import JobView, SeriesView
from rungway.cli.new_project import create_project
from rungway.cli.options import Common, Spending
from rungway.cli.terminal import answer, ask, can_ask, confirm, err, note, say, table_of, warn
from rungway.errors import JobError
from rungway.events import Event, listening
from rungway.failures import exit_code, is_explained, worst
from rungway.jobs.demand import CallsPlan, costs_money
from rungway.jobs.ending import CANCELLED, COMPLETED, Ending, cancelled_ending, ending_with, failure_of, save_ending
from rungway.jobs.events import AttemptEnded, Table
from rungway.jobs.plan import Plan
from rungway.jobs.presence import attend, require_no_other_controller
from rungway.jobs.run import CONTROLLER_LOG, RESULT_FILE, Run
from rungway.jobs.work import Work
from rungway.ladder.kinds import work_of
from rungway.leasing.signals import HELD
from rungway.ledger.balance import Balance, read_balance
from rungway.ledger.errors import LedgerError
from rungway.ledger.money import usd
from rungway.reports.refresh import refresh_project_page
from rungway.server.embedded import api_is_away, controller_for, prefect_api
from rungway.settings.project import is_project, require_project
from rungway.wording import short

SHOWN_ROWS = 20
NEEDED_BY_EVERY_FLOW = ("rungway.flows.ladder", "pandera.pandas")


def start(work: Work, spending: Spending, common: Common) -> None:
    work.run.name_as(spending.name)  # only now is it known whether a sweep or a map goes on with an earlier run
    require_no_other_controller(work.run)
    get_consent(work, spending.yes)
    with work.run.locked("controller", wait_s=0.5):
        work.run.save()
        if not spending.detach:
            _control(work, common.as_json)
    _detach(work, common.as_json)


def get_consent(work: Work, yes: bool) -> None:
    project = work.run.project
    controller = controller_for(project)
    controller.books.join(work.run.config.budget)
    controller.books.share()
    demands = work.demands()
    rents = any(costs_money(demand.compute) for demand in demands)
    calls = work.calls_plan(controller)
    if calls and calls.wanted_rows:
        work.check_key(controller)
    if rents or (calls and calls.is_paid):
        _require_a_project(project, yes)
    if calls:
        note(f"Plan   {calls.target}: {calls}")
        for message in calls.notes:
            warn(message)
    if rents:
        _show_what_is_rented(work, Plan(controller, demands), calls, yes)
    elif calls and calls.is_paid:
        _show_the_budget(read_balance(controller.books, work.run.config.budget, controller.clock.now()), calls.most_usd)
    if rents or (calls and calls.needs_consent):
        confirm(yes, "costs money" if rents or (calls and calls.is_paid) else "sends your texts to another machine")


def _require_a_project(project: Path, yes: bool) -> None:
    if not (yes or is_project(project)) and can_ask() and ask(f"A paid run needs a project. Create one in {project}?"):
        create_project(project)
    require_project(project)


def _show_what_is_rented(work: Work, plan: Plan, calls: CallsPlan | None, yes: bool) -> None:
    try:
        balance = plan.balance
    except LedgerError:
        if yes:  # preflight refuses to rent, once it has reaped what earlier runs left
            return
        raise
    if balance.stale and not any(lease.needs_controller for lease in work.run.leases()):
        raise LedgerError(balance.stale)
    if work.is_extended:
        plan.require_room()
    note("\n".join(f"Plan   {target}: {plan.summary(target)}" for target in plan.quotes))
    risks = [risk for target in plan.quotes for risk in plan.risks(target)]
    for message in (*risks, *plan.notes):
        warn(message)
    _show_the_budget(balance, plan.worst_case_with(calls))


def _show_the_budget(balance: Balance, most_usd: Decimal) -> None:
    so_far = f"The project has spent {usd(balance.spent)} and holds {usd(balance.held)}"
    hard_cap = usd(balance.budget.hard_cap_usd)
    note(f"Budget at most {usd(most_usd)} for this run. {so_far}, under a hard cap of {hard_cap}.")


def _control(work: Work, as_json: bool) -> None:
    run = work.run
    interruptions = _interrupt_once()
    attempts: list[list[BaseException]] = []
    view = SeriesView(work.units_are) if work.units_are else JobView(shows_output=work.shows_output)

    def listen(event: Event, target: str) -> None:
        if isinstance(event, AttemptEnded):
            attempts.append(event.errors)
        view.listen(event, target)

    error: BaseException | None = None
    (run.path / RESULT_FILE).unlink(missing_ok=True)
    note(f"Run    {run.run_id}" + (f", called {run.record.name}" if run.record.name else ""))
    try:
        attend(run)
        with view, listening(listen), prefect_api([*NEEDED_BY_EVERY_FLOW, *work.slow_imports]):
            _run_flow(work)
    except BaseException as raised:
        error = raised
    for number in HELD:  # only the closing words are left
        signal.signal(number, signal.SIG_IGN)
    if run.record.teaching:  # it may have become a ladder
        work = work_of(run)
    outage = api_is_away(error)
    if outage:
        error = _outcome_without_api(work, attempts)
    code, ending = _judge(work, error, interruptions)
    save_ending(run, ending)
    _show_ending(work, code, ending, as_json)
    refresh_project_page(run.project, warn)
    if outage:  # at a normal exit, Prefect would go on trying to deliver its logs for minutes
        sys.stdout.flush()
        os._exit(code)
    raise typer.Exit(code)


def _run_flow(work: Work) -> None:
    from rungway.flows import (  # Prefect, which reads its settings when it is imported
        current_run,
        label,
        ladder,
        series,
        single_job,
    )

    flows = ladder.ladder, single_job.run_command, single_job.smoke, series.sweep, series.map_items, label.label
    current_run.share(work.run)
    flow = next(flow for flow in flows if flow.name == work.flow)
    flow(project=str(work.run.project), run_id=work.run.run_id)


def _interrupt_once() -> list[int]:
    """The first signal unwinds the command like Ctrl-C. Later ones would only cut its clean-up short."""
    received: list[int] = []

    def handle(number: int, _: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    for number in HELD:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handle)
    return received


def _outcome_without_api(work: Work, attempts: list[list[BaseException]]) -> BaseException | None:
    """The steps need no API, so what they did decides the exit code, and not what Prefect could record."""
    from rungway.tasks.report import report  # it imports Prefect

    warn("The Prefect API stopped answering, so its record of this run is incomplete.")
    report.fn(work)
    if attempts and attempts[-1]:
        return worst(attempts[-1])
    if left := work.shortfall():
        warn(left)
    elif attempts:
        return None
    return JobError(f"The run cannot continue without the Prefect API. To finish it: rungway resume {work.run.run_id}")


def _judge(work: Work, error: BaseException | None, interruptions: list[int]) -> tuple[int, Ending]:
    """Gives the exit code with the ending."""
    if error is None:
        return 0, Ending(status=COMPLETED)
    failure = failure_of(work.run, error, cancelled=bool(interruptions))
    if failure is None:
        return 128 + interruptions[0], cancelled_ending(work.run, resumable=work.resumable)
    if not is_explained(failure) and not isinstance(failure, OSError):
        err.print("".join(traceback.format_exception(failure)), soft_wrap=True)
    return exit_code(failure), ending_with(failure)


def _show_ending(work: Work, code: int, ending: Ending, as_json: bool) -> None:
    results = {**work.results(), "status": ending.status, "exit_code": code, "error": ending.message}
    if not as_json:
        for table in filter(None, [work.breakdown(results), work.table(results)]):
            _show_table(table)
    answer(as_json, results, *work.closing_words(results))
    if work.run.books.folder.is_lost:
        warn("The project's folder was moved or deleted. `rungway reap` in its new place brings the results there.")
    if ending.message:
        note(ending.message if ending.status == CANCELLED else f"Error: {ending.message}", "red")


def _show_table(table: Table) -> None:
    header, *rows = table.rows
    say()
    say(table_of([header, *rows[:SHOWN_ROWS]], table.number_columns, table.best_row))
    if len(rows) > SHOWN_ROWS:
        place = "report" if table.subject == "groups" else "table"
        say(f"({len(rows) - SHOWN_ROWS:,} more are in the {place})")
    for number, paragraph in enumerate(table.headline.splitlines()):
        say(f"\n{paragraph}", "bold" if number == 0 else None)
    if table.verdict:
        say()
    for entry in table.verdict:
        say(str(entry))


def start_detached(run: Run) -> int:
    """Gives the id of the controller's process."""
    command = [sys.executable, "-P", "-m", "rungway", "resume", run.run_id, "--yes", "--project", str(run.project)]
    with (run.path / CONTROLLER_LOG).open("ab") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    # Until it holds the run's lock, `logs -f` and `resume` would take the run for abandoned.
    while process.poll() is None and not run.has_controller:
        time.sleep(0.1)
    if process.poll():
        raise JobError(f"The detached controller did not start. Its log: {log.name}")
    return process.pid


def _detach(work: Work, as_json: bool) -> None:
    run = work.run
    pid = start_detached(run)
    called = run.record.name or run.run_id
    answer(
        as_json,
        {**work.results(), "status": "detached", "pid": pid},
        f"Run {run.run_id} continues in the background; `rungway cancel {called}` stops it and tears down.",
        f"Follow it with `rungway logs -f {called}`. Its result will be in {short(run.path / CONTROLLER_LOG)}.",
    )
