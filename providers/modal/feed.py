"""A running job's logs, from its Sandbox's output. The Volume has them too, but later, and only whole."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from providers.errors import ProviderError
from providers.machine.sandbox_entry import unframe

KEPT_BYTES = 16 << 20


class Feed:
    def __init__(self, open_lines: Callable[[], Iterator[str]]) -> None:
        self._open_lines = open_lines
        self._lock = threading.Lock()
        self._tails: dict[str, tuple[int, bytearray]] = {}
        """For each log, the latest unbroken run of bytes, and where in the file it begins."""
        self._thread: threading.Thread | None = None
        self._caught_up: set[str] = set()

    def read(self, name: str, offset: int) -> bytes | None:
        """None if the Volume must be asked: at first, since the replay takes time, and wherever lines are missing."""
        if self._thread is None or not self._thread.is_alive():
            self._caught_up.clear()
            self._thread = threading.Thread(target=self._follow, daemon=True)
            self._thread.start()
        if name not in self._caught_up:
            self._caught_up.add(name)
            return None
        with self._lock:
            start, tail = self._tails.get(name, (0, bytearray()))
            return bytes(tail[offset - start :]) if offset >= start else None

    def _follow(self) -> None:
        with suppress(ProviderError, FileNotFoundError, RuntimeError):  # the last, as the interpreter shuts down
            for line in self._open_lines():
                with suppress(ValueError):
                    self._add(*unframe(line))

    def _add(self, name: str, offset: int, data: bytes) -> None:
        with self._lock:
            start, tail = self._tails.get(name, (0, bytearray()))
            if offset > start + len(tail):
                start, tail = offset, bytearray()
            tail += data[start + len(tail) - offset :]
            surplus = max(len(tail) - KEPT_BYTES, 0)
            del tail[:surplus]
            self._tails[name] = start + surplus, tail
