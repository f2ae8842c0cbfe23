"""The unit pool's end of a trainer that loads its model once and forks a worker for each trial."""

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
        self.connection, servers_end = multiprocessing.Pipe()
        self.process = subprocess.Popen(
            [sys.executable, *arguments, str(servers_end.fileno())], pass_fds=[servers_end.fileno()]
        )
        servers_end.close()
        self.messages: dict[str, queue.SimpleQueue[tuple[str, int]]] = {}
        """For each trial, the server tells the id of each process that it starts, and last the exit code."""
        self.sending = threading.Lock()
        self.listener = threading.Thread(target=self.listen, daemon=True)
        self.listener.start()

    def train(
        self, name: str, spec_file: str, environment: dict[str, str], log: Path, started: Callable[[int], None]
    ) -> int | None:
        """Waits for the trial's exit code. None means that the server has ended."""
        messages: queue.SimpleQueue[tuple[str, int]] = queue.SimpleQueue()
        self.messages[name] = messages
        variables = {key: value for key, value in environment.items() if key.startswith("RUNGWAY_")}
        with self.sending, suppress(OSError):
            self.connection.send((name, spec_file, variables, str(log)))
        while self.listener.is_alive() or not messages.empty():
            with suppress(queue.Empty):
                kind, number = messages.get(timeout=0.2)
                if kind == "ended":
                    return number
                started(number)
        return None

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                name, kind, number = self.connection.recv()
                self.messages[name].put((kind, number))

    def close(self) -> int:
        """Ends the server, and gives its exit code as a shell would."""
        with self.sending, suppress(OSError):
            self.connection.send(None)
        code = self.process.wait()
        return code if code >= 0 else 128 - code
