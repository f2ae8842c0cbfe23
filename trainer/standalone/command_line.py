"""The command line: a text on each line of the input, and its answer on each line of the output."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator

from ..runtime.inputs import Inputs, Text
from ..runtime.model import DamagedWeightsError
from .folder_model import FolderModel

BYTES_AT_ONCE = 1 << 18


def answer_lines(load_model: Callable[[], FolderModel], description: str | None) -> int:
    """Gives the exit code."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="Each line is JSON: a text, a list of them, or an object.")
    parser.add_argument("--probabilities", action="store_true", help="Add the probability of each label.")
    parser.add_argument("--top", type=int, metavar="N", help="Add the probabilities of only the N most likely labels.")
    parser.add_argument("--explain", action="store_true", help="Add the words that moved each answer most.")
    flags = parser.parse_args()
    if flags.top is not None and flags.top < 1:
        parser.error("--top must be 1 or more")
    try:
        model = load_model()
    except (OSError, ValueError) as error:
        parser.exit(2, f"The model cannot be loaded, so copy it again: {error}\n")

    exit_code, first_number = 0, 1
    for lines in lines_at_hand(sys.stdin.fileno()):
        texts, errors = texts_on_lines(lines, model.spec.inputs, flags.json)
        try:
            answers = model.answers_to(texts, flags.probabilities, flags.top, flags.explain)
        except DamagedWeightsError as error:
            parser.exit(2, f"{error}\n")
        for place, message in errors.items():
            answers[place]["error"] = message
            print(f"Line {first_number + place}: {message}", file=sys.stderr)
            exit_code = 1
        print("\n".join(map(json.dumps, answers)), flush=True)
        first_number += len(lines)
    return exit_code


def lines_at_hand(descriptor: int) -> Iterator[list[bytes]]:
    """Gives the whole lines that have arrived, and waits for more only when there is none."""
    unfinished = b""
    while arrived := os.read(descriptor, BYTES_AT_ONCE):
        *lines, unfinished = (unfinished + arrived).split(b"\n")
        if lines:
            yield lines
    if unfinished:
        yield [unfinished]


def texts_on_lines(lines: list[bytes], inputs: Inputs, is_json: bool) -> tuple[list[Text | None], dict[int, str]]:
    """A line that cannot be read has an error and no text. It keeps its place, so each answer stays beside its line."""
    texts: list[Text | None] = []
    errors = {}
    for place, line in enumerate(lines):
        try:
            texts.append(inputs.text_of(row_on_line(line, inputs, is_json)))
        except ValueError as error:
            texts.append(None)
            errors[place] = str(error)
    return texts, errors


def row_on_line(line: bytes, inputs: Inputs, is_json: bool) -> object:
    text = line.decode().removeprefix("\N{BYTE ORDER MARK}").rstrip("\r")
    if "\0" in text:
        raise ValueError("The line has a NUL byte. If the input is UTF-16, convert it to UTF-8.")
    if not text.strip():
        return None
    if is_json:
        return json.loads(text)
    return text.split("\t", len(inputs.columns) - 1)
