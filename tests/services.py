"""What is too costly to make twice is made once for a whole test run, by the first xdist worker that needs it."""

import os
import pickle
import subprocess
import time
from pathlib import Path

from filelock import FileLock

FOLDER_VARIABLE = "TESTS_SHARED_FOLDER"
START_LIMIT_S = 600

_environment = {}


def begin(folder):
    """Call this before any test changes the environment. xdist's workers inherit the folder of their controller."""
    if "PYTEST_XDIST_WORKER" not in os.environ or FOLDER_VARIABLE not in os.environ:
        os.environ[FOLDER_VARIABLE] = str(folder)
        os.mkfifo(folder / "lifeline")
        os.open(folder / "lifeline", os.O_RDWR)  # This is its only writer, so its readers see this process end.
    _environment.update(os.environ)


def have_begun():
    return bool(_environment)


def once(name, make):
    """Returns what `make(folder)` returned, in whichever worker came first."""
    shared = Path(_environment[FOLDER_VARIABLE])
    result = shared / f"{name}.pickle"
    with FileLock(shared / f"{name}.lock"):
        if not result.exists():
            (shared / name).mkdir(exist_ok=True)
            result.write_bytes(pickle.dumps(make(shared / name)))
        return pickle.loads(result.read_bytes())


def launch(command, folder, variables, is_ready, **options):
    """Starts a server, which must end when its standard input closes. That happens when the test run ends."""
    log_path = folder / "log"
    with Path(_environment[FOLDER_VARIABLE], "lifeline").open("rb") as lifeline, log_path.open("wb") as log:
        streams = {"stdin": lifeline, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, cwd=folder, env=_environment | variables, **streams, **options)
    give_up_at = time.monotonic() + START_LIMIT_S
    while not is_ready():
        assert process.poll() is None, log_path.read_text()
        assert time.monotonic() < give_up_at, f"{command} did not start"
        time.sleep(0.1)
