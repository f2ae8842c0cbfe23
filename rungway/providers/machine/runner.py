"""The runner: starts a job's command, holds it to its deadline, numbers its events and last writes a manifest.

It is uploaded with every job.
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
STOP_GRACE_S = 15.0  # Prefect kills a cancelled run after 30 s, and the download and teardown must fit in as well.
DEADLINE_GRACE_S = 120.0
GRACE_SHARE = 0.2
"""A command is asked to stop `DEADLINE_GRACE_S` before its deadline, or this share of its time if that is less."""
LEFTOVERS_GRACE_S = 1.0
SUSPENDED_S = 30.0
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def time_to_run(seconds: float) -> float:
    """Gives how far off a deadline must be for a command to have that long before it is asked to stop."""
    return min(seconds + DEADLINE_GRACE_S, seconds / (1 - GRACE_SHARE))


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def process_table() -> dict[int, tuple[int, int]]:
    """Gives the parent and the process group of each live process."""
    table = {}
    if sys.platform == "linux":
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, ValueError):
                # The fields follow the program's name, which is in brackets and may hold any character.
                fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
                state, parent, group = fields[:3]
                if state != b"Z":
                    table[int(process.name)] = int(parent), int(group)
    else:
        listing = subprocess.run(["ps", "-axo", "pid=,ppid=,pgid=,stat=,comm="], capture_output=True, check=False)
        for pid, parent, group, state, *name in map(bytes.split, listing.stdout.splitlines()):
            if not state.startswith(b"Z") and name != [b"ps"]:
                table[int(pid)] = int(parent), int(group)
    return table


def with_descendants(pids: set[int], table: dict[int, tuple[int, int]]) -> set[int]:
    while True:
        children = {pid for pid, (parent, _) in table.items() if parent in pids}
        if children <= pids:
            return pids
        pids = pids | children


def parents_first(pids: set[int], table: dict[int, tuple[int, int]]) -> list[int]:
    parent_of = {pid: parent for pid, (parent, _) in table.items()}
    ordered: list[int] = []
    while pids:
        generation = {pid for pid in pids if parent_of[pid] not in pids}
        if not generation:  # A reused id has closed a circle.
            generation = pids
        ordered += generation
        pids = pids - generation
    return ordered


def is_data_loader(pid: int) -> bool:
    """PyTorch raises in the training process, even while it saves, if anyone else signals one of its workers."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_bytes() == b"pt_data_worker\n"
    return False


def signal_each(pids: Iterable[int], number: int) -> bool:
    """Says whether the signal reached any of the processes."""
    reached = False
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached = True
    return reached


def oom_kills() -> int:
    """The kernel's out-of-memory killer sends a plain SIGKILL; only its counter tells it from any other."""
    for path in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with suppress(OSError, KeyError):
            counters = dict(line.split() for line in Path(path).read_text().splitlines())
            return int(counters["oom_kill"])
    return 0


