"""The `drift` flow, which rents nothing and can run on a schedule."""

from pathlib import Path
from typing import Annotated, Any

from prefect import State, flow
from prefect.runtime import flow_run
from prefect.states import Completed, Failed
from pydantic import Field

from rungway.errors import ConfigError
from rungway.flows.parameters import FilledForm, with_form
from rungway.jobs.events import DriftFound
from rungway.settings.about import Form
from rungway.settings.loading import flag_layer, load_config
from rungway.settings.project import find_project
from rungway.tasks.publishing import publish, writer


@flow(name="drift", flow_run_name="drift", persist_result=False)
@with_form(Form.DRIFT)
def drift(
    form: FilledForm,
    model_dir: Annotated[str, Field(description="A shipped model, as in runs/RUN/ship, or an export of one.")] = "",
    texts: Annotated[
        str, Field(description="The new texts, in any format that `run` reads. They need no labels.")
    ] = "",
    out: Annotated[str, Field(description="The page to write. Left empty, it is runs/drift.html.")] = "",
) -> State[Any]:
    """Say whether new texts are still like a model's training rows. It fails, and sends an event, if they are not."""
    from rungway.reports.drift import report_drift  # scikit-learn, which no other flow should wait for

    if not (model_dir and texts):
        raise ConfigError("Fill in model_dir and texts.")
    project = find_project(form.project)
    # The project's own settings for these describe its training file, and the model knows its columns.
    columns = {"text_column": None, "pair_column": None, "no_header": False} | form.flags
    data = load_config(project, None, flag_layer(project, data=texts)).data.model_copy(update=columns)
    page = project / Path(out or "runs/drift.html").expanduser()
    report = report_drift(project / Path(model_dir).expanduser(), data, project, page)

    found, run_id = report.drift, str(flow_run.id)
    publish(report.table, run_id)
    if found.changed:
        signals = [signal.name for signal in found.signals if signal.changed]
        publish(DriftFound(message=found.verdict, model_dir=model_dir, texts=texts, signals=signals), run_id)
    writer.flush()
    ending = Failed if found.changed else Completed
    return ending(message=f"{found.verdict}\nReport: {report.page}")
