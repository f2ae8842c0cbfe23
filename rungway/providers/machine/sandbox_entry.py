"""A Sandbox's entrypoint: starts the runner on the container's disk, and copies its results to the Volume in batches.

Standard input carries the request to stop, and standard output the job's logs as they grow.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from rungway.providers.machine import layout, mirror

PROGRAM = "entry.py"
ARCHIVE = "job.tar"
TOO_LATE = 75
"""The exit code of a Sandbox that left the queue after its controller would have given it up."""
FRAME_BYTES = 8192
FRAMES_AT_A_TIME = 16
FINAL_COPIES = 3
TIMED_OUT = 124


class SandboxOrders(TypedDict):
    deadline: float
    timeout_s: int
    start_by: float
    """A Sandbox that starts any later exits at once."""
    drain_s: float
    """The job ends this long before the Sandbox, which leaves time to copy its last checkpoint."""
    batch_s: float
    """The pause between two copies to the Volume."""


def frame(name: str, offset: int, data: bytes) -> str:
    """Gives a line of output that says where its bytes belong, since a reader may be sent a line twice, or never."""
    return f"{name} {offset} {json.dumps(data.decode(errors='surrogateescape'))}"


def unframe(line: str) -> tuple[str, int, bytes]:
    name, offset, text = line.split(" ", 2)
    return name, int(offset), str(json.loads(text)).encode(errors="surrogateescape")


class Entrypoint:
    def __init__(self, store: Path, orders: SandboxOrders) -> None:
        self.store = store
        self.orders = orders
        self.job = Path(tempfile.mkdtemp(), store.name)
        self.mirror = mirror.Mirror(self.job, store)
        self.sent = dict.fromkeys(mirror.LOGS, 0)
        self.preempted = False
        self.ended = threading.Event()

    def run(self) -> None:
        deadline = min(self.orders["deadline"], time.time() + self.orders["timeout_s"])
        # Modal's own timeout starts only after the queue, so it could end the Sandbox later than the deadline.
        limit = threading.Timer(deadline - time.time(), os._exit, [TIMED_OUT])
        limit.daemon = True
        limit.start()
        self.unpack()
        self.report_gpus()
        jobs_deadline = deadline - self.orders["drain_s"]
        command = [sys.executable, "-I", str(self.job / layout.RUNNER), "--deadline", str(jobs_deadline)]
        with (self.job / layout.LOG).open("ab") as log:
            self.runner = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.on_signal)
        threading.Thread(target=self.listen, daemon=True).start()
        copier = threading.Thread(target=self.keep_copying, daemon=True)
        copier.start()
        while self.runner.poll() is None:
            self.send_logs()
            time.sleep(0.1)
        self.ended.set()
        copier.join()
        self.finish()

    def unpack(self) -> None:
        with tarfile.open(self.store / ARCHIVE) as archive:
            if hasattr(tarfile, "data_filter"):
                # The archive is our own, and every other filter would change the files' modes.
                archive.extractall(self.job, filter="fully_trusted")
            else:
                archive.extractall(self.job)
        (self.store / ARCHIVE).unlink()

    def report_gpus(self) -> None:
        with suppress(OSError, subprocess.SubprocessError):
            query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
            seen = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.strip()
            (self.job / layout.REPORTED).write_text(json.dumps({"event": "gpu_seen", "gpu": seen}) + "\n")

    def on_signal(self, *_: object) -> None:
        """A signal that comes without the controller's request to stop means that Modal is taking the GPU back."""
        self.preempted = not (self.job / layout.STOP).exists()
        (self.job / layout.STOP).touch()

    def listen(self) -> None:
        if os.read(0, 64):
            (self.job / layout.STOP).touch()

    def send_logs(self) -> None:
        for name in self.sent:
            with suppress(OSError), (self.job / name).open("rb") as file:
                file.seek(self.sent[name])
                for _ in range(FRAMES_AT_A_TIME):  # A flood of output is left to the Volume's copy.
                    if data := file.read(FRAME_BYTES):
                        print(frame(name, self.sent[name], data), flush=True)
                        self.sent[name] += len(data)

    def keep_copying(self) -> None:
        while not self.ended.wait(self.orders["batch_s"]):
            # If the job has changed a file meanwhile, the next batch has the newer one.
            with suppress(OSError, ValueError):
                mirror.write_whole(self.store / layout.HEARTBEAT, (self.job / layout.HEARTBEAT).read_bytes())
                if not (self.job / layout.MANIFEST).exists():
                    self.mirror.copy(over=False)

    def finish(self) -> None:
        self.send_logs()
        if self.preempted:
            self.mark_as_lost()
        self.copy_last_results()
        # This commits a Volume of version 2. One of version 1 is committed when the Sandbox exits.
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(["sync", str(self.store.parent.parent)], timeout=60, check=False)

    def mark_as_lost(self) -> None:
        """The runner takes every request to stop for the user's, but a preempted job should be tried again."""
        path = self.job / layout.MANIFEST
        if path.exists():
            manifest = json.loads(path.read_bytes())
            if manifest["outcome"] == "cancelled":
                path.write_text(json.dumps({**manifest, "outcome": "lost"}))

    def copy_last_results(self) -> None:
        for _ in range(FINAL_COPIES - 1):
            with suppress(OSError, ValueError):
                self.mirror.copy(over=True)
                return
        self.mirror.copy(over=True)


def main(store: str, orders_json: str) -> int:
    orders: SandboxOrders = json.loads(orders_json)
    if time.time() >= orders["start_by"]:
        return TOO_LATE
    Entrypoint(Path(store), orders).run()
    # The exit code 0 tells the controller that a manifest is on its way.
    return 0 if Path(store, layout.MANIFEST).exists() else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
