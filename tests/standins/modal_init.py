"""What a container's first process does: runs the entrypoint, and leaves no process behind when it ends.

SIGINT is passed on to the entrypoint. SIGTERM, or the death of the stand-in, kills everything at once.
"""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
WATCHED = {signal.SIGCHLD, signal.SIGINT, signal.SIGTERM}
# The entrypoint would otherwise inherit these as ignored, from Python or from a shell's background job.
RESET = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ}


def watch(entrypoint, standin):
    """The entrypoint's exit code, as a shell reports it."""
    while os.getppid() == standin:
        received = signal.sigtimedwait(WATCHED, 0.5)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == entrypoint:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
        if received and received.si_signo == signal.SIGINT:
            os.kill(entrypoint, signal.SIGINT)
        if received and received.si_signo == signal.SIGTERM:
            break
    return 128 + signal.SIGKILL


def children():
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(folder.name)


def kill_descendants():
    """Orphans fall to a subreaper whatever their session or environment, so each round reaches one level deeper."""
    while found := list(children()):
        for pid in found:
            os.kill(pid, signal.SIGKILL)
        for pid in found:
            os.waitpid(pid, 0)


def main(standin, *command):
    signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        entrypoint = os.posix_spawnp(command[0], command, os.environ, setsid=True, setsigmask=(), setsigdef=RESET)
    except OSError as error:
        print(error, file=sys.stderr)
        return 127
    try:
        return watch(entrypoint, int(standin))
    finally:
        kill_descendants()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
