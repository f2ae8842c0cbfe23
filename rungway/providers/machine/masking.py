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
SHORTEST_VALUE, SHORTEST_LINE = 4, 16
"""Masking anything shorter would wreck the log, and give the value away by its context."""


class Masker:
    def __init__(self, names: list[str]) -> None:
        """`names` are environment variables. Their values are also known as a shell, JSON or a URL would print them."""
        forms: set[bytes] = set()
        for value in (os.environ.get(name, "").strip() for name in names):
            if len(raw := os.fsencode(value)) >= SHORTEST_VALUE:
                quoted = (value.replace("'", mark) for mark in ("'\\''", "'\"'\"'"))
                written = (value, *quoted, json.dumps(value)[1:-1], repr(value)[1:-1], quote(raw, safe=""))
                forms |= {*map(os.fsencode, written), base64.b64encode(raw).rstrip(b"=")}
                forms |= {line.strip() for line in raw.splitlines() if len(line.strip()) >= SHORTEST_LINE}
        self.forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self.forms)) or b"(?!)")

    def within(self, value: Any) -> Any:
        """Masks every string of a JSON value."""
        if isinstance(value, dict):
            return {key: self.within(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.within(each) for each in value]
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
        starts = range(max(len(data) - len(self.forms[0]) + 1, 0), len(data)) if self.forms else ()
        cut = next((at for at in starts if any(form.startswith(data[at:]) for form in self.forms)), len(data))
        return next((found.start() for found in self._pattern.finditer(data) if found.start() < cut < found.end()), cut)

    def _write(self, target: BufferedIOBase, data: bytes) -> None:
        try:
            target.write(self._pattern.sub(MASK, data))
            target.flush()
        except OSError:  # on a full disk the command must still be read, or it would hang
            pass
