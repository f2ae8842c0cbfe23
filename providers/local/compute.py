"""A local "machine" is a detached runner in a folder of its own. It bills for as long as the job's processes live."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from providers import runner
from providers.errors import ProviderError
from providers.job import Job
from providers.local.settings import LocalSettings
from providers.protocol import Machine, Offer

ALIVE = "alive.lock"
CHUNK_BYTES = 1 << 20
# A job gets only the secrets that it names, as it would on a rented machine.
WITHHELD = re.compile(r"^(PREFECT|RUNGWAY)_|(^|_)(KEY|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_|$)", re.I)


class LocalProvider:
    name = "local"
    poll_s = 0.2

    def __init__(self, settings: LocalSettings, private: Path) -> None:
        self._settings = settings
        self._machines = private / "machines"

    def settings(self) -> dict[str, Any]:
        return self._settings.model_dump(mode="json")

    def offers(self) -> list[Offer]:
        rate = self._settings.hourly_rate_usd
        return [Offer(rate, _own_gpu(), rented=False, shortest_s=3, boot_limit_s=120, margin_s=2)]

    def launch(self, name: str, offer: Offer, job: Job, deadline: datetime) -> None:
        folder, partial = self._machines / name, self._machines / f"{name}.partial"
        inherited = {key: value for key, value in os.environ.items() if not WITHHELD.search(key)}
        try:
            job.write_to(partial)
            # The runner inherits this lock, so the machine counts as running from before its folder appears.
            with (partial / ALIVE).open("w") as alive, (partial / runner.LOG).open("ab") as log:
                fcntl.flock(alive, fcntl.LOCK_EX)
                partial.rename(folder)
                subprocess.run(
                    [sys.executable, "-I", folder / "runner.py", "--deadline", str(deadline.timestamp()), "--detach"],
                    env={**inherited, **job.secrets, runner.JOB_VARIABLE: str(folder)},
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[alive.fileno()],
                    start_new_session=True,
                    check=True,
                )
        except (OSError, subprocess.CalledProcessError) as error:
            raise ProviderError(f"the runner did not start: {error}") from error

    def machine(self, name: str) -> Machine:
        folder = self._machines / name
        if _is_locked(folder / ALIVE):
            return Machine("running")
        if not (folder / runner.MANIFEST).exists() and _processes(folder):  # the runner was killed, but not its job
            return Machine("stopped")
        try:
            last_beat = json.loads((folder / runner.HEARTBEAT).read_bytes())["at"]
        except FileNotFoundError:
            return Machine("absent")
        except ValueError:  # a power cut emptied the file
            last_beat = (folder / runner.HEARTBEAT).stat().st_mtime
        return Machine("gone", datetime.fromtimestamp(last_beat, UTC))

    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        with (self._machines / name / path).open("rb") as file:
            file.seek(offset)
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def stop(self, name: str) -> None:
        with suppress(OSError):  # there is no such job, or the disk is full; terminating works either way
            (self._machines / name / runner.STOP).touch()

    def terminate(self, name: str) -> None:
        folder = self._machines / name
        if not folder.exists():
            return
        killed = False
        for _ in range(100):  # a process may fork while we look
            if not (processes := _processes(folder)):
                break
            killed = True
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(processes, timeout=0.05)
        else:
            raise ProviderError(f"processes {[process.pid for process in processes]} outlive SIGKILL")
        if (folder / runner.MANIFEST).exists():
            return
        with suppress(OSError):  # on a full disk, the last snapshot stands in for the manifest
            if killed:
                runner.beat(folder, datetime.now(UTC).timestamp())
            runner.write_manifest(folder, runner.Hasher(folder), "lost")

    def discard(self, name: str) -> None:
        for folder in (self._machines / name, self._machines / f"{name}.partial"):
            shutil.rmtree(folder, ignore_errors=True)

    def bill(self, name: str, start: datetime, end: datetime) -> Decimal | None:
        return None


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _processes(folder: Path) -> list[psutil.Process]:
    """Those that carry the job's mark, and their descendants. A stored process id could be a stranger's by now."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if Path(process.environ().get(runner.JOB_VARIABLE, "")).name == folder.name:
                found |= {process, *process.children(recursive=True)}
    return [process for process in found if process.pid != os.getpid()]


@cache
def _own_gpu() -> str | None:
    """Asks the driver and not torch, which the controller never imports."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if visible in ("", "-1"):
        return None
    query = ["nvidia-smi", f"--id={visible}", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout.strip() or None
    except (OSError, subprocess.SubprocessError):
        return None
