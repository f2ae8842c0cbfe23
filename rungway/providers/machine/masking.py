"""Takes the values of a job's secrets out of its output, on the machine, before any of it is stored or sent."""

from __future__ import annotations

import base64
import json
import os
import re
from io import BufferedIOBase
from typing import Any
from urllib.parse import quote

MASK = b"***"
# Masking anything shorter would wreck the log, and give the value away by its context.
SHORTEST_VALUE = 4
SHORTEST_LINE = 16
MATCHES_NOTHING = b"(?!)"


def _forms_of(secret: str) -> set[bytes]:
    """Gives the ways in which a program may print the secret, and each long line of one that has several."""
    raw = os.fsencode(secret)
    if len(raw) < SHORTEST_VALUE:
        return set()
    written = [
        secret,
        # Shells quote an apostrophe in one of these two ways.
        secret.replace("'", "'\\''"),
        secret.replace("'", "'\"'\"'"),
        json.dumps(secret)[1:-1],
        repr(secret)[1:-1],
        quote(raw, safe=""),
    ]
    forms = {os.fsencode(text) for text in written}
    forms.add(base64.b64encode(raw).rstrip(b"="))
    forms |= {line.strip() for line in raw.splitlines() if len(line.strip()) >= SHORTEST_LINE}
    return forms


class Masker:
    def __init__(self, names: list[str]) -> None:
        """`names` are the environment variables that hold the secrets."""
        forms: set[bytes] = set()
        for name in names:
            forms |= _forms_of(os.environ.get(name, "").strip())
        self.forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self.forms)) or MATCHES_NOTHING)

    def within(self, value: Any) -> Any:
        """Masks every string of a JSON value."""
        if isinstance(value, dict):
            return {key: self.within(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.within(element) for element in value]
        if isinstance(value, str):
            return self._pattern.sub(MASK, value.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        return value

    def copy(self, source: BufferedIOBase, target: BufferedIOBase) -> None:
        """Passes output on as it comes. Only an end that may be the beginning of a secret waits for more."""
        waiting = b""
        while chunk := source.read1(1 << 16):
            data = waiting + chunk
            cut = self._undecided_from(data)
            waiting = data[cut:]
            self._write(target, data[:cut])
        self._write(target, waiting)

    def _undecided_from(self, data: bytes) -> int:
        """Gives the offset from which the data has to wait, since the next bytes may complete a secret."""
        cut = len(data)
        longest = len(self.forms[0]) if self.forms else 0
        for start in range(max(len(data) - longest + 1, 0), len(data)):
            if any(form.startswith(data[start:]) for form in self.forms):
                cut = start
                break
        # A whole secret that lies across the cut waits too, since neither of its parts would be masked.
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                return match.start()
        return cut

    def _write(self, target: BufferedIOBase, data: bytes) -> None:
        try:
            target.write(self._pattern.sub(MASK, data))
            target.flush()
        except OSError:  # On a full disk the command's output must still be read, or the command would hang.
            pass
