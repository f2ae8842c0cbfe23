"""The process in which `rungway serve` runs its deployments. It lives until its standard input closes."""

import asyncio
import json
import os
import signal
import sys
import threading
from dataclasses import asdict

from prefect import get_client
from prefect.runner import Runner

from rungway.errors import ConfigError
from rungway.server.registration import Registration
from rungway.server.supervisor import Registered


async def run_deployments(project: str, report_to: int, chosen: list[str] | None) -> None:
    """`report_to` is the descriptor of a pipe, on which `rungway serve` waits to hear what was registered."""
    # Prefect's own way of pausing would also turn off a deployment's only schedule.
    runner = Runner(name="rungway", pause_on_shutdown=False)
    with get_client(sync_client=True) as client:
        registration = Registration(client, runner, project)
        try:
            registered = await registration.register(chosen)
        except ConfigError as error:
            registered = Registered(refusal=str(error))
        with os.fdopen(report_to, "w") as report:
            print(json.dumps(asdict(registered)), file=report)
        if registered.refusal:
            return
        try:
            await runner.start()
        finally:
            registration.pause()


def stop_with_parent() -> None:
    while os.read(0, 1024):
        pass
    # On this signal Prefect cancels its runs, and gives each 30 seconds to tear down.
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=stop_with_parent, daemon=True).start()
    _, project, report_to, chosen = sys.argv
    asyncio.run(run_deployments(project, int(report_to), json.loads(chosen)))
