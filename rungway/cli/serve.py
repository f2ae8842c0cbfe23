"""`rungway serve`."""

import time
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rungway.cli.options import Common
from rungway.cli.signatures import TableFlag
from rungway.cli.terminal import answer, note, say, warn
from rungway.errors import ConfigError, JobError
from rungway.settings.project import is_project

if TYPE_CHECKING:
    from rungway.server.supervisor import Api, Registered


def serve(
    *,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="For the UI and the API, on loopback.")] = 4200,
    deployments: Annotated[str | None, TableFlag("deployments")] = None,
    show_file: Annotated[
        bool, Option("--prefect-file", help="Only print where prefect.yaml is, to deploy it.")
    ] = False,
    common: Common,
) -> None:
    """Start Prefect's UI, and run the deployments and schedules.

    With PREFECT_API_URL set, it joins that server instead. Stopping it cancels its runs and ends their machines. Its
    log is .rungway/serve.log.

    Examples:
        rungway serve
        rungway serve --deployments ladder,lora
    """
    from rungway.leasing.signals import holding_signals
    from rungway.server.supervisor import prefect_file, running_deployments, serving_api

    if show_file:
        say(str(prefect_file()))
        return
    if common.config or not is_project(common.root()):
        raise ConfigError(
            "serve takes its settings from a project's own rungway.yaml; a run can name another file in its "
            "`config` parameter. Create a project with `rungway init`, or name one with --project."
        )
    chosen = common.load(deployments=deployments).deployments
    note("Starting...")
    with (
        holding_signals(deliver=False) as stopped,
        serving_api(port) as api,
        running_deployments(common.root(), api, chosen) as (registered, alive),
    ):
        _show_what_is_served(api, registered, common.as_json)
        note("Runs started here spend without asking. Ctrl-C cancels them and tears their machines down.")
        while alive() and not stopped():
            time.sleep(0.2)
        note("Stopping...")
    if not stopped():
        raise JobError("The process that runs the deployments ended. Its log is .rungway/serve.log.")
    note("Stopped, with nothing left running.")


def _show_what_is_served(api: "Api", registered: "Registered", as_json: bool) -> None:
    lines = [f"UI        {api.ui or api.url}"]
    if api.password:
        lines.append(f"Password  {api.password}")
    lines.append(f"Deployed  {', '.join(registered.deployments)}")
    lines.append(f"Schedules {', '.join([*registered.upkeep, *registered.schedules]) or 'none'}")
    if api.password:
        lines.append(f"For `prefect`: export PREFECT_API_URL={api.url} PREFECT_API_AUTH_STRING={api.password}")
    document = {
        "api_url": api.url,
        "ui_url": api.ui,
        "password": api.password,
        "schedules": registered.schedules,
        "deployments": registered.deployments,
        "did_not_fit": registered.did_not_fit,
        "notes": registered.notes,
    }
    answer(as_json, document, *lines)
    for message in registered.notes:
        warn(message)
