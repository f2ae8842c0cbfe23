"""fastText's format: one text on each line, with words such as `__label__billing` in it."""

import re
from collections.abc import Iterator
from functools import partial

from rungway.data.decoding import TextFile
from rungway.data.limits import check_field
from rungway.data.table import SAMPLE_ROWS, ReadOptions, Record, Stream, Table, column_key

LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")


def is_fasttext(start: str, options: ReadOptions) -> bool:
    """A table may have such labels in one of its columns, and then it has a header or separators right beside them."""
    lines = [line for line in start.splitlines() if line.strip()][:SAMPLE_ROWS]
    if not lines:
        return False
    has_header = any(column_key(cell) in options.keys for cell in re.split("[\t,;|]", lines[0]))
    return not has_header and 2 * sum(map(_has_label, lines)) >= len(lines)


def _has_label(line: str) -> bool:
    match = LABEL.search(line)
    return match is not None and not re.search("[,;|]", match[1])


def open_fasttext(file: TextFile) -> Stream:
    check_field(f"{file.source}, line {file.longest_line_number}", file.longest_line_length)
    return Stream(Table(file.source, ["text", "label"], [], [], notes=file.notes), partial(_records, file))


def _records(file: TextFile) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), start=1):
        if line.strip():
            yield number, [LABEL.sub("", line).strip(), LABEL.findall(line)], len(line)
