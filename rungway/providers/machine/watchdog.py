"""A pod's start command. It removes its own pod when the time comes, whether or not anyone ever connects.

Its source travels in the create request and runs on the image's Python, so it uses the standard library only. It never
exits, because RunPod restarts a container whose command ends, and goes on billing.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

from rungway.providers.machine import layout, mirror

SETTINGS_VARIABLE = "RUNGWAY_WATCHDOG"
ROOT = "~/rungway"  # on the container's disk: locks and renames can hang on a network volume
ENVIRONMENT = "environment.json"
CONTACT = "contact"
COLLECTED = "collected"
FAREWELL = "farewell.json"
NO_START_SCRIPT = b"rungway: this image has no start script\r\n"
FAILURES_BEFORE_WARNING = 5
ONLY_COPY = (
    "The pod has their only copy. Once the job is over, it bills until they are collected, "
    "and they go with it at its deadline."
)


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
        self.warning: str | None = None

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
        try:
            subprocess.Popen([self.settings["start_script"]], stdin=subprocess.DEVNULL)  # the image's, which runs sshd
        except OSError as error:
            log(f"nothing starts SSH: {error}")
            threading.Thread(target=self.turn_callers_away, daemon=True).start()

    def turn_callers_away(self) -> None:
        """The SSH port is the one way to tell the controller, which would otherwise wait, and then try other pods."""
        with socket.create_server(tuple(self.settings["ssh_address"])) as listener:
            while True:
                with suppress(OSError), listener.accept()[0] as caller:
                    caller.sendall(NO_START_SCRIPT)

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
        copier, failures = mirror.Mirror(self.job, Path(str(self.store))), 0
        while not (self.safe or (self.root / COLLECTED).exists()):
            time.sleep(self.tick_s)
            try:
                if self.job.exists() and not (self.root / COLLECTED).exists():  # or its deleted copy would come back
                    over = not self.job_is_running()
                    copier.copy(over)
                    self.safe, failures = over, 0
            except (OSError, ValueError) as error:
                log(f"results are not on the volume yet: {error}")
                failures += 1
                if getattr(error, "errno", None) in mirror.NO_ROOM:
                    advice = "Next time, raise compute.volume_gb, or make room on your own volume."
                    self.warn(f"The pod's volume is full, so results are not copied to it. {ONLY_COPY} {advice}")
                elif failures >= FAILURES_BEFORE_WARNING:
                    self.warn(f"Results are not reaching the pod's volume ({error}). {ONLY_COPY}")
                time.sleep(10 * self.tick_s)
        while not (self.root / COLLECTED).exists():
            time.sleep(self.tick_s)
        shutil.rmtree(str(self.store), ignore_errors=True)

    def warn(self, message: str) -> None:
        """Tells the user, once: through the runner or, when that has ended, straight in the job's events."""
        event = {"event": "warning", "message": self.warning or message}
        with suppress(OSError):
            if not self.job_is_running():
                events = (self.job / layout.EVENTS).read_text()
                if json.dumps(event["message"]) not in events:
                    self.append(layout.EVENTS, {**event, "seq": events.count("\n") + 1, "time": time.time()})
            elif self.warning is None:
                self.append(layout.REPORTED, event)
            self.warning = event["message"]

    def append(self, name: str, event: dict[str, Any]) -> None:
        with (self.job / name).open("a") as file:
            file.write(json.dumps(event) + "\n")

    def remove_pod(self) -> None:
        """Which of these a pod's own key may do is not documented, so each is tried. Stopping at least ends the GPU."""
        pod = os.environ.get("RUNPOD_POD_ID", "")
        url = f"{self.settings['api']}/v2/pods/{pod}"
        for way in (
            lambda: self.request("DELETE", url, None),
            lambda: self.request("POST", f"{url}/action", {"action": "terminate"}),
            lambda: self.terminate_through_graphql(pod),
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

    def terminate_through_graphql(self, pod: str) -> None:
        mutation = f"mutation {{ podTerminate(input: {{podId: {json.dumps(pod)}}}) }}"
        reply = json.loads(self.request("POST", f"{self.settings['api']}/graphql", {"query": mutation}))
        if reply.get("errors"):  # a refusal comes with HTTP 200
            raise OSError(reply["errors"])

    def request(self, method: str, url: str, body: dict[str, str] | None) -> bytes:
        headers = {
            "Authorization": f"Bearer {os.environ.get('RUNPOD_API_KEY', '')}",
            "User-Agent": "rungway-watchdog",
            "Content-Type": "application/json",
        }
        request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers, method=method)
        with urllib.request.urlopen(request, timeout=10) as reply:
            return bytes(reply.read())


if __name__ == "__main__":
    Watchdog(json.loads(os.environ[SETTINGS_VARIABLE])).run()
