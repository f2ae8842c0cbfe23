"""The `label` flow, which buys labels from a language model."""

from pathlib import Path
from typing import Annotated, Any

from prefect import State
from prefect.states import Completed
from pydantic import Field

from rungway.events import announce
from rungway.failures import worst
from rungway.flows.chain import Chain
from rungway.flows.job_flow import ignore_further_signals, job_flow, note_outcome
from rungway.flows.parameters import FilledForm, with_form
from rungway.jobs.events import AttemptEnded
from rungway.ladder.kinds import work_as
from rungway.leasing.signals import holding_signals
from rungway.settings.about import Form
from rungway.settings.teacher import TEACHER
from rungway.tasks.attempt import Accounts
from rungway.tasks.buy_labels import buy_labels, preflight, write_sheet
from rungway.tasks.gate import gate
from rungway.tasks.report import report
from rungway.tasks.rollup import rollup
from rungway.tasks.states import SIGNALLED
from rungway.tasks.validate import validate_ledger
from rungway.teacher.work import LabelWork

LABEL_ORDER = ("data", "classes", "teacher", "cap_usd", "out", "rows", "teacher_url", "teacher_price", "labels")


@job_flow("label")
@with_form(Form.LABEL, LABEL_ORDER)
def label(
    form: FilledForm,
    out: Annotated[str, Field(description="The sheet to write. Left empty, it is teacher.csv in the run.")] = "",
    rows: Annotated[int | None, Field(ge=1, description="How many rows to label. Left empty, it is all.")] = None,
) -> State[Any]:
    """Buy labels from a language model, book their cost and pass the budget gate. It sends your texts to its host."""
    run = form.open_run()
    if not run.exists:
        LabelWork.draft(run, run.project / Path(out).expanduser() if out else None, rows).run.save()
    work = work_as(LabelWork, run)
    accounts = Accounts(run, TEACHER)
    steps = Chain()
    with run.locked("run", TEACHER):
        try:
            if steps.run(preflight, work, accounts):
                steps.run(buy_labels, work, accounts)
        except SIGNALLED:
            ignore_further_signals()
            raise
        finally:
            with holding_signals():  # what was bought is written and booked, however the buying ended
                steps.run(write_sheet, work)
                steps.run(rollup, accounts)
        steps.run(validate_ledger, accounts)
        steps.run(gate, accounts)
        note_outcome(worst(steps.errors) if steps.errors else None)
        steps.run(report, work, TEACHER)
    announce(AttemptEnded(errors=steps.errors))
    steps.finish()
    return Completed(message="\n".join(work.whereabouts(work.results())))
