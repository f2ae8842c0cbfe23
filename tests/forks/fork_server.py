"""Imports the heavy libraries once, and then forks a process for each stand-in that asks (see sitecustomize.py).

None of Rungway is imported here, so each fork imports it afresh and in its own order. The server lives until its
standard input closes.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import importlib.util
import io
import logging
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import sitecustomize

LIBRARIES = """
    aiohttp anyio._backends._asyncio charset_normalizer coolname cronsim cryptography.hazmat.primitives.serialization
    datasets detect_secrets.core.scan fastapi filelock fsspec httpcore httpx jinja2 matplotlib.backends.backend_svg
    matplotlib.figure matplotlib.style pandas pandera.pandas pandera.backends.pandas.builtin_checks
    pandera.backends.pandas.container peft psycopg pyarrow.parquet pydantic.v1 rich.console rich.progress rich.table
    scipy.optimize scipy.stats sklearn.feature_extraction.text sklearn.linear_model sklearn.metrics
    sklearn.model_selection sqlalchemy.dialects.sqlite torch transformers.models.auto.modeling_auto
    transformers.models.auto.tokenization_auto transformers.models.bert.modeling_bert typer yaml prefect.main
    prefect.artifacts prefect.events.worker prefect.flow_engine prefect.runner prefect.task_engine
    prefect.utilities.visualization
""".split()  # noqa: SIM905
ROOM_VARIABLE = "TESTS_FORK_ROOM"
"""The server starts with a long value in this variable, which each fork overwrites."""
LONGEST_REQUEST = 1 << 18
MOST_FILES = 64


class HiddenPrefect:
    """Prefect reads its settings when it is imported, and the command sets some just before it imports Prefect.

    So the preloaded modules are kept out of sight until a fork imports Prefect, and the settings are read then.
    """

    def __init__(self):
        names = [name for name in sys.modules if name.partition(".")[0] == "prefect"]
        self.modules = {name: sys.modules.pop(name) for name in names}
        logging.root.handlers.clear()

    def find_spec(self, name, path, target=None):
        return importlib.util.spec_from_loader(name, self) if name == "prefect" else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        sys.modules.update(self.modules)
        self.modules["prefect.context"].refresh_global_settings_context()
        self.modules["prefect.logging.configuration"].setup_logging(incremental=False)


def preload():
    gc.disable()
    os.environ.update(sitecustomize.QUIET_HUB)
    for name in LIBRARIES:
        importlib.import_module(name)
    sys.meta_path.insert(0, HiddenPrefect())
    gc.freeze()  # Otherwise each fork's first collection would touch, and so copy, all of this memory.
    gc.enable()


def serve(address):
    fixed_at_start = sitecustomize.fixed_at_start()
    preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the supervisors.
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"{address}.new")
    listener.listen()
    Path(f"{address}.new").rename(address)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        stand_in, _ = listener.accept()
        if os.fork() == 0:
            try:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                answer(stand_in, fixed_at_start)
            except Exception:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(0)
        stand_in.close()


def answer(stand_in, fixed_at_start):
    message, files, _, _ = socket.recv_fds(stand_in, LONGEST_REQUEST, MOST_FILES)
    request = marshal.loads(message)
    if request["fixed_at_start"] != fixed_at_start:
        stand_in.send(b"0")
        return
    pid = os.fork()
    if pid == 0:
        os.setsid()
        show_environment(request["environment"])
        stand_in.send(b"%d" % os.getpid())
        stand_in.close()
        take_files(dict(zip(request["files"], files, strict=True)))
        take_place(request)
        leave(run(request["arguments"]))
    for number in files:
        os.close(number)
    supervise(pid, stand_in)


def supervise(pid, stand_in):
    """Gives the fork its stand-in's signals, and the stand-in its fork's exit code. Neither outlives the other."""
    ended = os.pidfd_open(pid)
    while ended not in select.select([stand_in, ended], [], [])[0]:
        number = signal.SIGKILL
        with suppress(ConnectionError, ValueError):  # The stand-in was killed.
            number = int(stand_in.recv(32))
        os.kill(pid, number)
        if number == signal.SIGKILL:
            break
    _, status = os.waitpid(pid, 0)
    with suppress(ConnectionError):
        stand_in.send(b"%d" % os.waitstatus_to_exitcode(status))
        while stand_in.recv(32):  # Closing with a signal unread would reset the connection, and lose the exit code.
            pass


def show_environment(environment):
    """Rungway and the tests find processes by /proc/PID/environ, which shows the memory that a process started with."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    room = len(os.environ[ROOM_VARIABLE])
    shown = b"".join(os.fsencode(f"\0{name}={value}") for name, value in environment.items()) + b"\0REST="
    assert len(shown) <= room
    ctypes.memmove(getenv(ROOM_VARIABLE.encode()), shown, len(shown))


def take_files(received):
    """`received` has the number that each file has in the stand-in, and the number under which it arrived."""
    out_of_the_way = max(*received, *received.values()) + 1
    copies = {wanted: fcntl.fcntl(number, fcntl.F_DUPFD, out_of_the_way) for wanted, number in received.items()}
    for number in received.values():
        os.close(number)
    for wanted, copy in copies.items():
        os.dup2(copy, wanted)
        os.close(copy)


def take_place(request):
    os.environ.clear()
    os.environ.update(request["environment"])
    os.chdir(request["folder"])
    sys.path[:] = request["path"]
    sys.orig_argv[1:] = request["arguments"]
    importlib.invalidate_caches()
    tempfile.tempdir = None
    sys.modules["numpy"].random.seed()
    sys.stdin = sys.__stdin__ = open(0, closefd=False, errors=sys.stdin.errors)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = reopen_output(sys.stdout, line_buffering=os.isatty(1))
    sys.stderr = sys.__stderr__ = reopen_output(sys.stderr, line_buffering=True)


def reopen_output(stream, line_buffering):
    unbuffered = bool(os.environ.get("PYTHONUNBUFFERED"))
    raw = open(stream.fileno(), "wb", buffering=0 if unbuffered else -1, closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(raw, errors=stream.errors, line_buffering=line_buffering, write_through=unbuffered)


def run(arguments):
    """Does what `python ARGUMENTS` does, and returns the exit code."""
    safe_path = arguments[0] == "-P"
    if safe_path:
        arguments = arguments[1:]
    is_module = arguments[0] == "-m"
    sys.argv = arguments[1:] if is_module else arguments
    if not safe_path:
        sys.path.insert(0, str(Path.cwd() if is_module else Path(sys.argv[0]).parent))
    try:
        if is_module:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        sys.excepthook(*sys.exc_info())
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def leave(exit_code):
    """Ends as Python does, but without taking the preloaded modules apart, which takes a second."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            exit_code = 120
        except ValueError:  # The program has closed it.
            continue
    if exit_code == -signal.SIGINT:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    os._exit(exit_code)


if __name__ == "__main__":
    serve(sys.argv[1])
