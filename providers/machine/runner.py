"""The runner: starts a job's command, holds it to its deadline, numbers its events and last writes a manifest.

This file is uploaded with every job and runs on whatever Python the machine has, so it uses the standard library only.
"""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
JOB_VARIABLE = "RUNGWAY_JOB_DIR"

SPEC = "job.json"
LOG = "job.log"
EVENTS = "events.jsonl"
REPORTED = "reported.jsonl"  # the command's own events, before they are numbered
HEARTBEAT = "heartbeat.json"
SNAPSHOT = "snapshot.json"  # like the manifest, while the job runs
ENDING = "ending.json"  # how the job ended, ahead of the manifest, whose hashing takes time
MANIFEST = "manifest.json"
STOP = "stop"
OUTPUTS, CHECKPOINTS = "outputs", "checkpoints"

TICK_S = 0.05
BEAT_S = 0.25
STOP_GRACE_S = 15.0  # Prefect kills a cancelled run after 30 s, and the pull and teardown must fit in as well
DEADLINE_GRACE_S = 120.0
SUSPENDED_S = 30.0
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36

Listing = dict[str, tuple[int, int, int]]


def write_json(path: Path, content: dict[str, Any], durable: bool = False) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    with partial.open("w") as file:
        file.write(json.dumps({"format_version": FORMAT_VERSION, **content}))
        if durable:
            file.flush()
            os.fsync(file.fileno())
    partial.replace(path)


def beat(folder: Path, at: float, stalls_at: float | None = None) -> None:
    write_json(folder / HEARTBEAT, {"at": at, "stalls_at": stalls_at})


def write_manifest(folder: Path, hasher: Hasher) -> None:
    ending = {"outcome": "lost"}
    with suppress(OSError, ValueError):
        ending = json.loads((folder / ENDING).read_bytes())
    for area in (OUTPUTS, CHECKPOINTS):
        for parent, folders, names in os.walk(folder / area, topdown=False):
            for name in (name for name in (*folders, *names) if not is_utf8(name)):
                Path(parent, name).rename(Path(parent, os.fsencode(name).decode(errors="backslashreplace")))
    files = hasher.describe(hasher.listing())
    write_json(folder / MANIFEST, {**ending, "areas": [OUTPUTS, CHECKPOINTS], "files": files})


def is_utf8(name: str) -> bool:
    return name.encode(errors="ignore").decode() == name


def list_files(folder: Path, area: str, skip: Callable[[Path], bool]) -> Listing:
    """Follows links, since `latest` is often one, but not round in a circle."""
    found = {}
    for parent, folders, names in os.walk(folder / area, followlinks=True):
        above = {path.resolve() for path in (Path(parent), *Path(parent).parents)}
        folders[:] = [n for n in folders if not skip(Path(parent, n)) and Path(parent, n).resolve() not in above]
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if path.is_file() and not skip(path):
                    stat = path.stat()
                    found[path.relative_to(folder).as_posix()] = (stat.st_size, stat.st_mtime_ns, stat.st_ino)
    return found


def describe_file(path: Path) -> dict[str, Any]:
    digest, size = hashlib.sha256(), 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
            size += len(chunk)
    return {"size": size, "sha256": digest.hexdigest()}


class Hasher:
    """Sizes and SHA-256 sums of a job's results. A file is read again only when it has changed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._known: dict[str, tuple[tuple[int, int, int], dict[str, Any]]] = {}

    def listing(self) -> Listing:
        def skip(path: Path) -> bool:
            return path.name.endswith(".partial") or not is_utf8(path.name)

        return {**list_files(self.folder, OUTPUTS, skip), **list_files(self.folder, CHECKPOINTS, skip)}

    def describe(self, listing: Listing) -> dict[str, dict[str, Any]]:
        described = {}
        for name, signature in listing.items():
            known = self._known.get(name)
            if known is None or known[0] != signature:
                known = self._known[name] = signature, describe_file(self.folder / name)
            described[name] = known[1]
        return described


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def process_table() -> dict[int, tuple[int, int]]:
    """The parent and the process group of each live process."""
    table = {}
    if sys.platform == "linux":
        for stat in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, ValueError):
                state, parent, group = (stat / "stat").read_bytes().rpartition(b")")[2].split()[:3]
                if state != b"Z":
                    table[int(stat.name)] = int(parent), int(group)
    else:
        listing = subprocess.run(["ps", "-axo", "pid=,ppid=,pgid=,stat=,comm="], capture_output=True, check=False)
        for pid, parent, group, state, *name in map(bytes.split, listing.stdout.splitlines()):
            if not state.startswith(b"Z") and name != [b"ps"]:
                table[int(pid)] = int(parent), int(group)
    return table


def with_descendants(pids: set[int], table: dict[int, tuple[int, int]]) -> set[int]:
    while more := {pid for pid, (parent, _) in table.items() if parent in pids} - pids:
        pids = pids | more
    return pids


def parents_first(pids: set[int], table: dict[int, tuple[int, int]]) -> list[int]:
    ordered: list[int] = []
    while pids:
        generation = {pid for pid in pids if table[pid][0] not in pids} or pids  # a reused id can close a circle
        ordered, pids = [*ordered, *generation], pids - generation
    return ordered


def is_data_loader(pid: int) -> bool:
    """PyTorch raises in the training process, even while it saves, if anyone else signals one of its workers."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_bytes() == b"pt_data_worker\n"
    return False


