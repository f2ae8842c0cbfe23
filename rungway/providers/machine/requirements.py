"""Installs the user's requirements on top of what the machine has, and changes nothing outside the job's folder.

They go into a virtual environment that also sees the packages of the command's Python. pip then finds those installed,
fetches only what is missing or pinned otherwise, and refuses to uninstall anything outside that environment.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from rungway.providers.machine import layout, loader, make_venv

ENVIRONMENT = "packages"
GOES_BACK = re.compile(rb"pip is looking at multiple versions of ([\w.-]+)")
RELEASED_WITH_TORCH = {"torch", "torchvision", "torchaudio"}


class Installed(TypedDict):
    """What the command's Python has, as `make_venv` prints it."""

    sites: list[str]
    """The folders of its packages."""
    scripts: list[str]
    """The folders of its packages' commands."""
    commands: list[str]
    torch: str | None


class InstallError(Exception):
    """The message says why. What the failing program printed is in the job's log."""


def install(job: Path, python: str, warn: Callable[[str], None]) -> str:
    """Changes our PATH and PYTHONPATH so that a command sees the packages, and gives a Python that does."""
    root = job / ENVIRONMENT
    installed = _make_venv(python, root)
    venv_python = str(root / "bin" / "python")
    venv_site = next(root.glob("lib/*/site-packages"))
    # Such files are read in the order of their names, and an editable requirement must come before the machine's copy.
    lines = (f"import site; site.addsitedir({path!a})\n" for path in installed["sites"])
    (venv_site / "zzz-machine.pth").write_text("".join(lines))
    # A command may start the machine's Python by its path, and so bypass the environment.
    _prepend("PYTHONPATH", venv_site)

    # Each of the first three options overrides a setting of the user's pip that would send the packages elsewhere.
    options = ["--no-user", "--target=", f"--prefix={root}"]
    options += ["--quiet", "--prefer-binary", "--disable-pip-version-check"]
    pip = [*_pip_for(venv_python), "install", *options, "--requirement", str(job / layout.REQUIREMENTS)]
    torch = installed["torch"]
    held_back = _run_keeping_torch(pip, torch, root)
    if held_back:
        warn(
            f"With the machine's torch {torch} kept, pip skipped the newest {', '.join(held_back)}. "
            "To get a newer release, and the torch that it needs, name its version in the requirements."
        )
    if torch:
        for folder in venv_site.glob("torch-[0-9]*.dist-info"):
            needed = folder.name.removeprefix("torch-").removesuffix(".dist-info")
            warn(f"The requirements rule out the machine's torch {torch}, so the command gets torch {needed}.")
    _redirect_scripts(installed, venv_python)
    _prepend("PATH", root / "bin")
    return venv_python


def _make_venv(python: str, root: Path) -> Installed:
    command = [python, "-c", loader.source_of(make_venv), str(root)]
    created = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if created.returncode:
        raise InstallError(f"{python} could not make a virtual environment")
    installed: Installed = json.loads(created.stdout.splitlines()[-1])
    return installed


def _pip_for(python: str) -> list[str]:
    """An environment that uv made has no pip, and Debian's Python has no ensurepip."""
    for trial in (["-c", "import pip.__main__"], ["-m", "ensurepip"]):
        if subprocess.run([python, *trial], capture_output=True, check=False).returncode == 0:
            return [python, "-m", "pip"]
    if other := shutil.which("pip3") or shutil.which("pip"):
        return [other, "--python", python]
    raise InstallError("the machine has no pip")


def _run_keeping_torch(pip: list[str], torch: str | None, root: Path) -> list[str]:
    """Left alone, pip would take the newest torchvision, say, and replace the torch that suits the machine's driver.

    Gives the other packages for which it went back to an older release instead.
    """
    if torch:
        constraints = root / "constraints.txt"
        constraints.write_text(f"torch=={torch}\n")
        log = root / "pip.log"
        code, output = _run([*pip, "--constraint", str(constraints), "--log", str(log)])
        if code == 0:
            held_back = {name.decode() for name in GOES_BACK.findall(log.read_bytes())}
            print(output, end="", flush=True)
            return sorted(held_back - RELEASED_WITH_TORCH)
        # The requirements may rule this torch out, or pip may have gone back to a release that is too old to build.
    code, output = _run(pip)
    print(output, end="", flush=True)
    if code:
        reasons = [line[len("error: ") :] for line in output.splitlines() if line.lower().startswith("error: ")]
        raise InstallError(reasons[0][:300].rstrip(".") if reasons else f"pip exited with code {code}")
    return []


def _run(pip: list[str]) -> tuple[int, str]:
    environment = {name: value for name, value in os.environ.items() if name not in ("PIP_PYTHON", "PIP_ROOT")}
    done = subprocess.run(pip, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return done.returncode, done.stdout.decode("ascii", errors="backslashreplace")


def _redirect_scripts(installed: Installed, python: str) -> None:
    """Has our Python run the machine's scripts, such as torchrun. PYTHONPATH alone would miss editable installs."""
    for folder in installed["scripts"]:
        for name in installed["commands"]:
            script = Path(folder, name)
            wrapper = Path(python).with_name(script.name)
            if not wrapper.exists() and _is_python_script(script):
                wrapper.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join([python, str(script)])} "$@"\n'))
                wrapper.chmod(0o755)


def _is_python_script(path: Path) -> bool:
    if not (os.access(path, os.R_OK) and path.is_file()):
        return False
    with path.open("rb") as file:
        head = file.read(512)
    return head.startswith(b"#!") and b"python" in head


def _prepend(variable: str, folder: Path) -> None:
    before = os.environ.get(variable)
    os.environ[variable] = f"{folder}{os.pathsep}{before}" if before else str(folder)
