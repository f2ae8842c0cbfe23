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
from typing import Any

ENVIRONMENT = "packages"
GOES_BACK = re.compile(rb"pip is looking at multiple versions of ([\w.-]+)")
RELEASED_WITH_TORCH = {"torch", "torchvision", "torchaudio"}
# This runs in the command's Python, which may be older than ours. --system-site-packages would not do, since it shows
# the base interpreter's packages and not those of the environment that the machine's Python may be.
CREATE = """\
import sys
sys.path[:] = filter(None, sys.path)
import json, site, sysconfig, venv
venv.EnvBuilder(symlinks=True, with_pip=False).create(sys.argv[1])
sites = [*site.getsitepackages(), site.getusersitepackages()]
facts = {"sites": [path for path in sys.path if path in sites], "commands": [], "torch": None}
facts["scripts"] = [sysconfig.get_path("scripts"), site.getuserbase() + "/bin"]
try:
    from importlib import metadata
    for package in metadata.distributions():
        facts["commands"] += [entry.name for entry in package.entry_points if entry.group == "console_scripts"]
    facts["torch"] = metadata.version("torch")
except Exception:
    pass
print("\\n" + json.dumps(facts))
"""


class InstallError(Exception):
    """The message says why. What the failing program printed is in the job's log."""


def install(job: Path, python: str, warn: Callable[[str], None]) -> str:
    """Changes our PATH and PYTHONPATH so that a command sees the packages, and gives a Python that does."""
    root = job / ENVIRONMENT
    created = subprocess.run([python, "-c", CREATE, str(root)], stdout=subprocess.PIPE, check=False)
    if created.returncode:
        raise InstallError(f"{python} could not make a virtual environment")
    machine = json.loads(created.stdout.splitlines()[-1])
    own_python, own_site = str(root / "bin" / "python"), next(root.glob("lib/*/site-packages"))
    # Such files are read in the order of their names, and an editable requirement must come before the machine's copy.
    lines = (f"import site; site.addsitedir({path!a})\n" for path in machine["sites"])
    (own_site / "zzz-machine.pth").write_text("".join(lines))
    _prepend("PYTHONPATH", own_site)  # for a command that starts the machine's Python by its path

    # Each of the first three overrides a setting of the user's pip that would send the packages elsewhere.
    pip = [*_pip_for(own_python), "install", "--no-user", "--target=", f"--prefix={root}", "--quiet", "--prefer-binary"]
    pip += ["--disable-pip-version-check", "--requirement", str(job / "inputs" / "requirements.txt")]
    if older := _run_keeping_torch(pip, machine["torch"], root):
        warn(
            f"With the machine's torch {machine['torch']} kept, pip passed over the newest {', '.join(older)}. "
            "To get a newer release, and the torch that it needs, name its version in the requirements."
        )
    for folder in own_site.glob("torch-[0-9]*.dist-info") if machine["torch"] else ():
        needed = folder.name[len("torch-") : -len(".dist-info")]
        warn(f"The requirements rule out the machine's torch {machine['torch']}, so the command gets torch {needed}.")
    _redirect_scripts(machine, own_python)
    _prepend("PATH", root / "bin")
    return own_python


def _pip_for(python: str) -> list[str]:
    """An environment that uv made has no pip, and Debian's Python has no ensurepip."""
    for trial in (["-c", "import pip.__main__"], ["-m", "ensurepip"]):
        if not subprocess.run([python, *trial], capture_output=True, check=False).returncode:
            return [python, "-m", "pip"]
    if other := shutil.which("pip3") or shutil.which("pip"):
        return [other, "--python", python]
    raise InstallError("the machine has no pip")


def _run_keeping_torch(pip: list[str], torch: str | None, root: Path) -> list[str]:
    """Left alone, pip would take the newest torchvision, say, and replace the torch that suits the machine's driver.

    Gives the other packages for which it went back to an older release instead.
    """
    older: set[str] = set()
    if torch:
        (constraints := root / "constraints.txt").write_text(f"torch=={torch}\n")
        code, output = _run([*pip, "--constraint", str(constraints), "--log", str(log := root / "pip.log")])
    if not torch or code:  # the search for a release that suits can also end at one too old to build
        code, output = _run(pip)
    else:
        older = {name.decode() for name in GOES_BACK.findall(log.read_bytes())}
    print(output, end="", flush=True)
    if code:
        reasons = [line[len("error: ") :] for line in output.splitlines() if line.lower().startswith("error: ")]
        raise InstallError(reasons[0][:300].rstrip(".") if reasons else f"pip exited with code {code}")
    return sorted(older - RELEASED_WITH_TORCH)


def _run(pip: list[str]) -> tuple[int, str]:
    environment = {name: value for name, value in os.environ.items() if name not in ("PIP_PYTHON", "PIP_ROOT")}
    done = subprocess.run(pip, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return done.returncode, done.stdout.decode("ascii", errors="backslashreplace")


def _redirect_scripts(machine: dict[str, Any], python: str) -> None:
    """Has our Python run the machine's scripts, such as torchrun. PYTHONPATH alone would miss editable installs."""
    for script in (Path(folder, name) for folder in machine["scripts"] for name in machine["commands"]):
        own = Path(python).with_name(script.name)
        if not own.exists() and os.access(script, os.R_OK) and script.is_file():
            with script.open("rb") as file:
                head = file.read(512)
            if head.startswith(b"#!") and b"python" in head:
                own.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join([python, str(script)])} "$@"\n'))
                own.chmod(0o755)


def _prepend(variable: str, folder: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, (str(folder), os.environ.get(variable))))
