"""The `onnx` and `onnx-int8` formats: a graph for each encoder, and `predict.py`.

A graph is `PART/encoder.onnx`. It takes `input_ids`, `attention_mask` and for some pairs `token_type_ids`, and gives
the pooled `vector`. All else is computed in NumPy. An int8 graph uses ONNX Runtime's own operator `MatMulNBits`, so it
needs that runtime.
"""

import logging
import runpy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rungway.errors import ConfigError
from rungway.models.export.agreement import AnswerTexts
from rungway.models.export.parts import EncoderToExport, code_of
from rungway.models.export.standalone.exported import ExportSpec
from rungway.models.export.standalone.predict import GRAPH_FILE  # it also turns ONNX Runtime's telemetry off
from rungway.trainer.errors import in_brief
from rungway.trainer.model_files import SCRIPT_FILE

BLOCK = 32
"""So many weights, and so many inputs, share one int8 scale. With one scale for a whole layer's input, a few outliers
leave ModernBERT's embeddings nine times as far from the original's. One for each token would double MiniLM's speed,
and nearly triple its error."""
MOST_BYTES_IN_A_GRAPH = 1_500_000_000
"""Protobuf cannot write more than 2 GB, so larger weights go into a file beside the graph."""


def write(folder: Path, export: ExportSpec, encoders: dict[str, EncoderToExport], *, int8: bool) -> list[str]:
    for name, encoder in encoders.items():
        with _quietly():
            try:
                _write_graph(encoder, folder / name / GRAPH_FILE, int8)
            except ImportError as error:
                raise ConfigError(f"ONNX needs {error.name}. Install Rungway with its extra, `export`.") from None
    (folder / SCRIPT_FILE).write_text(code_of(export, "predict"), encoding="utf-8")
    return ["numpy", "onnxruntime", "tokenizers"] if encoders else ["numpy"]


def load(folder: Path) -> AnswerTexts:
    model_class = runpy.run_path(str(folder / SCRIPT_FILE))["Model"]
    answers: AnswerTexts = model_class(folder).answers
    return answers


def _write_graph(encoder: EncoderToExport, path: Path, int8: bool) -> None:
    import onnxscript  # noqa: F401  # torch would take its absence for a fault of the model
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    from rungway.models.export.small_embedding import SmallEmbedding

    if not int8:
        _traced(encoder).save(path)
        return
    SmallEmbedding.shrink(encoder.pooled.encoder.get_input_embeddings())
    graph = _traced(encoder).model_proto
    quantizer = MatMulNBitsQuantizer(graph, bits=8, block_size=BLOCK, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    size = sum(len(tensor.raw_data) for tensor in quantizer.model.initializer())
    quantizer.model.save_model_to_file(str(path), use_external_data_format=size > MOST_BYTES_IN_A_GRAPH)


def _traced(encoder: EncoderToExport) -> Any:
    """Gives torch's ONNX program of the encoder, for any number of texts and of tokens."""
    import torch

    model = encoder.pooled.encoder
    model.set_attn_implementation("eager")
    ids = torch.arange(5, 21).view(2, 8)
    mask_with_padding = (ids < 18).long()
    example = {"input_ids": ids, "attention_mask": mask_with_padding, "token_type_ids": torch.zeros_like(ids)}
    try:
        program = torch.onnx.export(
            encoder.pooled,
            tuple(example[name] for name in encoder.input.inputs),
            dynamic_shapes=[{0: "texts", 1: "tokens"} for _ in encoder.input.inputs],
            output_names=["vector"],
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = f"{model.config.model_type} encoders cannot be written as ONNX ({in_brief(error.__cause__ or error)})"
        raise ConfigError(f"{cause}. Try --format transformers.") from None
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold tracebacks, with the paths of this machine
    return program


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser report on every node."""
    logging.disable(logging.WARNING)
    # Importing the quantiser turns on every library's INFO log, unless the root logger has a handler.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.disable(logging.NOTSET)
