"""What comes before the user's own command: its requirements, and the check of its GPU.

It runs as the command's own process and then becomes the command, so the runner stops it like any other.
"""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from rungway.providers.machine import gpu_check, layout, requirements

PYTHON = re.compile(r"python[\d.]*")
LAUNCHERS = ("torchrun", "accelerate", "deepspeed")


def command_of(spec: dict[str, Any]) -> list[str]:
    return [*([sys.executable] if spec["in_python"] else []), *spec["command"]]


def run(job: Path) -> NoReturn:
    spec = json.loads((job / layout.SPEC).read_bytes())
    typed = spec["typed_command"] or spec["command"]
    own_python = python_of(typed[0])
    python = own_python or shutil.which("python") or shutil.which("python3") or sys.executable
    if spec["requirements"]:
        try:
            python = requirements.install(job, python, warn)
        except (requirements.InstallError, OSError) as error:
            fail(f"The command's requirements could not be installed: {error}.")
    if gpu_check.applies(spec["gpu_check"], os.environ):
        check_gpu(job, spec["gpu_check"], python, typed, is_its_python=bool(own_python))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    command = command_of(spec)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script without a first line, which a shell runs itself
            os.execvp("sh", ["sh", "-c", 'exec "$@"', "sh", *command])
        fail(f"{command[0]} cannot be run: {error.strerror}.")


def python_of(program: str) -> str | None:
    """The Python that will run the user's code, if the program tells. A shell or a tool like conda may choose any."""
    name, path = Path(program).name, shutil.which(program)
    if PYTHON.fullmatch(name):
        return path
    if path and ("/" in program or name in LAUNCHERS):
        with suppress(OSError), Path(path).open("rb") as file:
            line = os.fsdecode(file.readline(512))
            words = line[2:].split() if line.startswith("#!") else []
            return next((shutil.which(word) for word in words if PYTHON.fullmatch(Path(word).name)), None)
    return None


def check_gpu(job: Path, orders: dict[str, Any], python: str, typed: list[str], is_its_python: bool) -> None:
    if not orders["count"]:
        if fault := gpu_check.driver_fault():
            warn(fault)
        return
    used_mb = gpu_check.memory_in_use() if orders["rented"] else []
    if fault := gpu_check.torch_fault(python):
        is_launcher = Path(typed[0]).name in LAUNCHERS
        may_fail = orders["rented"] and not orders["allow_cpu"]
        if may_fail and (is_launcher or (is_its_python and gpu_check.relies_on_torch(job / "code", typed))):
            fail(
                f"{fault} The command was not started, since it would run on the CPU at the price of a GPU. Choose "
                "a torch that suits the machine, with --requirements or --image, or pass --allow-cpu to run it anyway."
            )
        warn(f"{fault} Whatever the command does with that torch runs on the CPU, or fails.")
    with suppress(OSError):
        gpu_check.note_idle(job, used_mb)


def warn(message: str) -> None:
    _report({"event": "warning", "message": message})


def fail(message: str) -> NoReturn:
    _report({"event": "error", "kind": layout.NOT_STARTED, "message": message})
    sys.exit(1)


def _report(event: dict[str, str]) -> None:
    with suppress(OSError), Path(os.environ["RUNGWAY_EVENTS"]).open("a") as file:
        file.write(json.dumps(event) + "\n")
