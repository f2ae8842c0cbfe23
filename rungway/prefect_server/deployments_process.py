"""The process in which `rungway serve` runs its deployments. It lives until its standard input closes."""

import asyncio
import os
import signal
import sys
import threading
from pathlib import Path

import yaml
from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.runner import Runner
from prefect.schedules import Interval
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.templating import apply_values

from rungway import deployments
from rungway.prefect_server.supervisor import READY, prefect_file


async def run_deployments(project: str, ready: int) -> None:
    runner = Runner(name="rungway", pause_on_shutdown=False)  # Prefect's way also turns off a lone schedule
    registered = []
    for entry in apply_values(
        yaml.safe_load(prefect_file().read_text())["deployments"], {"project": {"path": project}}
    ):
        flow = getattr(deployments, entry["entrypoint"].partition(":")[2])
        clocks = [Interval(each["interval"], slug=each["slug"]) for each in entry.get("schedules", [])]
        deployment = await flow.ato_deployment(
            entry["name"],
            parameters=entry["parameters"],
            schedules=clocks or None,
            paused=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.entrypoint = entry["entrypoint"].replace(":", ".")  # through `rungway`, past the user's own `flows`
        registered.append(await runner.aadd_deployment(deployment))
    await asyncio.to_thread(deployments.apply_schedules, project)
    os.write(ready, READY)
    os.close(ready)
    try:
        await runner.start()
    finally:
        async with get_client() as client:
            for deployment_id in registered:
                await client.update_deployment(deployment_id, DeploymentUpdate(paused=True))


def stop_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)  # on which Prefect cancels its runs, and gives each 30 s to tear down


if __name__ == "__main__":
    threading.Thread(target=stop_with_parent, daemon=True).start()
    asyncio.run(run_deployments(str(Path(sys.argv[1])), int(sys.argv[2])))
