"""The runner: starts a job's command, holds it to its deadline, numbers its events and last writes a manifest.

It is uploaded with every job and runs on whatever Python the machine has, so it uses the standard library only.
"""

from __future__ import annotations

import argparse
import ctypes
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
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from rungway.providers.machine import gpu_check, in_place, layout, masking, nvidia, prologue, results, steady

TICK_S = 0.05
BEAT_S = 0.25
STOP_GRACE_S = 15.0  # Prefect kills a cancelled run after 30 s, and the pull and teardown must fit in as well
DEADLINE_GRACE_S, GRACE_SHARE = 120.0, 0.2
SUSPENDED_S = 30.0
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def time_to_run(seconds: float) -> float:
    """How far off its deadline must be for a command to have that long before it is asked to stop."""
    return min(seconds + DEADLINE_GRACE_S, seconds / (1 - GRACE_SHARE))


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
        self.spec = json.loads((folder / layout.SPEC).read_bytes())
        self.stop_at = math.floor(deadline - min(DEADLINE_GRACE_S, GRACE_SHARE * (deadline - steady.now())))
        self.lister, self.masker = results.Lister(folder), masking.Masker(self.spec["secrets"])
        self.copier: threading.Thread | None = None
        self.gpu_watch: gpu_check.Watch | None = None
        self.signalled = False
        self.exit_code: int | None = None
        self.error: dict[str, Any] | None = None
        self._sequence = self._relayed = 0
        self._beaten_at = self._ticked_at = steady.now()
        self._activity: object = None
        self._active_at = time.monotonic()
        self._emitting = threading.Lock()

    def run(self) -> None:
        for name in (self.spec["workdir"], "inputs", layout.OUTPUTS, layout.CHECKPOINTS):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        (self.folder / layout.REPORTED).touch()
        if steady.now() >= self.deadline:
            layout.write_json(self.folder / layout.ENDING, {"outcome": "expired"})
            return self.lister.write_manifest()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "signalled", True))
        prctl(PR_SET_CHILD_SUBREAPER, 1)  # a process that detaches itself becomes our child, and stays in reach
        layout.beat(self.folder, steady.now())
        self.emit({"event": "job_started", "deadline": self.deadline})
        uploaded = self.working_files()
        outcome = self.supervise()
        self.lister.ended.set()
        if self.gpu_watch and outcome in ("completed", "expired"):
            self.gpu_watch.conclude()
        if self.copier:
            self.copier.join(5)
        ending = {"outcome": outcome, "exit_code": self.exit_code, "error": self.error}
        layout.write_json(self.folder / layout.ENDING, ending)
        self.keep_stray_files([name for name, now in self.working_files().items() if uploaded.get(name) != now])
        self.emit({"event": "job_ended", "outcome": outcome, "exit_code": self.exit_code})
        return self.lister.write_manifest()

    def working_files(self) -> dict[str, results.Signature]:
        def skip(entry: os.DirEntry[str]) -> bool:
            hidden = entry.name.startswith((".", "__pycache__")) or entry.is_symlink()
            return hidden or (entry.is_dir() and os.access(f"{entry.path}/pyvenv.cfg", os.F_OK))

        return results.Survey(self.folder, ["code"], skip).files if self.spec["keep_stray_files"] else {}

    def keep_stray_files(self, names: list[str]) -> None:
        if not names:
            return
        shown = ", ".join(ascii(name.partition("/")[2]) for name in sorted(names)[:3]) + ", ..." * (len(names) > 3)
        message = f"The command wrote {shown} outside $RUNGWAY_OUTPUT_DIR. Only that folder's files are kept."
        place = self.spec["stray_folder"] or ""
        if place or not any(name.startswith(layout.OUTPUTS) for name in self.lister.survey().files):
            message = f"The command left $RUNGWAY_OUTPUT_DIR empty, so what it wrote beside itself is kept: {shown}"
            if place:
                message = (
                    f"What the command wrote outside $RUNGWAY_OUTPUT_DIR is kept in {layout.OUTPUTS}/{place}: {shown}"
                )
            for name in names:
                target = self.folder / layout.OUTPUTS / place / name.partition("/")[2]
                with suppress(OSError):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    os.link(self.folder / name, target)
        self.warn(message)

    def warn(self, message: str) -> None:
        self.emit({"event": "warning", "message": message})

    def supervise(self) -> str:
        oom_kills_before = oom_kills()
        try:
            self.link_data()
            self.command = self.start()
        except OSError as error:
            self.error = {"kind": "fatal", "message": f"{self.spec['command'][0]} cannot be run: {error.strerror}."}
            return "failed"
        try:
            with suppress(OSError):
                (self.folder / layout.COMMAND_PID).write_text(str(self.command.pid))
            threading.Thread(target=self.lister.keep_publishing, args=[self.warn], daemon=True).start()
            if self.command.stdout:
                self.copier = threading.Thread(target=self.copy_output, daemon=True)
                self.copier.start()
            if self.gpu_watch:
                self.gpu_watch.start()
            self.wait(lambda: self.exit_code is not None or self.reason_to_stop() is not None)
            if self.gpu_watch:
                self.gpu_watch.stop()
            # A command that watches RUNGWAY_STOP_AT and leaves by itself has not finished either.
            reason = self.reason_to_stop() if self.exit_code is None or steady.now() >= self.stop_at else None
            reason = reason or ("expired" if time.time() >= self.stop_at else None)  # the clock that it can read
            # Whatever is left, be it the command or only its children, is asked first and then killed.
            grace = {"expired": DEADLINE_GRACE_S, None: 1.0}.get(reason, STOP_GRACE_S)
            kill_at = min(self.deadline, steady.now() + grace)
            signal_each([pid for pid in self.tree() if not is_data_loader(pid)], signal.SIGTERM)
            self.wait(lambda: steady.now() >= kill_at or all(map(is_data_loader, self.tree())))
        finally:
            while signal_each(self.tree(), signal.SIGKILL):
                time.sleep(0.01)
            self.tick(force_beat=True)
        if not reason and self.exit_code == 0 and (changed := in_place.complaint(self.spec["env"])):
            advice = "Its outputs may come from two versions, so it counts as failed. Run it again."
            self.error = {"kind": "fatal", "message": f"{changed} {advice}"}
            return "failed"
        if reason or self.exit_code == 0:
            return reason or "completed"
        if self.exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL) and oom_kills() > oom_kills_before:
            return "out-of-memory"
        return "failed"

    def link_data(self) -> None:
        for name, place in self.spec["links"].items():
            for folder in (self.folder / layout.DATA, self.folder / self.spec["workdir"]):
                folder.mkdir(exist_ok=True)
                (folder / name).symlink_to(Path(os.environ.get(layout.STAGED_VARIABLE, ""), place))

    def start(self) -> subprocess.Popen[bytes]:
        environment = {
            **os.environ,
            **self.spec["env"],
            "PYTHONUNBUFFERED": "1",
            **layout.folder_variables(self.folder),
            "RUNGWAY_PYTHON": sys.executable,
            "RUNGWAY_EVENTS": str(self.folder / layout.REPORTED),
            "RUNGWAY_STOP_AT": str(self.stop_at),
            "RUNGWAY_DEADLINE": str(int(self.deadline)),
        }
        if self.spec["gpu_limit"]:
            environment[nvidia.VISIBLE] = nvidia.first_visible(self.spec["gpu_limit"])
        command, checks_gpu = prologue.command_of(self.spec), gpu_check.applies(self.spec["gpu_check"], environment)
        if checks_gpu or self.spec["requirements"]:
            command = [sys.executable, "-I", str(self.folder / layout.RUNNER), "--prologue"]
        if checks_gpu and self.spec["gpu_check"]["rented"]:
            self.gpu_watch = gpu_check.Watch(self.folder, self.spec["gpu_check"], self.warn)
        with (self.folder / layout.LOG).open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder / self.spec["workdir"],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if self.masker.forms else log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # If the runner is killed, so is the command. No other thread exists yet, which makes this safe.
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),  # noqa: PLW1509
            )

    def copy_output(self) -> None:
        with suppress(OSError), (self.folder / layout.LOG).open("ab") as log:
            self.masker.copy(cast(BufferedReader, self.command.stdout), log)

    def reason_to_stop(self) -> str | None:
        if self.signalled or (self.folder / layout.STOP).exists():
            return "cancelled"
        if steady.now() >= self.stop_at:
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
        now = steady.now()
        if now - self._ticked_at > SUSPENDED_S and now > self.deadline:
            now = self.deadline  # the whole machine slept through its deadline, and nothing ran meanwhile
        else:
            self._ticked_at = now
        with suppress(OSError):  # a full disk must not stop the deadline from being kept
            activity = [(self.folder / name).stat().st_size for name in (layout.LOG, layout.REPORTED)], self.lister.seen
            if activity != self._activity:
                self._activity, self._active_at = activity, time.monotonic()
            if force_beat or now - self._beaten_at >= BEAT_S:
                self._beaten_at, patience = now, self.patience_left()
                layout.beat(self.folder, now, None if patience is None else now + patience)
            self.relay_events()

    def tree(self) -> list[int]:
        """Parents come first: one that saw its child end before its own SIGTERM came would leave without saving."""
        table = process_table()
        group = {pid for pid, (_, group) in table.items() if group == self.command.pid}
        pids, look = with_descendants({os.getpid(), *group}, table), self.gpu_watch and self.gpu_watch.process
        ours = {os.getpid(), *([look.pid] if look and look.returncode is None else [])}
        return parents_first(pids - ours, table)

    def emit(self, event: dict[str, Any]) -> None:
        with self._emitting, suppress(OSError), (self.folder / layout.EVENTS).open("a") as file:
            self._sequence += 1
            file.write(json.dumps({**event, "seq": self._sequence, "time": steady.now()}) + "\n")

    def relay_events(self) -> None:
        with (self.folder / layout.REPORTED).open("rb") as file:
            file.seek(self._relayed)
            lines = file.readlines(1 << 18)  # bounded, so that a flood of events cannot delay the deadline
        for line in (line for line in lines if line.endswith(b"\n")):
            self._relayed += len(line)
            with suppress(ValueError, RecursionError):
                event = self.masker.within(json.loads(line))
                if isinstance(event, dict) and isinstance(event.get("event"), str):
                    if event["event"] == "error":
                        self.error = {key: str(event.get(key, "")) for key in ("kind", "message")}
                    self.emit(event)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    role = parser.add_mutually_exclusive_group(required=True)
    role.add_argument("--deadline", type=float, help="seconds since the Unix epoch")
    role.add_argument("--prologue", action="store_true", help="prepare for the command, and become it")
    parser.add_argument("--detach", action="store_true")
    arguments = parser.parse_args()
    if arguments.detach and os.fork():
        os._exit(0)
    folder = Path(sys.argv[0]).resolve().parent
    if arguments.prologue:
        prologue.run(folder)
    if not (folder / layout.MANIFEST).exists():  # a restarted container must not run a finished job again
        Runner(folder, arguments.deadline).run()


if __name__ == "__main__":
    main()
