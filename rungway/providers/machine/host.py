"""The folders of one machine's jobs and staged data: upload, start, look, end, delete.

It runs where the jobs do: in our own process for `local`, and at the far end of an SSH connection otherwise. So its
methods take and give only JSON values and bytes.
"""

from __future__ import annotations

import ctypes
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rungway.providers.machine import layout, nvidia, results, runner, steady

ENVIRONMENT = "environment.json"
SEALED_AT = 946_684_800
"""A staged file is whole if this is its time of modification."""
GREETING = b"rungway-host-ready\n"
# This prints whether a Python has torch, and then its version, so that the greatest answer is the best Python.
PRINT_MERITS = "import sys, importlib.util as u; print(int(bool(u.find_spec('torch'))), *sys.version_info[:2])"
# A job inherits no variable that looks like a secret. It gets only the secrets that it names.
WITHHELD = re.compile(r"^(PREFECT|RUNGWAY)_|(^|_)(KEY|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_|$)", re.I)


class Host:
    def __init__(self, root: str) -> None:
        self.root = Path(root).expanduser().absolute()

    def call(self, method: str, arguments: Sequence[Any], data: bytes) -> Any:
        if data:
            return getattr(self, method)(*arguments, data=data)
        return getattr(self, method)(*arguments)

    def now(self) -> float:
        return time.time()

    def gpus(self) -> list[str]:
        """Names the GPUs that a job would see."""
        return [name for (name,) in nvidia.visible("name")]

    def gpu_fault(self, min_cuda: str, count: int = 1) -> str | None:
        """Says why this machine, which should have `count` GPUs, cannot be trained on, if it cannot."""
        self.load_environment()
        try:
            banner = subprocess.run(["nvidia-smi"], capture_output=True, text=True, timeout=20, check=True).stdout
        except (OSError, subprocess.SubprocessError) as error:
            reason = str(getattr(error, "stdout", "") or error).strip()
            return f"nvidia-smi fails ({reason[:200]})"
        supported = re.search(r"CUDA Version: (\d+\.\d+)", banner)
        if supported and _as_numbers(supported[1]) < _as_numbers(min_cuda):
            return f"its driver supports CUDA {supported[1]}, and the image needs {min_cuda}"
        # An image may hide the GPUs from CUDA on purpose, and then only the driver is asked.
        are_hidden = os.environ.get(nvidia.VISIBLE) == ""
        shown = len(nvidia.query("index", "name") if are_hidden else self.gpus())
        if shown < count:
            return f"it shows {shown} of the {count} GPUs that are paid for"
        if not are_hidden:
            with suppress(OSError):
                code = ctypes.CDLL("libcuda.so.1").cuInit(0)  # Some broken hosts still answer nvidia-smi.
                if code:
                    return f"CUDA does not initialise (error {code})"
        return None

    def load_environment(self) -> bool:
        """Takes on the container's environment, which SSH commands lack. Gives False until the watchdog saves it."""
        with suppress(FileNotFoundError):
            os.environ.update(json.loads((self.root / ENVIRONMENT).read_bytes()))
            return True
        return False

    def write(self, name: str, pieces: list[tuple[str, int, int | None]], data: bytes = b"") -> None:
        """Writes parts of the files of a job that is not launched yet. Each piece has its path, offset and size.

        A folder has no size. Repeating a call is harmless, so an upload can resume.
        """
        self.write_in(f"{name}.partial", pieces, data)

    def write_in(self, folder: str, pieces: list[tuple[str, int, int | None]], data: bytes = b"") -> None:
        self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
        rest = memoryview(data)
        for path, offset, size in pieces:
            target = self.root / folder / path
            if size is None:
                target.mkdir(parents=True, exist_ok=True)
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(offset)
                file.write(rest[:size])
            rest = rest[size:]

    def free_bytes(self) -> int:
        nearest_existing = next(folder for folder in (self.root, *self.root.parents) if folder.exists())
        return shutil.disk_usage(nearest_existing).free

    def locate(self, folder: str) -> str:
        return str(self.root / folder)

    def lacks(self, folder: str, sizes: dict[str, int]) -> list[str]:
        """Lists the staged files that are not sealed: they are missing or unfinished, or a job has written to them."""

        def is_sealed(path: str) -> bool:
            with suppress(OSError):
                status = (self.root / folder / path).stat()
                return status.st_size == sizes[path] and int(status.st_mtime) == SEALED_AT
            return False

        return [path for path in sizes if not is_sealed(path)]

    def seal(self, folder: str, files: dict[str, tuple[int, int]]) -> None:
        """Sets each file's size and mode. Its time marks it as whole, since a rename can hang on a network volume."""
        for path, (size, mode) in files.items():
            with suppress(PermissionError):  # Some network volumes have no modes.
                (self.root / folder / path).chmod(mode)
            os.truncate(self.root / folder / path, size)
            os.utime(self.root / folder / path, (SEALED_AT, SEALED_AT))

    def folders(self) -> list[tuple[str, int, float]]:
        """Gives the name, size and time of each folder."""
        listed = []
        for folder in sorted(self.root.glob("*")):
            size = sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())
            listed.append((folder.name, size, folder.stat().st_mtime))
        return listed

    def launch(self, name: str, deadline: float, secrets: dict[str, str], files: dict[str, tuple[str, int]]) -> None:
        """Checks the uploaded files and starts the runner. `files` has the SHA-256 and the mode of each."""
        folder = self.root / name
        partial = self.root / f"{name}.partial"
        if folder.exists():  # The reply to the first call was lost.
            return
        for path, (expected, mode) in files.items():
            if layout.sha256_of(partial / path) != expected:
                raise OSError(f"{path} was damaged on its way to the machine")
            (partial / path).chmod(mode)
        is_container = self.load_environment()
        python = _images_python() if is_container else sys.executable
        inherited = {key: value for key, value in os.environ.items() if not WITHHELD.search(key)}
        # The runner inherits this lock, so the job counts as running from before its folder appears.
        with (partial / layout.ALIVE).open("w") as alive, (partial / layout.LOG).open("ab") as log:
            fcntl.flock(alive, fcntl.LOCK_EX)
            partial.rename(folder)
            started = subprocess.run(
                [python, "-I", str(folder / layout.RUNNER), "--deadline", str(deadline), "--detach"],
                env={**inherited, **secrets, layout.JOB_VARIABLE: str(folder)},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[alive.fileno()],
                start_new_session=True,
                check=False,
            )
        if started.returncode:
            raise OSError(f"the runner did not start: {(folder / layout.LOG).read_text(errors='replace')[-300:]}")

    def state(self, name: str) -> tuple[str, float | None]:
        """Gives the state of the job's processes, as in `Machine`, and the time at which the last of them ended.

        `missing` says only that there is no folder, and not that nothing ever ran.
        """
        folder = self.root / name
        if is_locked(folder / layout.ALIVE):
            return "running", None
        if not (folder / layout.MANIFEST).exists() and _processes(folder):  # The runner was killed, but not its job.
            return "stopped", None
        try:
            return "gone", json.loads((folder / layout.HEARTBEAT).read_bytes())["at"]
        except FileNotFoundError:
            never_started = (folder / layout.SPEC).exists() and not (folder / layout.EVENTS).exists()
            return ("absent" if never_started else "missing"), None
        except ValueError:  # A power cut has emptied the file.
            return "gone", (folder / layout.HEARTBEAT).stat().st_mtime

    def read(self, name: str, path: str, offset: int, size: int) -> bytes:
        try:
            file = (self.root / name / path).open("rb")
        except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
            if not path.startswith(tuple(results.AREAS)):
                raise
            raise FileNotFoundError(path) from error  # The job has changed it since it was listed.
        with file:
            if path.startswith(layout.BLOBS):
                with suppress(OSError):  # This tells the runner that the blob is still wanted.
                    os.utime(file.fileno())
            file.seek(offset)
            return file.read(size)

    def touch(self, path: str) -> None:
        (self.root / path).touch()

    def stop(self, name: str) -> None:
        if is_locked(self.root / name / layout.ALIVE):
            with suppress(OSError):  # On a full disk, terminating still works.
                (self.root / name / layout.STOP).touch()
        else:  # No runner is left to ask, or to write the manifest.
            self.terminate(name)

    def terminate(self, name: str) -> None:
        folder = self.root / name
        killed_any = _kill_processes(folder)
        if folder.exists() and not (folder / layout.MANIFEST).exists():
            if killed_any and not (folder / layout.ENDING).exists():
                with suppress(OSError):
                    layout.beat(folder, _runners_time(folder))
            with suppress(OSError):  # On a full disk, the last snapshot stands in for the manifest.
                results.Lister(folder).write_manifest()

    def discard(self, name: str) -> None:
        for folder in (self.root / name, self.root / f"{name}.partial"):
            shutil.rmtree(folder, ignore_errors=True)


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _images_python() -> str:
    """Gives the Python that has torch, or else the newer. On RunPod's Ubuntu 22.04 images, `python3` is neither."""
    merits = {}
    for name in ("python3", "python"):
        python = shutil.which(name)
        if python is None:
            continue
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            output = subprocess.run([python, "-c", PRINT_MERITS], capture_output=True, timeout=20, check=True).stdout
            merits[python] = [int(word) for word in output.split()]
    return max(merits, key=lambda python: merits[python], default=sys.executable)


