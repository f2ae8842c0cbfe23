"""The real `rungway` command, with one fault set to strike as a step begins, runs or ends.

python -m tests.faults.controller STEP before|during|after FAULT ARGUMENTS...
"""

import functools
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from rungway.server.embedded import QUIET
from tests.faults import sabotage


class Relay:
    """Stands between this process and the Prefect API, until it is cut."""

    def __init__(self, url):
        self.server = urlsplit(url).hostname, urlsplit(url).port
        self.sockets = [socket.create_server(("127.0.0.1", 0))]
        self.url = f"http://127.0.0.1:{self.sockets[0].getsockname()[1]}/api"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                pair = self.sockets[0].accept()[0], socket.create_connection(self.server)
                self.sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def cut(self):
        for end in self.sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


def around(task, moment, action):
    real = task.fn

    @functools.wraps(real)
    def wrapped(attempt):
        if moment == "before":
            action()
        elif moment == "during":
            threading.Thread(target=action, daemon=True).start()
        try:
            return real(attempt)
        finally:
            if moment == "after":
                action()

    task.fn = wrapped


def main(step, moment, fault, *arguments):
    relay = Relay(os.environ["PREFECT_API_URL"])
    os.environ.update(QUIET, PREFECT_API_URL=relay.url)
    from rungway.flows import steps

    folder = Path(os.environ["FAULT_FOLDER"])

    def strike():
        """The matrix looks at the provider's side first, and then says go."""
        if (folder / "armed").exists():
            return None
        (folder / "armed").touch()
        while not (folder / "go").exists():
            time.sleep(0.01)
        if fault == "exception":
            raise RuntimeError("injected")
        if fault == "api-down":
            return relay.cut()
        return os.kill(os.getpid(), getattr(signal, fault.partition("+")[0]))

    around(getattr(steps, step), moment, strike)
    sabotage.main(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
