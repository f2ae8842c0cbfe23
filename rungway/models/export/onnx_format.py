"""The `onnx` and `onnx-int8` formats: a graph for each encoder, and `predict.py`."""

import logging
import runpy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rungway.errors import ConfigError
from rungway.models.export.bundle import bundle
from rungway.models.export.parts import Encoder
from rungway.models.export.standalone.predict import ENCODER_FILE  # it also turns ONNX Runtime's telemetry off
from rungway.trainer.errors import in_brief

SCRIPT = "predict.py"
BLOCK = 32
"""So many weights, and so many inputs, share one int8 scale. With one scale for a whole layer's input, a few outliers
leave ModernBERT's embeddings nine times as far from the original's."""
MOST_BYTES_IN_A_GRAPH = 1_500_000_000
"""Protobuf cannot write more than 2 GB, so larger weights go into a file beside the graph."""


def write(folder: Path, about: dict[str, Any], encoders: dict[str, Encoder], *, int8: bool) -> list[str]:
    """Gives the packages that the folder needs."""
    for name, encoder in encoders.items():
        with _quietly():
            try:
                _write_graph(encoder, folder / name / ENCODER_FILE, int8)
            except ImportError as error:
                raise ConfigError(f"ONNX needs {error.name}. Install Rungway with its extra, `export`.") from None
    (folder / SCRIPT).write_text(bundle("predict"), encoding="utf-8")
    return ["numpy", *["onnxruntime", "tokenizers"] * bool(encoders)]


def load(folder: Path) -> Callable[[Any], dict[str, Any]]:
    answer: Callable[[Any], dict[str, Any]] = runpy.run_path(str(folder / SCRIPT))["Model"](folder).answer
    return answer


def _write_graph(encoder: Encoder, path: Path, int8: bool) -> None:
    import onnxscript  # noqa: F401  # torch would take its absence for a fault of the model
    import torch
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    from rungway.models.export.small_embedding import SmallEmbedding

    model, ids = encoder.pooled.encoder, torch.arange(5, 21).view(2, 8)
    model.set_attn_implementation("eager")
    if int8:
        SmallEmbedding.shrink(model.get_input_embeddings())
    example = {"input_ids": ids, "attention_mask": (ids < 18).long(), "token_type_ids": torch.zeros_like(ids)}
    try:
        program = torch.onnx.export(
            encoder.pooled,
            tuple(example[name] for name in encoder.inputs),
            dynamic_shapes=[{0: "texts", 1: "tokens"}] * len(encoder.inputs),
            output_names=["vector"],
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = f"{model.config.model_type} encoders cannot be written as ONNX ({in_brief(error.__cause__ or error)})"
        raise ConfigError(f"{cause}. Try --format transformers.") from None
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, with the paths of this machine
    if not int8:
        program.save(path)
        return
    quantizer = MatMulNBitsQuantizer(program.model_proto, bits=8, block_size=BLOCK, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    size = sum(len(tensor.raw_data) for tensor in quantizer.model.initializer())
    quantizer.model.save_model_to_file(str(path), use_external_data_format=size > MOST_BYTES_IN_A_GRAPH)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser report on every node."""
    logging.disable(logging.WARNING)
    # Importing the quantiser turns on every library's INFO log, unless the root logger has a handler.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.disable(logging.NOTSET)
