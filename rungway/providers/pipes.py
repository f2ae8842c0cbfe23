"""Reaches a machine's terminal through a process on this side: the program itself, or `ssh`."""

import subprocess
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from typing import IO, cast

from rungway.providers.errors import ProviderError
from rungway.providers.job import one_program
from rungway.providers.machine import terminal

CLOSE_WITHIN_S = 5


def terminal_arguments(*arguments: str) -> list[str]:
    """Gives the arguments with which a Python runs `rungway.providers.machine.terminal`."""
    return ["-I", "-c", one_program(terminal), *arguments]


class ProcessPipe:
    def __init__(self, command: list[str]) -> None:
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._input = cast(IO[bytes], self._process.stdin)

    def send(self, data: bytes) -> None:
        try:
            self._input.write(data)
            self._input.flush()
        except (OSError, ValueError) as error:
            raise ProviderError("the connection has closed") from error

    def receive(self) -> Iterator[bytes]:
        return iter(cast(BufferedReader, self._process.stdout).read1, b"")

    def close(self) -> int | None:
        with suppress(OSError):
            self._input.close()
        try:
            return self._process.wait(CLOSE_WITHIN_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return None
