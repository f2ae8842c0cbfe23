"""A pod's start command. It removes its own pod when the time comes, whether or not anyone ever connects.

Its source travels in the request that creates the pod, and runs on the image's Python. It never exits, because RunPod
restarts a container whose command ends, and goes on billing.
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
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from rungway.providers.machine import layout, mirror

SETTINGS_VARIABLE = "RUNGWAY_WATCHDOG"
ROOT = "~/rungway"  # This is on the container's disk, since locks and renames can hang on a network volume.
ENVIRONMENT = "environment.json"
CONTACT = "contact"
"""The controller touches this file to show that it is there."""
COLLECTED = "collected"
"""The controller creates this file once it has verified its copy of the results."""
FAREWELL = "farewell.json"
NO_START_SCRIPT = b"rungway: this image has no start script\r\n"
FAILURES_BEFORE_WARNING = 5
ONLY_COPY = (
    "The pod has their only copy. Once the job is over, it bills until they are downloaded, "
    "and they go with it at its deadline."
)


class WatchdogOrders(TypedDict):
    lease: str
    label: str
    """Only an inventory reads this, to rebuild a lost lease."""
    api: str
    deadline: float
    start_by: float
    """A pod that has no job by then is removed."""
    collect_within_s: float
    margin_s: float
    store: str | None
    """Our folder on the pod's volume, if it has one."""
    mirror: bool
    """Whether the job's results are to be copied there."""
    start_script: str
    ssh_address: tuple[str, int]


def tick_s(margin_s: float) -> float:
    return min(1.0, margin_s / 20)


def log(message: str) -> None:
    with suppress(OSError):
        print(f"rungway watchdog: {message}", flush=True)


class Watchdog:
    def __init__(self, orders: WatchdogOrders) -> None:
        self.orders = orders
        self.root = Path(ROOT).expanduser()
        self.job = self.root / orders["lease"]
        self.store = Path(orders["store"], orders["lease"]) if orders["store"] and orders["mirror"] else None
        self.tick_s = tick_s(orders["margin_s"])
        self.results_are_safe = bool(orders["store"]) and not orders["mirror"]
        """Whether all that the job will ever leave is on the volume. A pod that only reads one leaves nothing."""
        self.ended_at: float | None = None
        self.warning: str | None = None

    def run(self) -> None:
        with suppress(Exception):  # Whatever else fails, the deadline is kept.
            self.start_services()
        while True:
            reason = None
            if time.time() >= self.orders["deadline"]:
                reason = "the deadline has come"
            else:
                with suppress(Exception):
                    reason = self.reason_to_go_early()
            if reason:
                log(f"removing the pod: {reason}")
                self.remove_pod()
            time.sleep(self.tick_s)

    def start_services(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        if self.store:  # Copying has its own thread, because a volume can hang.
            threading.Thread(target=self.keep_mirroring, args=[self.store], daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if name != "RUNPOD_API_KEY"}
        mirror.write_whole(self.root / ENVIRONMENT, json.dumps(environment).encode())
        try:
            # The image's own start script runs sshd.
            subprocess.Popen([self.orders["start_script"]], stdin=subprocess.DEVNULL)
        except OSError as error:
            log(f"nothing starts SSH: {error}")
            threading.Thread(target=self.turn_callers_away, daemon=True).start()

    def turn_callers_away(self) -> None:
        """The SSH port is the one way to tell the controller, which would otherwise wait, and then try other pods."""
        host, port = self.orders["ssh_address"]
        with socket.create_server((host, port)) as listener:
            while True:
                with suppress(OSError), listener.accept()[0] as caller:
                    caller.sendall(NO_START_SCRIPT)

    def reason_to_go_early(self) -> str | None:
        now = time.time()
        patience_s = self.orders["collect_within_s"]
        if not self.job.exists():
            is_uploading = now - self.last_contact() < patience_s
            if now >= self.orders["start_by"] and not is_uploading:
                return "no job came"
            return None
        if self.job_is_running():
            return None
        if self.ended_at is None:
            self.ended_at = now
        has_waited = now - max(self.ended_at, self.last_contact()) >= patience_s
        if has_waited and (self.results_are_safe or self.is_collected()):
            return "the job is over"
        return None

    def is_collected(self) -> bool:
        return (self.root / COLLECTED).exists()

    def last_contact(self) -> float:
        with suppress(OSError):
            return (self.root / CONTACT).stat().st_mtime
        return 0.0

    def job_is_running(self) -> bool:
        with (self.job / layout.ALIVE).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def keep_mirroring(self, store: Path) -> None:
        copier = mirror.Mirror(self.job, store)
        failures = 0
        while not (self.results_are_safe or self.is_collected()):
            time.sleep(self.tick_s)
            try:
                # Copying after the results are collected would bring back the copy that the controller deleted.
                if self.job.exists() and not self.is_collected():
                    over = not self.job_is_running()
                    copier.copy(over)
                    self.results_are_safe = over
                    failures = 0
            except (OSError, ValueError) as error:
                failures += 1
                self.report_failed_copy(error, failures)
                time.sleep(10 * self.tick_s)
        while not self.is_collected():
            time.sleep(self.tick_s)
        shutil.rmtree(store, ignore_errors=True)

    def report_failed_copy(self, error: Exception, failures: int) -> None:
        log(f"results are not on the volume yet: {error}")
        if getattr(error, "errno", None) in mirror.NO_ROOM:
            advice = "Next time, raise compute.volume_gb, or make room on your own volume."
            self.warn(f"The pod's volume is full, so results are not copied to it. {ONLY_COPY} {advice}")
        elif failures >= FAILURES_BEFORE_WARNING:
            self.warn(f"Results are not reaching the pod's volume ({error}). {ONLY_COPY}")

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
        url = f"{self.orders['api']}/v2/pods/{pod}"
        for way in (
            lambda: self.request("DELETE", url, None),
            lambda: self.request("POST", f"{url}/action", {"action": "terminate"}),
            lambda: self.terminate_through_graphql(pod),
            lambda: subprocess.run(["runpodctl", "remove", "pod", pod], timeout=15, check=True),
            lambda: subprocess.run(["runpodctl", "pod", "delete", pod], timeout=15, check=True),
        ):
            self.attempt(way, removing=True)
        self.attempt(lambda: self.request("POST", f"{url}/action", {"action": "stop"}), removing=False)
        time.sleep(5 * self.tick_s)

    def attempt(self, way: Callable[[], object], removing: bool) -> None:
        self.say_farewell(removing)
        try:
            way()
        except Exception as error:
            log(f"that did not work: {error}")
            return
        # The request was accepted, so the pod's end should be near.
        for _ in range(10):
            time.sleep(self.tick_s)
            self.say_farewell(removing)

    def say_farewell(self, removing: bool) -> None:
        """RunPod forgets a removed pod at once. This last sign of life is how its lease learns when billing ended."""

        def write(path: Path) -> None:
            with suppress(OSError):
                mirror.write_whole(path, json.dumps({"at": time.time(), "removing": removing}).encode())

        if self.store:  # A volume that hangs must not hold up the pod's removal.
            writer = threading.Thread(target=write, args=[self.store / FAREWELL], daemon=True)
            writer.start()
            writer.join(self.tick_s)

    def terminate_through_graphql(self, pod: str) -> None:
        mutation = f"mutation {{ podTerminate(input: {{podId: {json.dumps(pod)}}}) }}"
        reply = json.loads(self.request("POST", f"{self.orders['api']}/graphql", {"query": mutation}))
        if reply.get("errors"):  # GraphQL refuses with HTTP 200.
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
