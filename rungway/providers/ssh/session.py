"""One SSH connection with a `Host` at its far end, made again whenever it drops.

It uses the system's `ssh`, which is the only thing that honours all of a user's configuration, agent and jump hosts.
"""

import json
import os
import select
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from typing import IO, Any

from rungway.providers.errors import AccountError, ProviderError
from rungway.providers.job import one_program
from rungway.providers.machine import host, terminal
from rungway.providers.pipes import ProcessPipe
from rungway.providers.protocol import Pipe

OPTIONS = {
    "BatchMode": "yes",
    "ConnectTimeout": "10",
    "ServerAliveInterval": "5",
    "ServerAliveCountMax": "3",
    "RequestTTY": "no",
    "RemoteCommand": "none",
    "ClearAllForwardings": "yes",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "ControlMaster": "no",
}
SILENCE_LIMIT_S = 120
RECONNECTS = 2
# The program travels over the connection itself, so nothing has to be installed on the host first.
BOOTSTRAP = "import json, sys; exec(json.loads(sys.stdin.buffer.readline()))"


class Session:
    def __init__(self, destination: Callable[[], list[str]], python: str, root: str) -> None:
        """`destination` gives ssh's last arguments. It is asked for each connection, since a pod's port can change."""
        self._destination = destination
        self._python = python
        self._root = root
        self._process: subprocess.Popen[bytes] | None = None
        self._stderr: IO[bytes] | None = None
        self._received = bytearray()

    def call(self, method: str, *arguments: Any, data: bytes = b"", root: str | None = None) -> Any:
        """Every method of a host can be repeated, so a call whose connection drops is simply made again."""
        for _ in range(RECONNECTS + 1):
            if self._process is None:
                self._connect()
            try:
                return self._exchange(method, arguments, data, root)
            except _Dropped:
                reason = self.close()
            except (FileNotFoundError, ProviderError):
                raise
            except BaseException:  # It was interrupted in mid-message, so the stream is out of step.
                self.close()
                raise
        raise ProviderError(f"the SSH connection keeps dropping ({reason})")

    def close(self) -> str:
        """Ends the connection, and gives the last line of ssh's error output."""
        process, self._process = self._process, None
        stderr, self._stderr = self._stderr, None
        if process is None or stderr is None:
            return ""
        with process, stderr:
            process.kill()
            process.wait()
            stderr.seek(0)
            lines = [line for line in stderr.read().decode(errors="replace").splitlines() if line.strip()]
        return lines[-1].strip() if lines else "no answer"

    def __del__(self) -> None:
        self.close()

    def open_terminal(self, name: str) -> Pipe:
        """The terminal gets a connection of its own."""
        pipe = ProcessPipe(self._command(f"{self._root}/{name}"))
        pipe.send(_json_line(one_program(terminal)))
        return pipe

    def _command(self, folder: str) -> list[str]:
        """Gives the `ssh` command that waits for a program, and runs it with `folder` as its argument."""
        remote = f'{_quoted_except_home(self._python)} -I -c "{BOOTSTRAP}" {shlex.quote(folder)}'
        options = [f"-o{name}={value}" for name, value in OPTIONS.items()]
        return ["ssh", *options, *self._destination(), remote]

    def _connect(self) -> None:
        command = self._command(self._root)
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._received = bytearray()
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                bufsize=0,
                start_new_session=True,  # Ctrl-C must not take away the connection that teardown needs.
            )
        except FileNotFoundError:
            raise AccountError("The `ssh` program was not found. Install an OpenSSH client.") from None
        try:
            self._send(_json_line(one_program(host)))
            while not self._line().endswith(host.GREETING):  # A login script may print first.
                pass
        except _Dropped:
            raise ProviderError(f"ssh: {self.close().removeprefix('ssh: ')}") from None

    def _exchange(self, method: str, arguments: tuple[Any, ...], data: bytes, root: str | None) -> Any:
        request = {"method": method, "arguments": arguments, "root": root, "size": len(data)}
        self._send(_json_line(request) + data)
        try:
            reply = json.loads(self._line())
            size = reply["size"]
        except (ValueError, KeyError, TypeError):
            raise _Dropped from None
        while len(self._received) < size:
            self._receive()
        body = self._take(size)
        if "error" in reply:
            if reply["missing"]:
                raise FileNotFoundError(reply["error"])
            raise ProviderError(reply["error"])
        return body if reply.get("bytes") else reply["result"]

    def _send(self, message: bytes) -> None:
        assert self._process is not None
        assert self._process.stdin is not None
        pipe = self._process.stdin.fileno()
        rest = memoryview(message)
        os.set_blocking(pipe, False)
        while rest:
            _, writable, _ = select.select([], [pipe], [], SILENCE_LIMIT_S)
            if not writable:
                raise _Dropped
            try:
                written = os.write(pipe, rest)
            except BrokenPipeError:
                raise _Dropped from None
            rest = rest[written:]

    def _receive(self) -> None:
        assert self._process is not None
        assert self._process.stdout is not None
        pipe = self._process.stdout.fileno()
        readable, _, _ = select.select([pipe], [], [], SILENCE_LIMIT_S)
        chunk = os.read(pipe, 1 << 20) if readable else b""
        if not chunk:
            raise _Dropped
        self._received += chunk

    def _line(self) -> bytes:
        while (end := self._received.find(b"\n")) < 0:
            self._receive()
        return self._take(end + 1)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken


class _Dropped(Exception):
    """The connection closed or fell silent."""


def _json_line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _quoted_except_home(path: str) -> str:
    """Quotes a path for the remote shell, which should still expand a leading ~/."""
    if path.startswith("~/"):
        return "~/" + shlex.quote(path.removeprefix("~/"))
    return shlex.quote(path)
