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
        self._destination, self._python, self._root = destination, python, root
        self._process: subprocess.Popen[bytes] | None = None
        self._stderr: IO[bytes] | None = None
        self._received = bytearray()

    def call(self, method: str, *arguments: Any, data: bytes = b"", root: str | None = None) -> Any:
        """Every method of a host can be repeated, so a call whose connection drops is simply made again."""
        for reconnects in range(RECONNECTS + 1):
            if self._process is None:
                self._connect()
            try:
                return self._exchange(method, arguments, data, root)
            except _Dropped:
                reason = self.close()
                if reconnects == RECONNECTS:
                    break
            except (FileNotFoundError, ProviderError):
                raise
            except BaseException:  # interrupted in mid-message, so the stream is out of step
                self.close()
                raise
        raise ProviderError(f"the SSH connection keeps dropping ({reason})")

    def close(self) -> str:
        """Gives what ssh had to say."""
        process, stderr, self._process, self._stderr = self._process, self._stderr, None, None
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
        """On a connection of its own."""
        pipe = ProcessPipe(self._command(f"/{name}"))
        pipe.send(json.dumps(one_program(terminal)).encode() + b"\n")
        return pipe

    def _command(self, beneath: str = "") -> list[str]:
        # Quoted for the remote shell, except for a leading ~/, which it should expand.
        python = "~/" + shlex.quote(self._python[2:]) if self._python.startswith("~/") else shlex.quote(self._python)
        remote = f'{python} -I -c "{BOOTSTRAP}" {shlex.quote(self._root + beneath)}'
        return ["ssh", *(f"-o{name}={value}" for name, value in OPTIONS.items()), *self._destination(), remote]

    def _connect(self) -> None:
        command = self._command()
        self._stderr, self._received = tempfile.TemporaryFile(), bytearray()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                bufsize=0,
                start_new_session=True,  # Ctrl-C must not take away the connection that teardown needs
            )
        except FileNotFoundError:
            raise AccountError("The `ssh` program was not found. Install an OpenSSH client.") from None
        try:
            self._send(json.dumps(one_program(host)).encode() + b"\n")
            while not self._line().endswith(host.GREETING):  # a login script may print first
                pass
        except _Dropped:
            raise ProviderError(f"ssh: {self.close().removeprefix('ssh: ')}") from None

    def _exchange(self, method: str, arguments: tuple[Any, ...], data: bytes, root: str | None) -> Any:
        request = {"method": method, "arguments": arguments, "root": root, "size": len(data)}
        self._send(json.dumps(request).encode() + b"\n" + data)
        try:
            reply = json.loads(self._line())
            size = reply["size"]
        except (ValueError, KeyError, TypeError):
            raise _Dropped from None
        while len(self._received) < size:
            self._receive()
        body = self._take(size)
        if "error" in reply:
            raise (FileNotFoundError if reply["missing"] else ProviderError)(reply["error"])
        return body if reply.get("bytes") else reply["result"]

    def _send(self, message: bytes) -> None:
        assert self._process is not None
        assert self._process.stdin is not None
        pipe, rest = self._process.stdin.fileno(), memoryview(message)
        os.set_blocking(pipe, False)
        while rest:
            if not select.select([], [pipe], [], SILENCE_LIMIT_S)[1]:
                raise _Dropped
            try:
                rest = rest[os.write(pipe, rest) :]
            except BrokenPipeError:
                raise _Dropped from None

    def _receive(self) -> None:
        assert self._process is not None
        assert self._process.stdout is not None
        pipe = self._process.stdout.fileno()
        if not select.select([pipe], [], [], SILENCE_LIMIT_S)[0] or not (chunk := os.read(pipe, 1 << 20)):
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
