"""`rungway serve`."""

import time
from typing import Annotated

from typer import Option

from rungway.cli import options
from rungway.cli.terminal import explaining_errors, note, say, show_json


def serve(
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="For the UI and the API, on loopback.")] = 4200,
    show_file: Annotated[
        bool, Option("--prefect-file", help="Only print the path of prefect.yaml, for `prefect deploy`.")
    ] = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Start Prefect's server and UI, or join PREFECT_API_URL, and run the project's deployments and schedules."""
    with explaining_errors(as_json):
        from leasing.errors import StillBillingError
        from leasing.reap import Finding
        from leasing.signals import holding_signals
        from rungway.prefect_server.supervisor import prefect_file, running_deployments, serving_api
        from rungway_core.config.loading import load_config
        from rungway_core.config.project import find_project
        from rungway_core.errors import ConfigError, JobError

        if show_file:
            return say(str(prefect_file()))
        found = find_project(project)
        if config or not found.is_real:
            raise ConfigError(
                "serve takes its settings from a project's own rungway.yaml; a run can name another file in its "
                "`config` parameter. Create a project with `rungway init`, or name one with --project."
            )
        schedules = [each.name for each in load_config(found).config.schedules if each.active]
        unconfirmed: list[Finding] = []
        note("Starting...")
        with (
            holding_signals(deliver=False) as stopped,
            serving_api(port) as api,
            running_deployments(found.root, api, unconfirmed) as alive,
        ):
            if as_json:
                show_json({"api_url": api.url, "ui_url": api.ui, "password": api.password, "schedules": schedules})
            else:
                say(f"UI        {api.ui or api.url}" + (f"\nPassword  {api.password}" if api.password else ""))
                say(f"Schedules {', '.join(['reap', 'reconcile', *schedules])}")
                if api.password:
                    say(f"For `prefect`: export PREFECT_API_URL={api.url} PREFECT_API_AUTH_STRING={api.password}")
            note("Runs started here spend without asking. Ctrl-C cancels them and tears their machines down.")
            while alive() and not stopped():
                time.sleep(0.2)
            note("Stopping...")
        if left := [each.lease for each in unconfirmed]:
            raise StillBillingError(f"{', '.join(left)} may still be billing. Run `rungway reap --now`.")
        if not stopped():
            raise JobError("The process that runs the deployments ended. Its log is .rungway/serve.log.")
        note("Stopped, with nothing left running.")
    return None
