"""Runs a shell beside a job, in its folder and with its environment.

With `--keep` it is itself the job, and holds a machine that was rented only for a shell.

Each line of standard input is a JSON object: `keys`, the window's `size`, `end` of input, or nothing but a sign of
life. Standard output is the shell's. It makes its own pseudo-terminal, so any pipe to the machine will do, and it
notices a dead connection long before that pipe would.
"""

from __future__ import annotations

import fcntl
import json
import math
import os
import queue
import select
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rungway.providers.machine import layout

KEEP = "--keep"
KEEPER_VARIABLE = "RUNGWAY_SHELL"
IN_USE = "terminal.lock"
"""Each open terminal holds a shared lock on this file."""
LEFT = "terminal.left"
"""This file exists if the user closed the last terminal on purpose."""
# The exit code says how the terminal ended.
CLOSED = 0
DROPPED = 10
JOB_ENDED = 11
SILENCE_LIMIT_S = 60
TICK_S = 0.1
CTRL_C = "\x03"


def keep(job: Path, patience_s: float) -> None:
    """Returns once the user has closed the last terminal. After a dropped connection, they get time to come back."""
    give_up_at = time.monotonic() + patience_s
    with (job / IN_USE).open("w") as lock:
        while time.monotonic() < give_up_at:
            time.sleep(TICK_S)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                give_up_at = time.monotonic() + patience_s
                continue
            if (job / LEFT).exists():
                return
            fcntl.flock(lock, fcntl.LOCK_UN)
    print(f"No terminal was open for {patience_s:g} seconds, so the machine is given back.", flush=True)


def serve(job: Path) -> int:
    """Runs one terminal until it ends, and gives the exit code that says why."""
    spec = layout.read_spec(job)
    user = User()
    ending = wait_until_ready(job, spec, user)
    if ending is not None:
        return leave(job, ending)
    with (job / IN_USE).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        shell = Shell(job / spec["workdir"], environment_of(job, spec) | {"TERM": user.term}, user)
        return leave(job, shell.follow(job))


def wait_until_ready(job: Path, spec: layout.JobSpec, user: User) -> int | None:
    """On a machine that was rented for a shell, waits for `keep`, which starts once the requirements are installed.

    Gives an exit code if the terminal ended in the meantime.
    """
    if KEEPER_VARIABLE not in spec["env"]:
        return None
    if spec["requirements"] and user.size and not (job / IN_USE).exists():
        print("Installing the requirements. Ctrl-C gives the machine back.", end="\r\n", flush=True)
    while not (job / IN_USE).exists():
        if has_ended(job):
            return JOB_ENDED
        if user.is_gone:
            return DROPPED
        if user.has_interrupted:
            (job / layout.STOP).touch()
            return CLOSED
        time.sleep(TICK_S)
    return None


def leave(job: Path, ending: int) -> int:
    with suppress(OSError):
        if ending == CLOSED:
            (job / LEFT).touch()
        else:
            (job / LEFT).unlink()
    return ending


def has_ended(job: Path) -> bool:
    return (job / layout.ENDING).exists() or (job / layout.MANIFEST).exists() or not job.exists()


def environment_of(job: Path, spec: layout.JobSpec) -> dict[str, str]:
    """On Linux this is read from the running command, so the shell has its secrets and its installed requirements."""
    with suppress(OSError, ValueError):
        environment = _environment_of_process(int((job / layout.COMMAND_PID).read_text()))
        # The process id may be a stranger's by this time.
        if Path(environment.get(layout.JOB_VARIABLE, "")).name == job.name:
            return environment
    return {**os.environ, **spec["env"], **layout.folder_variables(job)}


def _environment_of_process(pid: int) -> dict[str, str]:
    environment = {}
    for assignment in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
        name, _, value = os.fsdecode(assignment).partition("=")
        if name:
            environment[name] = value
    return environment


