"""The command of a job with many units: runs them some at a time, and packs their outputs in batches.

One file for each batch keeps the cost of hashing, committing and downloading from growing with the number of units.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from rungway.providers.machine import in_place, layout, masking, nvidia, results, trial_server

ORDERS = "units.json"
RESULTS = "results.json"
PYTHON = "<python>"
"""In a unit's command, this stands for the Python that has the trainer's packages."""
FIRST_UNITS = 10
"""Until some unit has worked, only so many are tried, so that a broken command is not paid for in full."""
PACK_EVERY_S = 3.0
REPORT_EVERY_S = 0.5
LOG_TAIL_BYTES = 2000
LOOKING_SHARE = 0.1
"""The most of its time that the pool spends on looking for edits to data that is read in place."""
# A unit's parent is a shell of its own, so that one that signals its parent cannot end the pool with it.
PARENT = ("/bin/sh", "-c", 'trap : HUP INT QUIT TERM; (exec "$@"); exit $?', "sh")


class PoolUnit(TypedDict):
    id: str
    argv: list[str]
    values: dict[str, Any]


class PoolOrders(TypedDict):
    """The content of the file `ORDERS`."""

    units: list[PoolUnit]
    at_a_time: int
    spread_over: int
    """The number of GPUs, if each unit is to have one of them, and otherwise zero."""
    server: list[str] | None
    """The arguments that start a `TrialServer`, if the units are a recipe's trials."""
    unproven: bool
    """Whether no unit has worked yet, on any machine."""
    retry_alone: bool
    """Whether a unit that failed beside others gets a second try by itself."""
    outputs_resume: bool
    """Whether a unit's outputs are kept with its checkpoints, so that it finds them again on the next machine."""
    no_progress_s: float | None
    memory_gb: float | None


class RunningUnit(NamedTuple):
    folder: Path
    sizes: list[int] | None
    """The sizes of its files when they were last looked at."""
    changed_at: float


class FinishedUnit(NamedTuple):
    id: str
    seconds: float
    error: str | None
    outputs: Path


