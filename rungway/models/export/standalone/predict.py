"""Reads a text a line, and prints the model's answer to each as a line of JSON. See README.md."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from rungway.models.export.standalone.runtime import Encode, Runtime

ENCODER_FILE = "encoder.onnx"
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads this when it is imported


class Model(Runtime):
    def __init__(self, folder: Path | str = Path(__file__).parent, threads: int = 0) -> None:
        """`threads` work on each text. The default is one for each core."""
        self.threads = threads
        super().__init__(Path(folder), self.encoder)

    def encoder(self, folder: Path) -> Encode:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads would hold their cores
        session = onnxruntime.InferenceSession(folder / ENCODER_FILE, options, ["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="Each line is JSON: a text, a list of them, or an object.")
    parser.add_argument("--probabilities", action="store_true", help="Add the probability of each label.")
    asked, failed = parser.parse_args(), False
    try:
        model = Model()
    except (OSError, ValueError) as error:
        parser.exit(2, f"The export cannot be loaded, so copy it again: {error}\n")
    inputs = model.about["inputs"]
    tabs = len(inputs["text_columns"]) - (inputs["pair_column"] is None)
    # A line that cannot be read is answered too, so that each answer stays beside its text.
    for number, raw in enumerate(sys.stdin.buffer, 1):
        try:
            line = raw.decode("utf-8-sig").rstrip("\r\n")
            cells = line.split("\t", tabs)
            row = json.loads(line) if asked.json and line.strip() else cells if cells[1:] else line
            answer: dict[str, Any] = model.answer(row, asked.probabilities) if line.strip() else {}
        except ValueError as error:
            answer, failed = {"error": str(error)}, True
            print(f"Line {number}: {error}", file=sys.stderr)
        print(json.dumps({"prediction": None, "confidence": None} | answer), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
