"""Reads a text a line, and prints the model's answer to each as a line of JSON. See README.md."""

import os
import sys
from pathlib import Path

from rungway.models.export.standalone.exported import Encode, ExportedModel
from rungway.trainer.standalone.command_line import answer_lines

GRAPH_FILE = "encoder.onnx"
ERRORS_ONLY = 3
"""This is one of ONNX Runtime's levels of logging."""

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads this when it is imported


class Model(ExportedModel):
    def __init__(self, folder: Path | str = Path(__file__).parent, threads: int = 0) -> None:
        """`threads` work on each text. The default is one for each core."""
        self.threads = threads
        super().__init__(Path(folder))

    def load_encoder(self, part_folder: Path) -> Encode:
        import onnxruntime  # an export without an encoder does not require it

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = ERRORS_ONLY
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads would hold their cores
        session = onnxruntime.InferenceSession(part_folder / GRAPH_FILE, options, ["CPUExecutionProvider"])
        return lambda arguments: session.run(None, arguments)[0]


if __name__ == "__main__":
    sys.exit(answer_lines(Model, __doc__))