def _runners_time(folder: Path) -> float:
    """Gives the present time by the runner's clock, since the wall clock may have been set since the job began."""
    with suppress(OSError, ValueError, KeyError):
        last = json.loads((folder / layout.HEARTBEAT).read_bytes())
        return float(last["at"] + steady.ticks() - last["ticks"])
    return time.time()


def _as_numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _kill_processes(folder: Path) -> bool:
    """Says whether the job had any. It looks again after each round, since a process may have forked meanwhile."""
    killed_any = False
    for _ in range(200):
        pids = _processes(folder)
        if not pids:
            return killed_any
        killed_any = True
        runner.signal_each(pids, signal.SIGKILL)
        time.sleep(0.02)
    raise OSError(f"processes {sorted(pids)} outlive SIGKILL")


def _processes(folder: Path) -> set[int]:
    """Finds the processes that have the job's variable, and their descendants. A stored id may be a stranger's."""
    table = runner.process_table()
    environments = {}
    if sys.platform == "linux":
        for pid in table:
            with suppress(OSError):
                environments[pid] = Path(f"/proc/{pid}/environ").read_bytes()
    else:
        listing = subprocess.run(["ps", "-axEww", "-o", "pid=,command="], capture_output=True, check=False).stdout
        environments = {int(line.split()[0]): line for line in listing.splitlines() if line.split()[0].isdigit()}
    mark = re.compile(rf"(^|[\0 ]){layout.JOB_VARIABLE}=[^\0]*/{re.escape(folder.name)}([\0 ]|$)".encode())
    marked = {pid for pid, environment in environments.items() if mark.search(environment)}
    return runner.with_descendants(marked, table) - {os.getpid()}


def serve(root: str) -> None:
    """Answers calls on standard input. A message is a line of JSON, then as many raw bytes as its `size` says."""
    requests = sys.stdin.buffer
    replies = sys.stdout.buffer
    replies.write(GREETING)
    replies.flush()
    while line := requests.readline():
        request = json.loads(line)
        reply, data = _answer(request, requests.read(request["size"]), root)
        replies.write(json.dumps({**reply, "size": len(data)}).encode() + b"\n" + data)
        replies.flush()


def _answer(request: dict[str, Any], data: bytes, root: str) -> tuple[dict[str, Any], bytes]:
    try:
        result = Host(request["root"] or root).call(request["method"], request["arguments"], data)
    except OSError as error:
        return {"error": str(error), "missing": isinstance(error, FileNotFoundError)}, b""
    if isinstance(result, bytes):
        return {"bytes": True}, result
    return {"result": result}, b""


if __name__ == "__main__":
    serve(sys.argv[1])
