"""The folders of one machine's jobs and staged data: upload, start, look, end, delete.

It runs where the jobs do: in our own process for `local`, and at the far end of an SSH connection otherwise. So, like
the runner, it uses the standard library only, and speaks in JSON values and bytes.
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
from contextlib import suppress
from pathlib import Path
from typing import Any

from rungway.providers.machine import layout, nvidia, results, runner, steady

ALIVE = "alive.lock"
ENVIRONMENT = "environment.json"
SEALED_AT = 946_684_800
GREETING = b"rungway-host-ready\n"
# A job gets only the secrets that it names.
WITHHELD = re.compile(r"^(PREFECT|RUNGWAY)_|(^|_)(KEY|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_|$)", re.I)


class Host:
    def __init__(self, root: str) -> None:
        self.root = Path(root).expanduser().absolute()

    def now(self) -> float:
        return time.time()

    def gpus(self) -> list[str]:
        """The names of the GPUs that a job would see."""
        return [name for (name,) in nvidia.visible("name")]

    def gpu_fault(self, min_cuda: str, count: int = 1) -> str | None:
        """Why this machine, which should have `count` GPUs, cannot be trained on, if it cannot."""
        self.load_environment()
        try:
            banner = _nvidia_smi()
        except (OSError, subprocess.SubprocessError) as error:
            return f"nvidia-smi fails ({str(getattr(error, 'stdout', '') or error).strip()[:200]})"
        found = re.search(r"CUDA Version: (\d+)\.(\d+)", banner)
        if found and tuple(map(int, found.groups())) < tuple(map(int, min_cuda.split("."))):
            return f"its driver supports CUDA {found[1]}.{found[2]}, and the image needs {min_cuda}"
        hidden = os.environ.get(nvidia.VISIBLE) == ""  # the image keeps them from CUDA on purpose
        if (shown := len(nvidia.query("index", "name") if hidden else self.gpus())) < count:
            return f"it shows {shown} of the {count} GPUs that are paid for"
        with suppress(OSError):  # some broken hosts still answer nvidia-smi
            if not hidden and (code := ctypes.CDLL("libcuda.so.1").cuInit(0)):
                return f"CUDA does not initialise (error {code})"
        return None

    def load_environment(self) -> bool:
        """A container's environment reaches its first process, and not SSH commands. False until that has saved it."""
        with suppress(FileNotFoundError):
            os.environ.update(json.loads((self.root / ENVIRONMENT).read_bytes()))
            return True
        return False

    def write(self, name: str, pieces: list[tuple[str, int, int | None]], data: bytes = b"") -> None:
        """Parts of the files of a job that is not launched yet, each with its path, offset and size.

        A folder has no size. Repeating a call is harmless, so an upload can resume.
        """
        self.write_in(f"{name}.partial", pieces, data)

    def write_in(self, folder: str, pieces: list[tuple[str, int, int | None]], data: bytes = b"") -> None:
        self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
        rest = memoryview(data)
        for path, offset, size in pieces:
            target = self.root / folder / path
            (target if size is None else target.parent).mkdir(parents=True, exist_ok=True)
            if size is not None:
                with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.seek(offset)
                    file.write(rest[:size])
                rest = rest[size:]

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(each for each in (self.root, *self.root.parents) if each.exists())).free

    def locate(self, folder: str) -> str:
        return str(self.root / folder)

    def lacks(self, folder: str, sizes: dict[str, int]) -> list[str]:
        """Those staged files that are not sealed: they are missing or unfinished, or a job has written to them."""

        def is_sealed(path: str) -> bool:
            with suppress(OSError):
                facts = (self.root / folder / path).stat()
                return (facts.st_size, int(facts.st_mtime)) == (sizes[path], SEALED_AT)
            return False

        return [path for path in sizes if not is_sealed(path)]

    def seal(self, folder: str, files: dict[str, tuple[int, int]]) -> None:
        """Gives each its size and mode. Its time marks it as whole, since a rename can hang on a network volume."""
        for path, (size, mode) in files.items():
            with suppress(PermissionError):  # some network volumes have no modes
                (self.root / folder / path).chmod(mode)
            os.truncate(self.root / folder / path, size)
            os.utime(self.root / folder / path, (SEALED_AT, SEALED_AT))

    def folders(self) -> list[tuple[str, int, float]]:
        """The name, size and time of each folder."""
        return [
            (each.name, sum(path.lstat().st_size for path in each.rglob("*") if path.is_file()), each.stat().st_mtime)
            for each in sorted(self.root.glob("*"))
        ]

    def launch(self, name: str, deadline: float, secrets: dict[str, str], files: dict[str, tuple[str, int]]) -> None:
        """`files` has the SHA-256 and the mode of each."""
        folder, partial = self.root / name, self.root / f"{name}.partial"
        if folder.exists():  # the reply to the first call was lost
            return
        for path, (expected, mode) in files.items():
            if layout.sha256_of(partial / path) != expected:
                raise OSError(f"{path} was damaged on its way to the machine")
            (partial / path).chmod(mode)
        python = (self.load_environment() and _images_python()) or sys.executable
        inherited = {key: value for key, value in os.environ.items() if not WITHHELD.search(key)}
        # The runner inherits this lock, so the job counts as running from before its folder appears.
        with (partial / ALIVE).open("w") as alive, (partial / layout.LOG).open("ab") as log:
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
        """As in `Machine`, where the machine is the job's processes: its state, and when the last of them ended.

        `missing` says only that there is no folder, and not that nothing ever ran.
        """
        folder = self.root / name
        if is_locked(folder / ALIVE):
            return "running", None
        if not (folder / layout.MANIFEST).exists() and _processes(folder):  # the runner was killed, but not its job
            return "stopped", None
        try:
            return "gone", json.loads((folder / layout.HEARTBEAT).read_bytes())["at"]
        except FileNotFoundError:
            return "absent" if (folder / layout.SPEC).exists() and not (
                folder / layout.EVENTS
            ).exists() else "missing", None
        except ValueError:  # a power cut emptied the file
            return "gone", (folder / layout.HEARTBEAT).stat().st_mtime

    def read(self, name: str, path: str, offset: int, size: int) -> bytes:
        try:
            file = (self.root / name / path).open("rb")
        except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
            if not path.startswith(tuple(results.AREAS)):
                raise
            raise FileNotFoundError(path) from error  # the job has changed it since it was listed
        with file:
            if path.startswith(layout.BLOBS):
                with suppress(OSError):  # tells the runner that this version is still wanted
                    os.utime(file.fileno())
            file.seek(offset)
            return file.read(size)

    def touch(self, path: str) -> None:
        (self.root / path).touch()

    def stop(self, name: str) -> None:
        if not is_locked(self.root / name / ALIVE):  # nobody is left to ask, or to write the manifest
            return self.terminate(name)
        with suppress(OSError):  # on a full disk, terminating still works
            (self.root / name / layout.STOP).touch()
        return None

    def terminate(self, name: str) -> None:
        folder, killed = self.root / name, False
        for _ in range(200):  # a process may fork while we look
            if not (pids := _processes(folder)):
                break
            killed = True
            runner.signal_each(pids, signal.SIGKILL)
            time.sleep(0.02)
        else:
            raise OSError(f"processes {sorted(pids)} outlive SIGKILL")
        if folder.exists() and not (folder / layout.MANIFEST).exists():
            if killed and not (folder / layout.ENDING).exists():
                with suppress(OSError):
                    layout.beat(folder, _runners_time(folder))
            with suppress(OSError):  # on a full disk, the last snapshot stands in for the manifest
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


