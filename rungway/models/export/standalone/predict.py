"""Reads a text a line, and prints the model's answer to each as a line of JSON. See README.md."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from rungway.models.export.standalone.exported import Encode, ExportedModel
from rungway.trainer.standalone.command_line import answer_lines

GRAPH_FILE = "encoder.onnx"
ERRORS_ONLY = 3
"""This is one of ONNX Runtime's levels of logging."""
GPU, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
MOST_BYTES_TO_COPY = 200_000_000
LONGEST_SIDE_BY_SIDE = 512
"""The memory for a text grows with the square of its tokens, so longer ones take turns."""

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads this when it is imported


class Graph:
    """An encoder in ONNX Runtime. It runs on a GPU if that is installed as onnxruntime-gpu.

    That has not been tried, and the export was checked on a CPU.
    """

    def __init__(self, path: Path, threads: int) -> None:
        import onnxruntime  # an export without an encoder does not require it

        has_gpu = GPU in onnxruntime.get_available_providers()

        def session_with(threads_on_a_batch: int) -> Any:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads_on_a_batch
            options.log_severity_level = ERRORS_ONLY
            options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads hold their cores
            return onnxruntime.InferenceSession(path, options, [GPU, CPU] if has_gpu else [CPU])

        self.threads = threads or os.cpu_count() or 1
        self.session = session_with(threads)
        # Many batches are done sooner with a thread for each, and that takes a second copy of the weights.
        is_small = sum(file.stat().st_size for file in path.parent.iterdir()) <= MOST_BYTES_TO_COPY
        self.on_one_thread = session_with(1) if self.threads > 1 and is_small and not has_gpu else None

    def __call__(self, batches: list[dict[str, Any]]) -> list[Any]:
        are_short = all(batch["input_ids"].size <= LONGEST_SIDE_BY_SIDE for batch in batches)
        if self.on_one_thread is None or len(batches) < self.threads or not are_short:
            return [self.session.run(None, batch)[0] for batch in batches]
        with ThreadPoolExecutor(self.threads) as pool:
            return [outputs[0] for outputs in pool.map(partial(self.on_one_thread.run, None), batches)]


class Model(ExportedModel):
    def __init__(self, folder: Path | str = Path(__file__).parent, threads: int = 0) -> None:
        """`threads` work on each call. The default is one for each core."""
        self.threads = threads
        super().__init__(Path(folder))

    def load_encoder(self, part_folder: Path) -> Encode:
        return Graph(part_folder / GRAPH_FILE, self.threads)


if __name__ == "__main__":
    sys.exit(answer_lines(Model, __doc__))