def signal_each(pids: Iterable[int], number: int) -> bool:
    reached = False
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached = True
    return reached


def oom_kills() -> int:
    """The kernel's out-of-memory killer sends a plain SIGKILL; only its counter tells it from any other."""
    for counters in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with suppress(OSError, KeyError):
            return int(dict(line.split() for line in Path(counters).read_text().splitlines())["oom_kill"])
    return 0


class Runner:
    def __init__(self, folder: Path, deadline: float) -> None:
        self.folder, self.deadline = folder, deadline
        self.spec = json.loads((folder / SPEC).read_bytes())
        self.stop_at = math.floor(deadline - min(DEADLINE_GRACE_S, 0.2 * (deadline - time.time())))
        self.hasher = Hasher(folder)
        self.ended = threading.Event()
        self.signalled = False
        self.exit_code: int | None = None
        self.error: dict[str, Any] | None = None
        self._sequence = self._relayed = 0
        self._beaten_at = self._ticked_at = time.time()
        self._activity: object = None
        self._active_at = time.monotonic()
        self._results: Listing = {}

    def run(self) -> None:
        for name in (self.spec["workdir"], "inputs", OUTPUTS, CHECKPOINTS):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        (self.folder / REPORTED).touch()
        if time.time() >= self.deadline:
            write_json(self.folder / ENDING, {"outcome": "expired"})
            return write_manifest(self.folder, self.hasher)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "signalled", True))
        prctl(PR_SET_CHILD_SUBREAPER, 1)  # a process that detaches itself becomes our child, and stays in reach
        beat(self.folder, time.time())
        self.emit({"event": "job_started", "deadline": self.deadline})
        uploaded = self.working_files()
        outcome = self.supervise()
        self.ended.set()
        write_json(self.folder / ENDING, {"outcome": outcome, "exit_code": self.exit_code, "error": self.error})
        self.keep_stray_files([name for name, now in self.working_files().items() if uploaded.get(name) != now])
        self.emit({"event": "job_ended", "outcome": outcome, "exit_code": self.exit_code})
        return write_manifest(self.folder, self.hasher)

    def working_files(self) -> Listing:
        def skip(path: Path) -> bool:
            return path.name.startswith((".", "__pycache__")) or path.is_symlink() or (path / "pyvenv.cfg").exists()

        return list_files(self.folder, "code", skip) if self.spec["keep_stray_files"] else {}

    def keep_stray_files(self, names: list[str]) -> None:
        if not names:
            return
        shown = ", ".join(ascii(name.partition("/")[2]) for name in sorted(names)[:3]) + ", ..." * (len(names) > 3)
        message = f"The command wrote {shown} outside $RUNGWAY_OUTPUT_DIR. Only that folder's files are kept."
        place = self.spec["stray_folder"] or ""
        if place or not any(name.startswith(OUTPUTS) for name in self.hasher.listing()):
            message = f"The command left $RUNGWAY_OUTPUT_DIR empty, so what it wrote beside itself is kept: {shown}"
            if place:
                message = f"What the command wrote outside $RUNGWAY_OUTPUT_DIR is kept in {OUTPUTS}/{place}: {shown}"
            for name in names:
                target = self.folder / OUTPUTS / place / name.partition("/")[2]
                with suppress(OSError):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    os.link(self.folder / name, target)
        self.emit({"event": "warning", "message": message})

    def supervise(self) -> str:
        oom_kills_before = oom_kills()
        try:
            self.command = self.start()
        except OSError as error:
            self.error = {"kind": "fatal", "message": f"{self.spec['command'][0]} cannot be run: {error.strerror}."}
            return "failed"
        try:
            threading.Thread(target=self.publish_snapshots, daemon=True).start()
            self.wait(lambda: self.exit_code is not None or self.reason_to_stop() is not None)
            # A command that watches RUNGWAY_STOP_AT and leaves by itself has not finished either.
            reason = self.reason_to_stop() if self.exit_code is None or time.time() >= self.stop_at else None
            # Whatever is left, be it the command or only its children, is asked first and then killed.
            grace = {"expired": DEADLINE_GRACE_S, None: 1.0}.get(reason, STOP_GRACE_S)
            kill_at = min(self.deadline, time.time() + grace)
            signal_each([pid for pid in self.tree() if not is_data_loader(pid)], signal.SIGTERM)
            self.wait(lambda: time.time() >= kill_at or all(map(is_data_loader, self.tree())))
        finally:
            while signal_each(self.tree(), signal.SIGKILL):
                time.sleep(0.01)
            self.tick(force_beat=True)
        if reason or self.exit_code == 0:
            return reason or "completed"
        if self.exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL) and oom_kills() > oom_kills_before:
            return "out-of-memory"
        return "failed"

    def start(self) -> subprocess.Popen[bytes]:
        environment = {
            **os.environ,
            **self.spec["env"],
            "PYTHONUNBUFFERED": "1",
            JOB_VARIABLE: str(self.folder),
            "RUNGWAY_PYTHON": sys.executable,
            "RUNGWAY_INPUT_DIR": str(self.folder / "inputs"),
            "RUNGWAY_OUTPUT_DIR": str(self.folder / OUTPUTS),
            "RUNGWAY_CHECKPOINT_DIR": str(self.folder / CHECKPOINTS),
            "RUNGWAY_EVENTS": str(self.folder / REPORTED),
            "RUNGWAY_STOP_AT": str(self.stop_at),
            "RUNGWAY_DEADLINE": str(int(self.deadline)),
        }
        with (self.folder / LOG).open("ab") as log:
            return subprocess.Popen(
                [*([sys.executable] if self.spec["in_python"] else []), *self.spec["command"]],
                cwd=self.folder / self.spec["workdir"],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # If the runner is killed, so is the command. No other thread exists yet, which makes this safe.
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),  # noqa: PLW1509
            )

    def reason_to_stop(self) -> str | None:
        if self.signalled or (self.folder / STOP).exists():
            return "cancelled"
        if time.time() >= self.stop_at:
            return "expired"
        patience = self.patience_left()
        return "stalled" if patience is not None and patience < 0 else None

    def patience_left(self) -> float | None:
        limit = self.spec["no_progress_s"]
        return None if limit is None else float(limit - (time.monotonic() - self._active_at))

    def wait(self, done: Callable[[], bool]) -> None:
        while not done():
            time.sleep(TICK_S)
            self.tick()

    def tick(self, force_beat: bool = False) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.command.pid:
                    self.exit_code = self.command.returncode = os.waitstatus_to_exitcode(child[1])
        now = time.time()
        if now - self._ticked_at > SUSPENDED_S and now > self.deadline:
            now = self.deadline  # the whole machine slept through its deadline, and nothing ran meanwhile
        else:
            self._ticked_at = now
        with suppress(OSError):  # a full disk must not stop the deadline from being kept
            activity = [(self.folder / name).stat().st_size for name in (LOG, REPORTED)], self._results
            if activity != self._activity:
                self._activity, self._active_at = activity, time.monotonic()
            if force_beat or now - self._beaten_at >= BEAT_S:
                self._beaten_at, patience = now, self.patience_left()
                beat(self.folder, now, None if patience is None else now + patience)
            self.relay_events()

    def tree(self) -> list[int]:
        """Parents come first: one that saw its child end before its own SIGTERM came would leave without saving."""
        table = process_table()
        group = {pid for pid, (_, group) in table.items() if group == self.command.pid}
        return parents_first(with_descendants({os.getpid(), *group}, table) - {os.getpid()}, table)

    def emit(self, event: dict[str, Any]) -> None:
        self._sequence += 1
        with suppress(OSError), (self.folder / EVENTS).open("a") as file:
            file.write(json.dumps({**event, "seq": self._sequence, "time": time.time()}) + "\n")

    def relay_events(self) -> None:
        with (self.folder / REPORTED).open("rb") as file:
            file.seek(self._relayed)
            lines = file.readlines(1 << 18)  # bounded, so that a flood of events cannot delay the deadline
        for line in (line for line in lines if line.endswith(b"\n")):
            self._relayed += len(line)
            with suppress(ValueError, RecursionError):
                event = json.loads(line)
                if isinstance(event, dict) and isinstance(event.get("event"), str):
                    if event["event"] == "error":
                        self.error = {key: str(event.get(key, "")) for key in ("kind", "message")}
                    self.emit(event)

    def publish_snapshots(self) -> None:
        """Lists the results that are at rest, for the controller to pull. In a thread, because hashing takes time."""
        published: object = None
        pause = 0.2
        while not self.ended.wait(pause):
            started = time.monotonic()
            before = self._results = self.hasher.listing()
            pause = max(0.2, 20 * (time.monotonic() - started))
            if before == published or self.ended.wait(0.2):
                continue
            with suppress(OSError):
                files = self.hasher.describe({k: v for k, v in self.hasher.listing().items() if before.get(k) == v})
                after = self.hasher.listing()
                moving = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
                # A checkpoint is of use only as a whole; outputs are of use one by one, once they are all listed.
                areas = [OUTPUTS, CHECKPOINTS]
                if any(name.startswith(CHECKPOINTS) for name in moving):
                    areas.remove(CHECKPOINTS)
                if before.keys() == after.keys():
                    files = {k: v for k, v in files.items() if k not in moving and k.split("/")[0] in areas}
                    write_json(self.folder / SNAPSHOT, {"areas": areas, "files": files})
                    published = None if moving else before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deadline", type=float, required=True, help="seconds since the Unix epoch")
    parser.add_argument("--detach", action="store_true")
    arguments = parser.parse_args()
    if arguments.detach and os.fork():
        os._exit(0)
    folder = Path(__file__).resolve().parent
    if not (folder / MANIFEST).exists():  # a restarted container must not run a finished job again
        Runner(folder, arguments.deadline).run()


if __name__ == "__main__":
    main()
