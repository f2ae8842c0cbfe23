"""A pod's start command. It removes its own pod when the time comes, whether or not anyone ever connects.

Its source travels in the create request and runs on the image's Python, so it uses the standard library only. It never
exits, because RunPod restarts a container whose command ends, and goes on billing.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import subprocess
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

from providers.machine import mirror

SETTINGS_VARIABLE = "RUNGWAY_WATCHDOG"
ROOT = "~/rungway"  # on the container's disk: locks and renames can hang on a network volume
ENVIRONMENT = "environment.json"
CONTACT = "contact"
COLLECTED = "collected"
FAREWELL = "farewell.json"


def tick_s(margin_s: float) -> float:
    return min(1.0, margin_s / 20)


def log(message: str) -> None:
    with suppress(OSError):
        print(f"rungway watchdog: {message}", flush=True)


class Watchdog:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings, self.root = settings, Path(ROOT).expanduser()
        self.job = self.root / settings["lease"]
        self.store = Path(settings["store"], settings["lease"]) if settings["mirror"] else None
        self.tick_s = tick_s(settings["margin_s"])
        self.safe = bool(settings["store"]) and not settings["mirror"]
        """Whether all that the job will ever leave is on the volume. A pod that only reads one leaves nothing."""
        self.ended_at: float | None = None

    def run(self) -> None:
        with suppress(Exception):  # whatever else fails, the deadline is kept
            self.start_services()
        while True:
            reason = "the deadline has come" if time.time() >= self.settings["deadline"] else None
            with suppress(Exception):
                reason = reason or self.reason_to_go_early()
            if reason:
                log(f"removing the pod: {reason}")
                self.remove_pod()
            time.sleep(self.tick_s)

    def start_services(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        if self.store:  # in a thread, because a volume can hang
            threading.Thread(target=self.keep_mirroring, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if name != "RUNPOD_API_KEY"}
        mirror.write_whole(self.root / ENVIRONMENT, json.dumps(environment).encode())
        subprocess.Popen(["/start.sh"], stdin=subprocess.DEVNULL)  # the image's own command, which starts sshd

    def reason_to_go_early(self) -> str | None:
        now = time.time()
        if not self.job.exists():
            uploading = now - self.last_contact() < self.settings["collect_within_s"]
            return "no job came" if now >= self.settings["start_by"] and not uploading else None
        if self.job_is_running():
            return None
        self.ended_at = self.ended_at or now
        waited = now - max(self.ended_at, self.last_contact()) >= self.settings["collect_within_s"]
        return "the job is over" if waited and (self.safe or (self.root / COLLECTED).exists()) else None

    def last_contact(self) -> float:
        with suppress(OSError):
            return (self.root / CONTACT).stat().st_mtime
        return 0.0

    def job_is_running(self) -> bool:
        with (self.job / "alive.lock").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def keep_mirroring(self) -> None:
        copier = mirror.Mirror(self.job, Path(str(self.store)))
        while not (self.safe or (self.root / COLLECTED).exists()):
            time.sleep(self.tick_s)
            try:
                if self.job.exists():
                    over = not self.job_is_running()
                    copier.copy(over)
                    self.safe = over
            except (OSError, ValueError) as error:
                log(f"results are not on the volume yet: {error}")
                time.sleep(10 * self.tick_s)
        while not (self.root / COLLECTED).exists():
            time.sleep(self.tick_s)
        shutil.rmtree(str(self.store), ignore_errors=True)

    def remove_pod(self) -> None:
        """Which of these a pod's own key may do is not documented, so each is tried. Stopping at least ends the GPU."""
        pod = os.environ.get("RUNPOD_POD_ID", "")
        url = f"{self.settings['api']}/v2/pods/{pod}"
        for way in (
            lambda: self.request("DELETE", url, None),
            lambda: self.request("POST", f"{url}/action", {"action": "terminate"}),
            lambda: subprocess.run(["runpodctl", "remove", "pod", pod], timeout=15, check=True),
            lambda: subprocess.run(["runpodctl", "pod", "delete", pod], timeout=15, check=True),
        ):
            self.attempt(way, farewell=True)
        self.attempt(lambda: self.request("POST", f"{url}/action", {"action": "stop"}), farewell=False)
        time.sleep(5 * self.tick_s)

    def attempt(self, way: Any, farewell: bool) -> None:
        self.say_farewell(farewell)
        try:
            way()
        except Exception as error:
            return log(f"that did not work: {error}")
        for _ in range(10):  # accepted, so the end should be near
            time.sleep(self.tick_s)
            self.say_farewell(farewell)
        return None

    def say_farewell(self, removing: bool) -> None:
        """RunPod forgets a removed pod at once. This last sign of life is how its lease learns when billing ended."""

        def write() -> None:
            with suppress(OSError):
                mirror.write_whole(
                    Path(str(self.store), FAREWELL), json.dumps({"at": time.time(), "removing": removing}).encode()
                )

        if self.store:
            writer = threading.Thread(target=write, daemon=True)
            writer.start()
            writer.join(self.tick_s)

    def request(self, method: str, url: str, body: dict[str, str] | None) -> None:
        headers = {
            "Authorization": f"Bearer {os.environ.get('RUNPOD_API_KEY', '')}",
            "User-Agent": "rungway-watchdog",
            "Content-Type": "application/json",
        }
        request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers, method=method)
        urllib.request.urlopen(request, timeout=10).close()


if __name__ == "__main__":
    Watchdog(json.loads(os.environ[SETTINGS_VARIABLE])).run()
