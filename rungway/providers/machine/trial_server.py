"""The unit pool's end of a trainer that loads its model once and forks a worker for each trial.

It runs on the machine, so it uses the standard library only.
"""

from __future__ import annotations

import multiprocessing
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class TrialServer:
    def __init__(self, arguments: list[str]) -> None:
        """`arguments` are for this Python. The number of a file descriptor is added, which leads back here."""
        self.connection, theirs = multiprocessing.Pipe()
        self.process = subprocess.Popen([sys.executable, *arguments, str(theirs.fileno())], pass_fds=[theirs.fileno()])
        theirs.close()
        self.news: dict[str, queue.SimpleQueue[tuple[str, int]]] = {}
        self.sending = threading.Lock()
        self.listener = threading.Thread(target=self.listen, daemon=True)
        self.listener.start()

    def train(
        self, name: str, spec_file: str, environment: dict[str, str], log: Path, started: Callable[[int], None]
    ) -> int | None:
        """Waits for the trial's exit code. None means that the server has ended."""
        news = self.news[name] = queue.SimpleQueue()
        folders = {key: value for key, value in environment.items() if key.startswith("RUNGWAY_")}
        with self.sending, suppress(OSError):
            self.connection.send((name, spec_file, folders, str(log)))
        while self.listener.is_alive() or not news.empty():
            with suppress(queue.Empty):
                what, number = news.get(timeout=0.2)
                if what == "ended":
                    return number
                started(number)
        return None

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                name, what, number = self.connection.recv()
                self.news[name].put((what, number))

    def close(self) -> int:
        """Gives its exit code, as a shell would."""
        with self.sending, suppress(OSError):
            self.connection.send(None)
        code = self.process.wait()
        return code if code >= 0 else 128 - code
