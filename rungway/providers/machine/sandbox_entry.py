"""A Sandbox's entrypoint: starts the runner on the container's disk, and copies its results to the Volume in batches.

Standard input carries the request to stop, and standard output the job's logs as they grow. It runs on the image's
Python, so it uses the standard library only.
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
from typing import Any

from rungway.providers.machine import mirror

PROGRAM = "entry.py"
ARCHIVE = "job.tar"
TOO_LATE = 75
"""The exit code of a Sandbox that left the queue after its controller would have given it up."""
FRAME_BYTES = 8192
FINAL_COPIES = 3


def frame(name: str, offset: int, data: bytes) -> str:
    """Says where its bytes belong, since a reader may be sent a line twice, or never."""
    return f"{name} {offset} {json.dumps(data.decode(errors='surrogateescape'))}"


def unframe(line: str) -> tuple[str, int, bytes]:
    name, offset, text = line.split(" ", 2)
    return name, int(offset), str(json.loads(text)).encode(errors="surrogateescape")


class Entry:
    def __init__(self, store: Path, orders: dict[str, Any]) -> None:
        self.store, self.orders = store, orders
        self.job = Path(tempfile.mkdtemp(), store.name)
        self.mirror = mirror.Mirror(self.job, store)
        self.sent = dict.fromkeys(mirror.LOGS, 0)
        self.preempted = False
        self.ended = threading.Event()

    def run(self) -> None:
        deadline = min(self.orders["deadline"], time.time() + self.orders["timeout_s"])
        limit = threading.Timer(deadline - time.time(), os._exit, [124])  # Modal's own clock starts after the queue
        limit.daemon = True
        limit.start()
        self.unpack()
        # The job ends ahead of the Sandbox, which leaves time to copy its last checkpoint.
        command = [
            sys.executable,
            "-I",
            str(self.job / "runner.py"),
            "--deadline",
            str(deadline - self.orders["drain_s"]),
        ]
        with (self.job / "job.log").open("ab") as log:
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
            # It is our own, and every other filter would change the files' modes.
            archive.extractall(self.job, **({"filter": "fully_trusted"} if hasattr(tarfile, "data_filter") else {}))  # type: ignore[arg-type]
        (self.store / ARCHIVE).unlink()
        with suppress(OSError, subprocess.SubprocessError):
            query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
            seen = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.strip()
            (self.job / "reported.jsonl").write_text(json.dumps({"event": "gpu_seen", "gpu": seen}) + "\n")

    def on_signal(self, *_: object) -> None:
        self.preempted = not (self.job / "stop").exists()
        (self.job / "stop").touch()

    def listen(self) -> None:
        if os.read(0, 64):
            (self.job / "stop").touch()

    def send_logs(self) -> None:
        for name in self.sent:
            with suppress(OSError), (self.job / name).open("rb") as file:
                file.seek(self.sent[name])
                for _ in range(16):  # a flood is left to the Volume's copy
                    if data := file.read(FRAME_BYTES):
                        print(frame(name, self.sent[name], data), flush=True)
                        self.sent[name] += len(data)

    def keep_copying(self) -> None:
        while not self.ended.wait(self.orders["batch_s"]):
            with suppress(OSError, ValueError):  # the job has moved on, and the next batch has its newer files
                mirror.write_whole(self.store / "heartbeat.json", (self.job / "heartbeat.json").read_bytes())
                if not (self.job / "manifest.json").exists():
                    self.mirror.copy(over=False)

    def finish(self) -> None:
        self.send_logs()
        path = self.job / "manifest.json"
        if self.preempted and path.exists() and (manifest := json.loads(path.read_bytes()))["outcome"] == "cancelled":
            path.write_text(json.dumps({**manifest, "outcome": "lost"}))
        for _ in range(FINAL_COPIES - 1):
            with suppress(OSError, ValueError):
                self.mirror.copy(over=True)
                break
        else:
            self.mirror.copy(over=True)
        with suppress(OSError, subprocess.SubprocessError):  # commits a v2 Volume; the exit commits a v1
            subprocess.run(["sync", str(self.store.parent.parent)], timeout=60, check=False)


def main(store: str, orders: str) -> int:
    settings = json.loads(orders)
    if time.time() >= settings["start_by"]:
        return TOO_LATE
    Entry(Path(store), settings).run()
    return int(not Path(store, "manifest.json").exists())  # 0 tells the controller that a manifest is on its way


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