class User:
    """What is heard from the other end. Without a `size` it has no terminal, and the shell reads a script."""

    def __init__(self) -> None:
        first = json.loads(sys.stdin.buffer.readline())
        self.term = first["term"]
        self.size = first["size"]
        self.has_interrupted = False
        self.typed: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._heard_at = time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_gone(self) -> bool:
        return time.monotonic() > self._heard_at + SILENCE_LIMIT_S

    def _listen(self) -> None:
        for line in sys.stdin.buffer:
            message = json.loads(line)
            self._heard_at = time.monotonic()
            self.size = message.get("size", self.size)
            if "keys" in message:
                if self.size and CTRL_C in message["keys"]:
                    self.has_interrupted = True
                self.typed.put(message["keys"].encode("latin-1"))
            elif "end" in message:
                self.typed.put(None)
        self._heard_at = -math.inf


class Shell:
    def __init__(self, folder: Path, environment: dict[str, str], user: User) -> None:
        choices = (environment.get("SHELL", ""), "bash", "sh")
        paths = (shutil.which(name, path=environment.get("PATH")) for name in choices)
        program = next(path for path in paths if path)
        self.user = user
        self.size: Any = None
        # We write to `keys` and read from `screen`. A pseudo-terminal has one descriptor for both.
        if user.size:
            self.keys, shells_input = os.openpty()
            self.screen = self.keys
            shells_output = shells_input
            self.resize()
        else:
            shells_input, self.keys = os.pipe()
            self.screen, shells_output = os.pipe()
        self.process = subprocess.Popen(
            [program],
            cwd=folder,
            env=environment,
            stdin=shells_input,
            stdout=shells_output,
            stderr=shells_output,
            start_new_session=True,
            preexec_fn=_take_terminal if user.size else None,  # noqa: PLW1509
        )
        for descriptor in {shells_input, shells_output}:
            os.close(descriptor)
        threading.Thread(target=self.pass_keys_on, daemon=True).start()

    def follow(self, job: Path) -> int:
        try:
            while self.process.poll() is None:
                if has_ended(job):
                    return JOB_ENDED
                if self.user.is_gone:
                    return DROPPED
                self.resize()
                self.show()
            until = time.monotonic() + 1  # A process that the shell left behind may never stop printing.
            while self.show() and time.monotonic() < until:
                pass
            return JOB_ENDED if has_ended(job) else CLOSED
        except BrokenPipeError:
            return DROPPED
        finally:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGHUP)

    def show(self) -> bool:
        """Passes on what the shell has printed, and says whether there was anything."""
        output = b""
        readable, _, _ = select.select([self.screen], [], [], TICK_S)
        if readable:
            with suppress(OSError):  # A pseudo-terminal raises this when its other end has closed.
                output = os.read(self.screen, 1 << 16)
            if not output:  # A closed pipe is always readable, so the caller's loop would spin.
                time.sleep(TICK_S)
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()
        return bool(output)

    def pass_keys_on(self) -> None:
        """This has its own thread, since a busy shell reads nothing, and signs of life must still be heard."""
        with suppress(OSError), open(self.keys, "wb", closefd=not self.size) as keys:
            for chunk in iter(self.user.typed.get, None):
                keys.write(chunk)
                keys.flush()

    def resize(self) -> None:
        if self.size != self.user.size:
            self.size = self.user.size
            columns, lines = self.size
            fcntl.ioctl(self.keys, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))


def _take_terminal() -> None:
    """Makes standard input the process's controlling terminal, so that Ctrl-C and job control work."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def main(place: str, *rest: str) -> int:
    if place == KEEP:
        keep(Path(os.environ[layout.JOB_VARIABLE]), float(rest[0]))
        return 0
    # A Sandbox keeps its job in a temporary folder, so there only the name is known.
    places = [Path(place).expanduser()] if "/" in place else Path(tempfile.gettempdir()).glob(f"*/{place}")
    for job in places:
        if (job / layout.SPEC).exists():
            return serve(job)
    return JOB_ENDED


if __name__ == "__main__":
    # A normal exit would wait for the thread that is still reading standard input.
    os._exit(main(*sys.argv[1:]))