class UnitPool:
    def __init__(self, job: Path) -> None:
        self.job = job
        self.orders: PoolOrders = json.loads((job / layout.INPUTS / ORDERS).read_bytes())
        self.environment = {**os.environ, "RUNGWAY_SHARED_DIR": str(job / "shared")}
        self.masker = masking.Masker(layout.read_spec(job)["secrets"])
        self.must_stop = False
        self.lock = threading.Lock()
        self.unpacked: list[FinishedUnit] = []
        self.running: dict[int, RunningUnit] = {}
        """The keys are process ids."""
        self.units_on_gpu = [0] * self.orders["spread_over"]
        self.server = trial_server.TrialServer(self.orders["server"]) if self.orders["server"] else None
        self.log_size = 0
        self.server_heard_at = time.monotonic()
        """When the job's log last grew, or a trial was last seen running."""
        self.done = 0
        self.packs = 0
        self.pack_every_s = PACK_EVERY_S
        self.data_has_changed = False

    def run(self) -> int:
        """Gives the job's exit code."""
        signal.signal(signal.SIGTERM, self.on_signal)
        (self.job / "shared").mkdir()
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(self.run_all)
            try:
                self.supervise(outcome)
            finally:
                self.must_stop = True  # If results cannot be packed, no more of them are to be paid for.
        self.pack()
        servers_code = self.server.close() if self.server else 0
        return servers_code or outcome.result() or int(self.data_has_changed)

    def on_signal(self, *_: object) -> None:
        self.must_stop = True

    def supervise(self, outcome: Future[int]) -> None:
        """While the units run, this ends those that stall, packs those that have finished, and reports progress."""
        total = len(self.orders["units"])
        packed_at = time.monotonic()
        while not outcome.done():
            wait([outcome], REPORT_EVERY_S)
            patience_s = self.orders["no_progress_s"]
            if patience_s:
                self.end_stalled(patience_s)
                self.end_stalled_server(patience_s)
            if time.monotonic() - packed_at >= self.pack_every_s:
                if self.unpacked:
                    print(f"{self.done:,} of {total:,} done; each one's output is in its log", flush=True)
                self.pack()
                packed_at = time.monotonic()
            with self.lock:
                running = [unit.folder.name for unit in self.running.values()]
            self.report("progress", phase="units", done=self.done, total=total, running=running)

    def run_all(self) -> int:
        units = self.orders["units"]
        first = max(FIRST_UNITS, self.orders["at_a_time"]) if self.orders["unproven"] else len(units)
        self.run_some(units[:first])
        if len(units) > first and not self.done and not self.stopping():
            message = f"Its first {first} units all failed, so the rest were not tried."
            self.report("error", kind="fatal", message=message)
            return 1
        self.run_some(units[first:])
        return 0

    def run_some(self, units: list[PoolUnit]) -> None:
        with ThreadPoolExecutor(self.orders["at_a_time"]) as pool:
            settled = list(pool.map(lambda unit: self.attempt(unit, last=False), units))
        for index, unit in enumerate(units):
            if not settled[index]:
                self.attempt(unit, last=True)

    def attempt(self, unit: PoolUnit, last: bool) -> bool:
        """Runs the unit once, and says whether it needs no more tries on this machine."""
        if self.stopping():
            return True
        folder = self.job / "units" / unit["id"]
        checkpoints = self.job / layout.CHECKPOINTS / unit["id"]
        outputs = checkpoints / "outputs" if self.orders["outputs_resume"] else folder / "outputs"
        shutil.rmtree(folder, ignore_errors=True)
        for path in (folder, checkpoints, outputs):
            path.mkdir(parents=True, exist_ok=True)
        environment = {
            **self.environment,
            "RUNGWAY_OUTPUT_DIR": str(outputs),
            "RUNGWAY_CHECKPOINT_DIR": str(checkpoints),
            "RUNGWAY_EVENTS": str(folder / "events"),
            "RUNGWAY_UNIT": unit["id"],
            "RUNGWAY_VALUES": json.dumps(unit["values"], ensure_ascii=False),
        }
        with self.on_a_gpu() as placement:
            code, seconds = self.call(unit, {**environment, **placement}, folder)
        if code:
            time.sleep(0.05)  # A request to stop may have ended the unit before our own handler has run.
        if self.stopping():  # A unit that was asked to stop is unfinished, whatever its exit code.
            return True
        if code and not last and (self.orders["retry_alone"] or _was_transient(folder / "events")):
            return False
        self.mask(folder / "log")
        error = _last_words(folder / "log", code) if code else None
        if error:
            print(f"{unit['id']} failed: {error}", flush=True)
        with self.lock:
            if not error:
                self.done += 1
            self.unpacked.append(FinishedUnit(unit["id"], seconds, error, outputs))
        return True

    @contextmanager
    def on_a_gpu(self) -> Iterator[dict[str, str]]:
        """Yields the variables that leave a unit the GPU with the fewest others."""
        if not self.units_on_gpu:
            yield {}
            return
        with self.lock:
            index = self.units_on_gpu.index(min(self.units_on_gpu))
            self.units_on_gpu[index] += 1
        name = _cuda_name_of(index)
        try:
            yield {nvidia.VISIBLE: name, "RUNGWAY_GPU_COUNT": "1", "RUNGWAY_GPU_INDEX": str(index)}
        finally:
            with self.lock:
                self.units_on_gpu[index] -= 1

    def call(self, unit: PoolUnit, environment: dict[str, str], folder: Path) -> tuple[int, float]:
        """Gives the exit code and the seconds, which leave out any wait for a GPU."""
        (folder / "log").touch()
        start_times: list[float] = []

        def started(pid: int) -> None:
            """A trial may go on in another process, which then replaces its first."""
            start_times.append(time.monotonic())
            with self.lock:
                self.forget_process_of(folder)
                self.running[pid] = RunningUnit(folder, None, start_times[-1])

        if self.server:
            code = self.server.train(unit["id"], unit["argv"][-1], environment, folder / "log", started)
            if code is None:  # The server has ended. The trials that are left are unfinished, and have not failed.
                self.must_stop = True
        else:
            argv = [sys.executable if word == PYTHON else word for word in unit["argv"]]
            code = _run(argv, environment, folder, started)
        with self.lock:
            self.forget_process_of(folder)
        seconds = time.monotonic() - start_times[0] if start_times else 0.0
        return code or 0, seconds

    def forget_process_of(self, folder: Path) -> None:
        self.running = {pid: unit for pid, unit in self.running.items() if unit.folder != folder}

    def mask(self, log: Path) -> None:
        if self.masker.forms:
            masked = log.with_name("masked")
            with log.open("rb") as plain, masked.open("wb") as file:
                self.masker.copy(plain, file)
            masked.replace(log)

    def stopping(self) -> bool:
        if self.must_stop or time.time() >= float(os.environ["RUNGWAY_STOP_AT"]):
            return True
        return (self.job / layout.STOP).exists()

    def end_stalled(self, patience_s: float) -> None:
        with self.lock:
            for pid, unit in self.running.items():
                with suppress(OSError):
                    sizes = [path.stat().st_size for path in sorted(unit.folder.rglob("*"))]
                    if sizes != unit.sizes:
                        self.running[pid] = RunningUnit(unit.folder, sizes, time.monotonic())
                    elif time.monotonic() - unit.changed_at > patience_s:
                        with (unit.folder / "log").open("a") as log:
                            log.write("\nIt was stopped because it made no progress.\n")
                        # Without this mark, the trainer would take the SIGKILL for a lack of memory.
                        (unit.folder / "stalled").touch()
                        os.killpg(pid, signal.SIGKILL)

    def end_stalled_server(self, patience_s: float) -> None:
        """The server loads the model before any trial has a process that could be watched."""
        if self.server is None or self.server.process.returncode is not None:
            return
        log_size = (self.job / layout.LOG).stat().st_size
        if self.running or log_size != self.log_size:
            self.log_size = log_size
            self.server_heard_at = time.monotonic()
        elif time.monotonic() - self.server_heard_at > patience_s:
            self.report("error", kind="transient", message="The trainer made no progress in starting its trials.")
            self.server.process.kill()
            self.server.process.wait()

    def data_is_unchanged(self) -> bool:
        """Units are kept only once the data is seen to have outlasted them. Otherwise the pool stops."""
        began = time.monotonic()
        complaint = None if self.data_has_changed else in_place.complaint(os.environ)
        if complaint:
            self.must_stop = True
            self.data_has_changed = True
            advice = "No result that may have seen the change is kept. Restore it to continue, or start a new run."
            self.report("error", kind="fatal", message=f"{complaint} {advice}")
        self.pack_every_s = max(PACK_EVERY_S, (time.monotonic() - began) / LOOKING_SHARE)
        return not self.data_has_changed

    def pack(self) -> None:
        with self.lock:
            finished, self.unpacked = self.unpacked, []
        if not finished or not self.data_is_unchanged():
            return
        self.packs += 1
        path = self.job / layout.OUTPUTS / f"{self.job.name}-{self.packs:06}.zip"
        partial = path.with_name(f"{path.name}.partial")
        with zipfile.ZipFile(partial, "w", strict_timestamps=False) as pack:
            for unit in finished:
                self.add_to_pack(pack, unit)
            listed = [{"id": unit.id, "seconds": unit.seconds, "error": unit.error} for unit in finished]
            about = {"format_version": 1, "memory_gb": self.orders["memory_gb"], "results": listed}
            pack.writestr(RESULTS, json.dumps(about))
        partial.replace(path)
        # A checkpoint may be deleted only once the result that replaces it is in place.
        for unit in finished:
            shutil.rmtree(self.job / "units" / unit.id, ignore_errors=True)
            if not unit.error:
                shutil.rmtree(self.job / layout.CHECKPOINTS / unit.id, ignore_errors=True)

    def add_to_pack(self, pack: zipfile.ZipFile, unit: FinishedUnit) -> None:
        if not unit.error:
            left_out = _pack_outputs(pack, unit.outputs, f"outputs/{unit.id}")
            for name, reason in left_out.items():
                self.report("warning", message=f"{unit.id}: {name!a} is not among its results: {reason}.")
        log = self.job / "units" / unit.id / "log"
        if log.stat().st_size:
            pack.write(log, f"logs/{unit.id}.log")

    def report(self, event: str, **details: Any) -> None:
        with Path(os.environ["RUNGWAY_EVENTS"]).open("a") as file:
            file.write(json.dumps({"event": event, **details}) + "\n")