def _images_python() -> str | None:
    """The one that has torch, or else the newer. On RunPod's Ubuntu 22.04 images, `python3` is neither."""
    probe = "import sys, importlib.util as u; print(int(bool(u.find_spec('torch'))), *sys.version_info[:2])"
    merits = {}
    for python in filter(None, map(shutil.which, ("python3", "python"))):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            told = subprocess.run([python, "-c", probe], capture_output=True, timeout=20, check=True).stdout
            merits[python] = [int(word) for word in told.split()]
    return max(merits, key=merits.__getitem__, default=None)


def _runners_time(folder: Path) -> float:
    """The wall clock may have been set since the job began."""
    with suppress(OSError, ValueError, KeyError):
        last = json.loads((folder / layout.HEARTBEAT).read_bytes())
        return float(last["at"] + steady.ticks() - last["ticks"])
    return time.time()


def _nvidia_smi(*arguments: str) -> str:
    command = ["nvidia-smi", *arguments, *(["--format=csv,noheader"] if arguments else [])]
    return subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout.strip()


def _processes(folder: Path) -> set[int]:
    """Those that carry the job's mark, and their descendants. A stored process id could be a stranger's by now."""
    table, environments = runner.process_table(), {}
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
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    replies.write(GREETING)
    replies.flush()
    while line := requests.readline():
        call = json.loads(line)
        extra = {"data": requests.read(call["size"])} if call["size"] else {}
        reply: dict[str, Any] = {}
        data = b""
        try:
            result = getattr(Host(call["root"] or root), call["method"])(*call["arguments"], **extra)
            data, reply = (result, {"bytes": True}) if isinstance(result, bytes) else (b"", {"result": result})
        except OSError as error:
            reply = {"error": str(error), "missing": isinstance(error, FileNotFoundError)}
        replies.write(json.dumps({**reply, "size": len(data)}).encode() + b"\n" + data)
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
