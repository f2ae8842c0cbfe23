"""The values of a JSON or JSON Lines file, one at a time, with numbers kept in their own spelling."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TextIO

from rungway.data.decoding import CHUNK
from rungway.data.errors import DataError
from rungway.data.limits import MAX_JSON_OBJECT_CHARACTERS, MAX_NESTING
from rungway.data.table import Number

DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)
# Files joined with `cat` have byte order marks and DOS end marks between their rows.
BLANK = re.compile(r"[\s\ufeff\x1a]*")
SEPARATOR = re.compile(r"[\s\ufeff\x1a]*,?[\s\ufeff\x1a]*")
LONGEST_TOKEN = 16
"""An error this near the end of what has been read may only mean that a literal or an escape was cut in two."""
TOO_DEEP = f"the JSON is nested more than {MAX_NESTING} levels deep, the limit"

Opener = Callable[[], AbstractContextManager[TextIO]]
Value = tuple[int, Any, int]
"""The line that a value starts on, the value, and its length."""


def values_in(open_text: Opener, source: str) -> Iterator[Value]:
    """The top-level values, or the items of a top-level list."""
    with open_text() as file:
        cursor = Cursor(file, source)
        in_list = cursor.skip(BLANK) == "["
        cursor.position += in_list
        following = cursor.skip(BLANK)
        while following:
            if in_list and following == "]":
                cursor.position += 1
                if cursor.skip(BLANK):
                    raise cursor.invalid("more follows the list; each row must be an object")
                return
            yield cursor.value()
            following = cursor.skip(SEPARATOR)
        if in_list:
            raise cursor.invalid("the list is never closed; the file may be cut off")


class Cursor:
    """A place in a file, of which only the current value and what follows it in the same chunk are held."""

    def __init__(self, file: TextIO, source: str) -> None:
        self._file, self._source = file, source
        self._text = file.read(CHUNK)
        self._line_end = "\r" if "\r" in self._text and "\n" not in self._text else "\n"
        self.position, self._counted, self._line = 0, 0, 1

    def skip(self, pattern: re.Pattern[str]) -> str:
        """Returns the character that follows, or nothing at the end of the file."""
        while True:
            match = pattern.match(self._text, self.position)
            self.position = match.end() if match else self.position
            if self.position < len(self._text) or not self._read_more():
                return self._text[self.position : self.position + 1]

    def value(self) -> Value:
        line = self._count_lines()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self.position)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - LONGEST_TOKEN
                if cut and self._read_more():
                    continue
                self.position = error.pos
                found = self._text[error.pos : error.pos + 20].splitlines()[:1]
                raise self.invalid(error.msg.removesuffix(" at") + (f" at {found[0]!r}" if found else "")) from None
            except RecursionError:
                raise DataError(f"{self._source}, line {line}: {TOO_DEEP}.") from None
            length, self.position = end - self.position, end
            return line, value, length

    def invalid(self, cause: str) -> DataError:
        return DataError(f"{self._source}, line {self._count_lines()}: not valid JSON ({cause}).")

    def _count_lines(self) -> int:
        self._line += self._text.count(self._line_end, self._counted, self.position)
        self._counted = self.position
        return self._line

    def _read_more(self) -> bool:
        line, held = self._count_lines(), len(self._text) - self.position
        if held > MAX_JSON_OBJECT_CHARACTERS:
            raise DataError(
                f"{self._source}, line {line}: one JSON value is longer than {MAX_JSON_OBJECT_CHARACTERS:,} "
                "characters, the limit. Save the rows as JSON Lines."
            )
        # A value is parsed again from its start, so growing fourfold keeps the total work linear.
        more = self._file.read(max(CHUNK, min(3 * held, MAX_JSON_OBJECT_CHARACTERS + 1 - held)))
        if more:
            self._text, self.position, self._counted = self._text[self.position :] + more, 0, 0
        return bool(more)
