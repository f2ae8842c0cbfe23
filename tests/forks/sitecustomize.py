"""Turns a new Python process into the stand-in of a fork, if it is about to run one of our programs.

Python imports this file as it starts, because `Project.start` puts this folder on PYTHONPATH. The stand-in hands its
arguments, variables and open files to the fork server, passes signals on to the fork, and ends as the fork ended.
"""

import os
import sys

SOCKET_VARIABLE = "TESTS_FORK_SOCKET"
PID_PIPE_VARIABLE = "TESTS_FORK_PID_PIPE"

SCRIPTS = ("rungway", "prefect")
MODULES = (
    "rungway", "trainer", "tests.faults.controller", "tests.faults.sabotage",
    "prefect.engine", "prefect.runner._workspace_supervisor", "prefect.runner._workspace_resolver",
)  # fmt: skip

# Python or a preloaded library reads these once, as it starts, so a fork cannot be given other values.
READ_AT_START = (
    "PYTHON", "LD_", "LC_", "LANG", "TZ", "HOME", "XDG_CACHE_HOME", "MPL",
    "HF_", "TRANSFORMERS_", "CUDA_", "OMP_", "MKL_", "OPENBLAS_NUM_THREADS",
)  # fmt: skip
# The command sets these for itself and for its jobs.
QUIET_HUB = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error"}
MAY_DIFFER = ("PYTHONPATH", "PYTHONUNBUFFERED", *QUIET_HUB)


def is_ours(arguments):
    """`arguments` are those after `python`."""
    if arguments[:1] == ["-P"]:
        arguments = arguments[1:]
    if arguments[:1] == ["-m"]:
        return arguments[1] in MODULES
    return bool(arguments) and arguments[0].rpartition("/")[2] in SCRIPTS


def fixed_at_start():
    """What a fork takes from the server and not from its stand-in. If the two differ in this, there is no fork."""
    import resource

    umask = os.umask(0)
    os.umask(umask)
    limits = [resource.getrlimit(kind) for kind in (resource.RLIMIT_FSIZE, resource.RLIMIT_AS)]
    names = sorted(name for name in os.environ if name.startswith(READ_AT_START) and name not in MAY_DIFFER)
    return sys.prefix, umask, limits, [(name, os.environ[name]) for name in names]


def inherited_files():
    files = []
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208 (pathlib would slow every start)
        try:
            if os.get_inheritable(number):
                files.append(number)
        except OSError:  # This was the listing's own.
            continue
    return files


def stand_in():
    """Returns only if the server declines, and this process must do the work itself."""
    import marshal
    import signal
    import socket

    pid_pipe = os.environ.pop(PID_PIPE_VARIABLE, None)
    if pid_pipe:
        os.set_inheritable(int(pid_pipe), False)
    files = inherited_files()
    request = {
        "arguments": sys.orig_argv[1:],
        "environment": dict(os.environ),
        "folder": os.getcwd(),  # noqa: PTH109
        "path": sys.path,
        "files": files,
        "fixed_at_start": fixed_at_start(),
    }
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(os.environ[SOCKET_VARIABLE])
        socket.send_fds(server, [marshal.dumps(request)], files)
        fork_pid = int(server.recv(32))
        if pid_pipe:
            os.write(int(pid_pipe), b"%d" % (fork_pid or os.getpid()))
            os.close(int(pid_pipe))
        if not fork_pid:
            return
        for number in files:
            os.close(number)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: server.send(b"%d" % number))
        exit_code = int(server.recv(32))
    if exit_code < 0:
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    os._exit(exit_code)


if __name__ == "sitecustomize" and SOCKET_VARIABLE in os.environ and is_ours(sys.orig_argv[1:]):
    try:
        stand_in()
    except (OSError, ValueError) as error:  # Python would only print this, and then run the program a second time.
        sys.exit(f"The tests' fork server did not answer: {error!r}")
