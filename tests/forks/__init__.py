"""Starts our programs as forks of a process that has already imported Prefect, pandas, scikit-learn and torch.

Those imports are most of what a command or a small training job costs. A fork is still a process of its own, with its
own variables, files, signals and exit code, and it imports all of Rungway itself. It needs Linux. Elsewhere, with
TESTS_FORK=0, or where a test changes what the libraries read as they start, programs start in the ordinary way.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests import services
from tests.forks.sitecustomize import PID_PIPE_VARIABLE, SOCKET_VARIABLE, is_ours

FOLDER = Path(__file__).parent
ROOM = {"TESTS_FORK_ROOM": "x" * 100_000}


class Fork:
    """The `Popen` of a stand-in, except that its process id and its signals are those of the fork."""

    def __init__(self, stand_in, pid):
        self._stand_in, self.pid = stand_in, pid

    def __getattr__(self, name):
        return getattr(self._stand_in, name)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stand_in.__exit__(*error)

    def send_signal(self, number):
        if self._stand_in.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def are_possible(environment):
    has_own_hook = any(Path(folder, "sitecustomize.py").exists() for folder in _python_path(environment))
    is_wanted = environment.get("TESTS_FORK") != "0"
    return sys.platform == "linux" and services.have_begun() and is_wanted and not has_own_hook


def server_address():
    """Starts the test run's fork server, unless it is running."""

    def start(folder):
        address = folder / "socket"
        command = [sys.executable, FOLDER / "fork_server.py", address]
        services.launch(command, folder, ROOM | {"PYTHONPATH": str(FOLDER)}, is_ready=address.exists)
        return str(address)

    return services.once("forks", start)


def popen(command, env, **options):
    """Like `subprocess.Popen`. Our programs are forked, whether `command` is one of them or only starts them."""
    if not are_possible(env):
        return subprocess.Popen(command, env=env, **options)
    python_path = os.pathsep.join([*_python_path(env), str(FOLDER)])
    env = {**env, "PYTHONPATH": python_path, SOCKET_VARIABLE: server_address()}
    if not is_ours(command[1:] if command[0] == sys.executable else command):
        return subprocess.Popen(command, env=env, **options)
    reading, writing = os.pipe()
    with open(reading) as pid_pipe:  # noqa: PTH123
        try:
            env[PID_PIPE_VARIABLE] = str(writing)
            stand_in = subprocess.Popen(command, env=env, pass_fds=[writing], **options)
        finally:
            os.close(writing)
        return Fork(stand_in, int(pid_pipe.read() or stand_in.pid))


def _python_path(environment):
    return [folder for folder in environment.get("PYTHONPATH", "").split(os.pathsep) if folder]