def _run(argv: list[str], environment: dict[str, str], folder: Path, started: Callable[[int], None]) -> int:
    with (folder / "log").open("wb") as log:
        try:
            if not shutil.which(argv[0]):
                raise FileNotFoundError("it is not there, or is not executable")
            process = subprocess.Popen(
                [*PARENT, *argv], env=environment, stdout=log, stderr=log, start_new_session=True
            )
        except (OSError, ValueError) as error:
            log.write(f"{argv[0]} cannot be run: {error}".encode(errors="replace"))
            return 127
    started(process.pid)
    if process.wait() < 0 and not (folder / "stalled").exists():
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        with (folder / "log").open("a") as note:
            note.write("\nIt ended its parent process, or was killed together with it.\n")
    return process.returncode


def _cuda_name_of(index: int) -> str:
    """Gives the value of CUDA_VISIBLE_DEVICES for one of the GPUs that we see. GPUs that are hidden stay hidden."""
    visible = os.environ.get(nvidia.VISIBLE)
    if visible is None:
        return str(index)
    if visible == "":
        return ""
    return visible.split(",")[index]


def _was_transient(events: Path) -> bool:
    """The trainer gives this kind to a failure that a second try may not meet."""
    if not events.exists():
        return False
    for line in events.read_bytes().splitlines():
        with suppress(ValueError, RecursionError):  # A user's command may write anything here.
            event = json.loads(line)
            if isinstance(event, dict) and event.get("kind") == "transient":
                return True
    return False


def _pack_outputs(pack: zipfile.ZipFile, outputs: Path, folder: str) -> dict[str, str]:
    """Gives the reason for each file that is left out."""
    found = results.FolderSurvey(outputs.parent, [outputs.name], lambda entry: False)
    left_out = dict(found.skipped)
    for name in (*found.files, *found.empty):
        path = outputs.parent / name
        try:
            if name in found.files:
                if not os.access(path, os.R_OK):
                    path.chmod(path.stat().st_mode | 0o400)
                # The file is tried first, since a failed write cannot be taken out of the pack again.
                with path.open("rb") as file:
                    file.read(1)
        except OSError as error:
            left_out[results.readable(name)] = str(error.strerror)
        else:
            pack.write(path, f"{folder}/{results.readable(name.partition('/')[2])}")
    return left_out


def _last_words(log: Path, code: int) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - LOG_TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()
    ended = f"signal {-code}" if code < 0 else f"exit code {code}"
    return f"{lines[-1].strip()} ({ended})" if lines else ended


if __name__ == "__main__":
    sys.exit(UnitPool(Path(os.environ[layout.JOB_VARIABLE])).run())