class Runner:
    def __init__(self, folder: Path, deadline: float) -> None:
        self.folder = folder
        self.deadline = deadline
        self.spec = layout.read_spec(folder)
        grace_s = min(DEADLINE_GRACE_S, GRACE_SHARE * (deadline - steady.now()))
        self.stop_at = math.floor(deadline - grace_s)
        self.lister = results.Lister(folder)
        self.masker = masking.Masker(self.spec["secrets"])
        self.copier: threading.Thread | None = None
        self.gpu_watch: gpu_check.GpuWatch | None = None
        self.signalled = False
        self.exit_code: int | None = None
        self.error: dict[str, str] | None = None
        self._sequence = 0
        self._relayed_bytes = 0
        self._beaten_at = self._ticked_at = steady.now()
        self._activity: object = None
        self._active_at = time.monotonic()
        self._emitting = threading.Lock()

    def run(self) -> None:
        for name in (self.spec["workdir"], layout.INPUTS, layout.OUTPUTS, layout.CHECKPOINTS):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        (self.folder / layout.REPORTED).touch()
        if steady.now() >= self.deadline:
            layout.write_json(self.folder / layout.ENDING, {"outcome": "expired"})
            self.lister.write_manifest()
            return
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self.on_signal)
        prctl(PR_SET_CHILD_SUBREAPER, 1)  # A process that detaches itself becomes our child, and stays in reach.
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
        written = [name for name, signature in self.working_files().items() if uploaded.get(name) != signature]
        if written:
            self.keep_stray_files(written)
        self.emit({"event": "job_ended", "outcome": outcome, "exit_code": self.exit_code})
        self.lister.write_manifest()

    def on_signal(self, *_: object) -> None:
        self.signalled = True

    def working_files(self) -> dict[str, results.Signature]:
        """Lists the files beside the command's code, if those that it writes there are to be kept."""
        if not self.spec["keep_stray_files"]:
            return {}

        def skip(entry: os.DirEntry[str]) -> bool:
            if entry.name.startswith((".", "__pycache__")) or entry.is_symlink():
                return True
            return entry.is_dir() and os.access(f"{entry.path}/pyvenv.cfg", os.F_OK)

        return results.FolderSurvey(self.folder, ["code"], skip).files

    def keep_stray_files(self, names: list[str]) -> None:
        shown = ", ".join(ascii(name.removeprefix("code/")) for name in sorted(names)[:3])
        if len(names) > 3:
            shown += ", ..."
        place = self.spec["stray_folder"]
        if place:
            self.link_into(self.folder / layout.OUTPUTS / place, names)
            self.warn(
                f"What the command wrote outside $RUNGWAY_OUTPUT_DIR is kept in {layout.OUTPUTS}/{place}: {shown}"
            )
        elif any(name.startswith(layout.OUTPUTS) for name in self.lister.survey().files):
            self.warn(f"The command wrote {shown} outside $RUNGWAY_OUTPUT_DIR. Only that folder's files are kept.")
        else:
            self.link_into(self.folder / layout.OUTPUTS, names)
            self.warn(f"The command left $RUNGWAY_OUTPUT_DIR empty, so what it wrote beside itself is kept: {shown}")

    def link_into(self, destination: Path, names: list[str]) -> None:
        for name in names:
            target = destination / name.removeprefix("code/")
            with suppress(OSError):
                target.parent.mkdir(parents=True, exist_ok=True)
                os.link(self.folder / name, target)

    def warn(self, message: str) -> None:
        self.emit({"event": "warning", "message": message})

    def supervise(self) -> str:
        """Runs the command until none of its processes is left, and gives the job's outcome."""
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
            self.start_threads()
            self.wait(lambda: self.exit_code is not None or self.reason_to_stop() is not None)
            if self.gpu_watch:
                self.gpu_watch.stop()
            reason = self.why_unfinished()
            self.ask_to_stop(reason)
        finally:
            while signal_each(self.tree(), signal.SIGKILL):
                time.sleep(0.01)
            self.tick(force_beat=True)
        return reason or self.outcome_of_exit(oom_kills_before)

    def start_threads(self) -> None:
        threading.Thread(target=self.lister.keep_publishing, args=[self.warn], daemon=True).start()
        if self.command.stdout:
            self.copier = threading.Thread(target=self.copy_output, daemon=True)
            self.copier.start()
        if self.gpu_watch:
            self.gpu_watch.start()

    def why_unfinished(self) -> str | None:
        """A command that watches RUNGWAY_STOP_AT and leaves by itself has not finished either."""
        reason = None
        if self.exit_code is None or steady.now() >= self.stop_at:
            reason = self.reason_to_stop()
        # The command can only go by the wall clock, which may have been set ahead of ours.
        if reason is None and time.time() >= self.stop_at:
            return "expired"
        return reason

    def ask_to_stop(self, reason: str | None) -> None:
        """Signals whatever is left, be it the command or only its children, and gives it time to save and leave."""
        if reason is None:
            grace_s = LEFTOVERS_GRACE_S
        elif reason == "expired":
            grace_s = DEADLINE_GRACE_S
        else:
            grace_s = STOP_GRACE_S
        kill_at = min(self.deadline, steady.now() + grace_s)
        signal_each([pid for pid in self.tree() if not is_data_loader(pid)], signal.SIGTERM)
        self.wait(lambda: steady.now() >= kill_at or all(is_data_loader(pid) for pid in self.tree()))

    def outcome_of_exit(self, oom_kills_before: int) -> str:
        """Judges a command that ended by itself."""
        if self.exit_code == 0:
            complaint = in_place.complaint(self.spec["env"])
            if not complaint:
                return "completed"
            advice = "Its outputs may come from two versions, so it counts as failed. Run it again."
            self.error = {"kind": "fatal", "message": f"{complaint} {advice}"}
            return "failed"
        was_killed = self.exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL)
        if was_killed and oom_kills() > oom_kills_before:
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
        command = prologue.command_of(self.spec)
        gpu_orders = self.spec["gpu_check"]
        if gpu_orders and not gpu_check.applies(gpu_orders, environment):
            gpu_orders = None
        if gpu_orders or self.spec["requirements"]:
            command = [sys.executable, "-I", str(self.folder / layout.RUNNER), "--prologue"]
        if gpu_orders and gpu_orders["rented"]:
            self.gpu_watch = gpu_check.GpuWatch(self.folder, gpu_orders, self.warn)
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
        if patience is not None and patience < 0:
            return "stalled"
        return None

    def patience_left(self) -> float | None:
        """Gives the seconds until a command that shows no progress is stopped, or None if there is no such limit."""
        limit = self.spec["no_progress_s"]
        return None if limit is None else float(limit - (time.monotonic() - self._active_at))

    def wait(self, done: Callable[[], bool]) -> None:
        while not done():
            time.sleep(TICK_S)
            self.tick()

    def tick(self, force_beat: bool = False) -> None:
        self.reap_children()
        now = steady.now()
        if now - self._ticked_at > SUSPENDED_S and now > self.deadline:
            now = self.deadline  # The whole machine slept through its deadline, and nothing ran meanwhile.
        else:
            self._ticked_at = now
        with suppress(OSError):  # A full disk must not stop the deadline from being kept.
            self.look_for_progress()
            if force_beat or now - self._beaten_at >= BEAT_S:
                self._beaten_at = now
                patience = self.patience_left()
                layout.beat(self.folder, now, None if patience is None else now + patience)
            self.relay_events()

    def reap_children(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return
                if pid == self.command.pid:
                    self.exit_code = self.command.returncode = os.waitstatus_to_exitcode(status)

    def look_for_progress(self) -> None:
        """Any new output, event or result counts."""
        sizes = [(self.folder / name).stat().st_size for name in (layout.LOG, layout.REPORTED)]
        activity = sizes, self.lister.seen
        if activity != self._activity:
            self._activity = activity
            self._active_at = time.monotonic()

    def tree(self) -> list[int]:
        """Lists the command's processes.

        Parents come first, since one that saw its child end before its own SIGTERM came would leave without saving.
        """
        table = process_table()
        commands_group = {pid for pid, (_, group) in table.items() if group == self.command.pid}
        pids = with_descendants({os.getpid(), *commands_group}, table) - {os.getpid()}
        nvidia_smi = self.gpu_watch.process if self.gpu_watch else None
        if nvidia_smi and nvidia_smi.returncode is None:
            pids.discard(nvidia_smi.pid)
        return parents_first(pids, table)

    def emit(self, event: dict[str, Any]) -> None:
        with self._emitting, suppress(OSError), (self.folder / layout.EVENTS).open("a") as file:
            self._sequence += 1
            file.write(json.dumps({**event, "seq": self._sequence, "time": steady.now()}) + "\n")

    def relay_events(self) -> None:
        with (self.folder / layout.REPORTED).open("rb") as file:
            file.seek(self._relayed_bytes)
            lines = file.readlines(1 << 18)  # The size is bounded, so that a flood of events cannot delay the deadline.
        for line in lines:
            if line.endswith(b"\n"):
                self._relayed_bytes += len(line)
                with suppress(ValueError, RecursionError):
                    self.relay(self.masker.within(json.loads(line)))

    def relay(self, event: Any) -> None:
        if not isinstance(event, dict) or not isinstance(event.get("event"), str):
            return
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
    if not (folder / layout.MANIFEST).exists():  # A restarted container must not run a finished job again.
        Runner(folder, arguments.deadline).run()


if __name__ == "__main__":
    main()
