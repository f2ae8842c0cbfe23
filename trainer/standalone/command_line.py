"""The command line: a text on each line of the input, and its answer on each line of the output."""

import argparse
import json
import sys
from collections.abc import Callable

from ..runtime.inputs import Inputs
from .folder_model import FolderModel


def answer_lines(load_model: Callable[[], FolderModel], description: str | None) -> int:
    """Gives the exit code."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="Each line is JSON: a text, a list of them, or an object.")
    parser.add_argument("--probabilities", action="store_true", help="Add the probability of each label.")
    flags = parser.parse_args()
    try:
        model = load_model()
    except (OSError, ValueError) as error:
        parser.exit(2, f"The model cannot be loaded, so copy it again: {error}\n")

    exit_code = 0
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            answer = model.answer(row_on_line(line, model.spec.inputs, flags.json), flags.probabilities)
        except ValueError as error:
            # A line that cannot be read is answered too, so that each answer stays beside its text.
            answer = model.answer(None, flags.probabilities) | {"error": str(error)}
            print(f"Line {number}: {error}", file=sys.stderr)
            exit_code = 1
        print(json.dumps(answer), flush=True)
    return exit_code


def row_on_line(line: bytes, inputs: Inputs, is_json: bool) -> object:
    text = line.decode("utf-8-sig").rstrip("\r\n")
    if "\0" in text:
        raise ValueError("The line has a NUL byte. If the input is UTF-16, convert it to UTF-8.")
    if not text.strip():
        return None
    if is_json:
        return json.loads(text)
    return text.split("\t", len(inputs.columns) - 1)
