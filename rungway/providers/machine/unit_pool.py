"""The command of a job with many units: runs them some at a time, and packs their outputs in batches.

One file for each batch keeps the cost of hashing, committing and pulling from growing with the number of units. It runs
on whatever Python the machine has, so it uses the standard library only.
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
from typing import Any

from rungway.providers.machine import in_place, layout, masking, results, trial_server

ORDERS = "units.json"
RESULTS = "results.json"
PYTHON = "<python>"
"""As a unit's program: the Python that has the trainer's packages."""
TRIAL_RUN = 10
PACK_EVERY_S = 3.0
REPORT_EVERY_S = 0.5
LOG_TAIL_BYTES = 2000
LOOKING_SHARE = 0.1
"""The most of its time that the pool spends on looking for edits to data that is read in place."""
# A unit's parent is a shell of its own, so that one that signals its parent cannot end the pool with it.
PARENT = ("/bin/sh", "-c", 'trap : HUP INT QUIT TERM; (exec "$@"); exit $?', "sh")

Unit = dict[str, Any]


class UnitPool:
    def __init__(self, job: Path) -> None:
        self.job, self.orders = job, json.loads((job / "inputs" / ORDERS).read_bytes())
        self.environment = {**os.environ, "RUNGWAY_SHARED_DIR": str(job / "shared")}
        self.masker = masking.Masker(json.loads((job / "job.json").read_bytes())["secrets"])
        self.signalled = False
        self.lock = threading.Lock()
        self.unpacked: list[Unit] = []
        self.running: dict[int, tuple[Path, object, float]] = {}
        """By process id."""
        self.units_on = [0] * self.orders["spread_over"]
        """For each GPU, if each unit is to have one."""
        self.server = trial_server.TrialServer(self.orders["server"]) if self.orders["server"] else None
        self.server_heard = 0, time.monotonic()
        """The size of the job's log, and since when neither it nor a trial has shown life."""
        self.done = self.packs = 0
        self.pack_every_s = PACK_EVERY_S
        self.data_has_changed = False

    def run(self) -> int:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "signalled", True))
        (self.job / "shared").mkdir()
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(self.run_all)
            try:
                self.attend(outcome)
            finally:
                self.signalled = True  # if results cannot be packed, no more of them are to be paid for
        self.pack()
        return (self.server.close() if self.server else 0) or outcome.result() or int(self.data_has_changed)

    def attend(self, outcome: Future[int]) -> None:
        packed_at = time.monotonic()
        while not outcome.done():
            wait([outcome], REPORT_EVERY_S)
            self.end_stalled()
            self.end_stalled_server()
            if time.monotonic() - packed_at >= self.pack_every_s:
                if self.unpacked:
                    print(
                        f"{self.done:,} of {len(self.orders['units']):,} done; each one's output is in its log",
                        flush=True,
                    )
                self.pack()
                packed_at = time.monotonic()
            with self.lock:
                running = [folder.name for folder, _, _ in self.running.values()]
            self.report("progress", phase="units", done=self.done, total=len(self.orders["units"]), running=running)

    def run_all(self) -> int:
        """Until something has worked, a few units go first, so that a broken command is not paid for in full."""
        units = self.orders["units"]
        first = max(TRIAL_RUN, self.orders["at_a_time"]) if self.orders["unproven"] else len(units)
        self.run_some(units[:first])
        if units[first:] and not self.done and not self.stopping():
            self.report(
                "error", kind="fatal", message=f"Its first {first} units all failed, so the rest were not tried."
            )
            return 1
        self.run_some(units[first:])
        return 0

    def run_some(self, units: list[Unit]) -> None:
        with ThreadPoolExecutor(self.orders["at_a_time"]) as pool:
            settled = list(pool.map(lambda unit: self.attempt(unit, last=False), units))
        for unit in (units[index] for index, final in enumerate(settled) if not final):
            self.attempt(unit, last=True)

    def attempt(self, unit: Unit, last: bool) -> bool:
        """Says whether the unit needs no more tries on this machine."""
        if self.stopping():
            return True
        folder, checkpoints = self.job / "units" / unit["id"], self.job / "checkpoints" / unit["id"]
        outputs = checkpoints / "outputs" if self.orders["outputs_resume"] else folder / "outputs"
        shutil.rmtree(folder, ignore_errors=True)
        for path in (folder, checkpoints, outputs):
            path.mkdir(parents=True, exist_ok=True)
        own = {"OUTPUT_DIR": outputs, "CHECKPOINT_DIR": checkpoints, "EVENTS": folder / "events", "UNIT": unit["id"]}
        own["VALUES"] = json.dumps(unit["values"], ensure_ascii=False)
        environment = {**self.environment, **{f"RUNGWAY_{name}": str(value) for name, value in own.items()}}
        with self.on_a_gpu() as placement:
            code, seconds = self.call(unit, {**environment, **placement}, folder)
        if code:
            time.sleep(0.05)  # a request to stop may have ended the unit before our own handler has run
        if self.stopping():  # one that was asked to stop is unfinished, whatever its code
            return True
        if code and not last and (self.orders["retry_alone"] or _was_transient(folder / "events")):
            return False
        self.mask(folder / "log")
        error = _last_words(folder / "log", code) if code else None
        if error:
            print(f"{unit['id']} failed: {error}", flush=True)
        with self.lock:
            self.done += not error
            self.unpacked.append({"id": unit["id"], "seconds": seconds, "error": error, "outputs": outputs})
        return True

    @contextmanager
    def on_a_gpu(self) -> Iterator[dict[str, str]]:
        """Yields the variables that leave a unit the GPU with the fewest others."""
        if not self.units_on:
            yield {}
            return
        with self.lock:
            index = self.units_on.index(min(self.units_on))
            self.units_on[index] += 1
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        name = str(index) if visible is None else visible and visible.split(",")[index]
        try:
            yield {"CUDA_VISIBLE_DEVICES": name, "RUNGWAY_GPU_COUNT": "1", "RUNGWAY_GPU_INDEX": str(index)}
        finally:
            with self.lock:
                self.units_on[index] -= 1

    def call(self, unit: Unit, environment: dict[str, str], folder: Path) -> tuple[int, float]:
        """Gives the exit code and the seconds, which leave out any wait for a GPU."""
        (folder / "log").touch()
        began: list[float] = []

        def started(pid: int) -> None:
            """A trial may go on in another process."""
            began.append(time.monotonic())
            with self.lock:
                self.running = {key: each for key, each in self.running.items() if each[0] != folder}
                self.running[pid] = folder, None, began[-1]

        if self.server:
            code = self.server.train(unit["id"], unit["argv"][-1], environment, folder / "log", started)
            self.signalled |= code is None  # the trials that are left are unfinished, and have not failed
        else:
            code = _run(
                [sys.executable if word == PYTHON else word for word in unit["argv"]], environment, folder, started
            )
        with self.lock:
            self.running = {key: each for key, each in self.running.items() if each[0] != folder}
        return code or 0, time.monotonic() - began[0] if began else 0.0

    def mask(self, log: Path) -> None:
        if self.masker.forms:
            with log.open("rb") as plain, (masked := log.with_name("masked")).open("wb") as file:
                self.masker.copy(plain, file)
            masked.replace(log)

    def stopping(self) -> bool:
        return self.signalled or time.time() >= float(os.environ["RUNGWAY_STOP_AT"]) or (self.job / "stop").exists()

    def end_stalled(self) -> None:
        with self.lock:
            for pid, (folder, seen, since) in self.running.items() if self.orders["no_progress_s"] else ():
                with suppress(OSError):
                    activity = [path.stat().st_size for path in sorted(folder.rglob("*"))]
                    if activity != seen:
                        self.running[pid] = folder, activity, time.monotonic()
                    elif time.monotonic() - since > self.orders["no_progress_s"]:
                        with (folder / "log").open("a") as log:
                            log.write("\nIt was stopped because it made no progress.\n")
                        (folder / "stalled").touch()  # or the trainer would take this for a lack of memory
                        os.killpg(pid, signal.SIGKILL)

    def end_stalled_server(self) -> None:
        """It loads the model before any trial has a process that could be watched."""
        if not (self.server and self.orders["no_progress_s"]) or self.server.process.returncode is not None:
            return
        size, (seen, since) = (self.job / layout.LOG).stat().st_size, self.server_heard
        if self.running or size != seen:
            self.server_heard = size, time.monotonic()
        elif time.monotonic() - since > self.orders["no_progress_s"]:
            self.report("error", kind="transient", message="The trainer made no progress in starting its trials.")
            self.server.process.kill()
            self.server.process.wait()

    def data_is_unchanged(self) -> bool:
        """Units are kept only once the data is seen to have outlasted them. Otherwise the pool stops."""
        began = time.monotonic()
        if not self.data_has_changed and (changed := in_place.complaint(os.environ)):
            self.signalled = self.data_has_changed = True
            advice = "No result that may have seen the change is kept. Restore it to go on, or start anew."
            self.report("error", kind="fatal", message=f"{changed} {advice}")
        self.pack_every_s = max(PACK_EVERY_S, (time.monotonic() - began) / LOOKING_SHARE)
        return not self.data_has_changed

    def pack(self) -> None:
        with self.lock:
            finished, self.unpacked = self.unpacked, []
        if not (finished and self.data_is_unchanged()):
            return
        self.packs += 1
        path = self.job / "outputs" / f"{self.job.name}-{self.packs:06}.zip"
        partial = path.with_name(f"{path.name}.partial")
        with zipfile.ZipFile(partial, "w", strict_timestamps=False) as pack:
            for result in finished:
                outputs, log = result.pop("outputs"), self.job / "units" / result["id"] / "log"
                left_out = {} if result["error"] else _pack_outputs(pack, outputs, f"outputs/{result['id']}")
                for name, reason in left_out.items():
                    self.report("warning", message=f"{result['id']}: {name!a} is not among its results: {reason}.")
                if log.stat().st_size:
                    pack.write(log, f"logs/{result['id']}.log")
            about = {"format_version": 1, "memory_gb": self.orders["memory_gb"], "results": finished}
            pack.writestr(RESULTS, json.dumps(about))
        partial.replace(path)
        for result in finished:  # only now, since a checkpoint may go only once the result that replaces it is there
            for area in ("units",) if result["error"] else ("units", "checkpoints"):
                shutil.rmtree(self.job / area / result["id"], ignore_errors=True)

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


def _was_transient(events: Path) -> bool:
    """The trainer says so of a failure that a second try may not meet."""
    return events.exists() and b'"kind": "transient"' in events.read_bytes()


def _pack_outputs(pack: zipfile.ZipFile, outputs: Path, folder: str) -> dict[str, str]:
    """Gives the reason for each file that is left out."""
    found = results.Survey(outputs.parent, [outputs.name], lambda entry: False)
    left_out = dict(found.skipped)
    for name in (*found.files, *found.empty):
        path = outputs.parent / name
        try:
            if name in found.files:
                if not os.access(path, os.R_OK):
                    path.chmod(path.stat().st_mode | 0o400)
                with path.open("rb") as file:  # once it is in the pack, it cannot be taken out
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
    sys.exit(UnitPool(Path(os.environ["RUNGWAY_JOB_DIR"])).run())
