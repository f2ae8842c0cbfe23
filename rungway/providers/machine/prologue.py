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
from typing import NoReturn

from rungway.providers.machine import gpu_check, layout, requirements

PYTHON = re.compile(r"python[\d.]*")
LAUNCHERS = ("torchrun", "accelerate", "deepspeed")


def command_of(spec: layout.JobSpec) -> list[str]:
    if spec["in_python"]:
        return [sys.executable, *spec["command"]]
    return spec["command"]


def run(job: Path) -> NoReturn:
    spec = layout.read_spec(job)
    typed = spec["typed_command"] or spec["command"]
    commands_python = python_of(typed[0])
    python = commands_python or shutil.which("python") or shutil.which("python3") or sys.executable
    if spec["requirements"]:
        try:
            python = requirements.install(job, python, warn)
        except (requirements.InstallError, OSError) as error:
            fail(f"The command's requirements could not be installed: {error}.")
    orders = spec["gpu_check"]
    if orders and gpu_check.applies(orders, os.environ):
        check_gpu(job, orders, python, typed, is_its_python=bool(commands_python))
    become(command_of(spec))


def become(command: list[str]) -> NoReturn:
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # It is a script without a #! line, which a shell would run itself.
            os.execvp("sh", ["sh", "-c", 'exec "$@"', "sh", *command])
        fail(f"{command[0]} cannot be run: {error.strerror}.")


def python_of(program: str) -> str | None:
    """Gives the Python that will run the user's code, if the program tells. A shell or conda may choose any."""
    name = Path(program).name
    path = shutil.which(program)
    if PYTHON.fullmatch(name):
        return path
    if path and ("/" in program or name in LAUNCHERS):
        with suppress(OSError):
            return _python_in_first_line(Path(path))
    return None


def _python_in_first_line(script: Path) -> str | None:
    with script.open("rb") as file:
        line = os.fsdecode(file.readline(512))
    if not line.startswith("#!"):
        return None
    for word in line[len("#!") :].split():
        if PYTHON.fullmatch(Path(word).name):
            return shutil.which(word)
    return None


def check_gpu(job: Path, orders: layout.GpuOrders, python: str, typed: list[str], is_its_python: bool) -> None:
    if not orders["count"]:
        if fault := gpu_check.driver_fault():
            warn(fault)
        return
    used_mb = gpu_check.memory_in_use() if orders["rented"] else []
    if fault := gpu_check.torch_fault(python):
        must_use_gpu = orders["rented"] and not orders["allow_cpu"]
        if must_use_gpu and _needs_that_torch(job, typed, is_its_python):
            fail(
                f"{fault} The command was not started, since it would run on the CPU at the price of a GPU. Choose "
                "a torch that suits the machine, with --requirements or --image, or pass --allow-cpu to run it anyway."
            )
        warn(f"{fault} Whatever the command does with that torch runs on the CPU, or fails.")
    with suppress(OSError):
        gpu_check.note_idle(job, used_mb)


def _needs_that_torch(job: Path, typed: list[str], is_its_python: bool) -> bool:
    """Says whether the torch that was tried is certainly what the command would compute with."""
    if Path(typed[0]).name in LAUNCHERS:
        return True
    return is_its_python and gpu_check.relies_on_torch(job / "code", typed)


def warn(message: str) -> None:
    _report({"event": "warning", "message": message})


def fail(message: str) -> NoReturn:
    _report({"event": "error", "kind": layout.NOT_STARTED, "message": message})
    sys.exit(1)


def _report(event: dict[str, str]) -> None:
    with suppress(OSError), Path(os.environ["RUNGWAY_EVENTS"]).open("a") as file:
        file.write(json.dumps(event) + "\n")
