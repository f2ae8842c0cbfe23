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


async def run_deployments(project: str, ready: int, chosen: list[str] | None) -> None:
    runner = Runner(name="rungway", pause_on_shutdown=False)  # Prefect's way also turns off a lone schedule
    with get_client(sync_client=True) as client:
        registration = Registration(client, runner, project)
        try:
            registered = await registration.register(chosen)
        except ConfigError as error:
            registered = Registered(refusal=str(error))
        with os.fdopen(ready, "w") as report:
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
    os.kill(os.getpid(), signal.SIGTERM)  # on which Prefect cancels its runs, and gives each 30 s to tear down


if __name__ == "__main__":
    threading.Thread(target=stop_with_parent, daemon=True).start()
    asyncio.run(run_deployments(sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])))
