"""Writes what every format holds: the linear layers, the tokenizers, the features, the prototypes and the profile."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load_file

from rungway.errors import ConfigError
from rungway.models.drift.profile import PROFILE_FILES
from rungway.models.evidence import shortfall_of
from rungway.models.export.standalone.exported import LAYER_FILE, TOKENIZER_FILE, EncoderInput, ExportedPart, ExportSpec
from rungway.trainer.bundle import bundle
from rungway.trainer.inference import SavedModel, load_encoder_of
from rungway.trainer.linear import Head
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.file_names import DENSE_FILE
from rungway.trainer.runtime.model_spec import EncoderSpec
from rungway.trainer.runtime.neighbours import NEIGHBOURS_FILE

if TYPE_CHECKING:
    from rungway.trainer.standalone.pooled import PooledEncoder


@dataclass(frozen=True)
class EncoderToExport:
    """A part's encoder, on the CPU, with any adapter merged into its weights."""

    pooled: "PooledEncoder"
    tokenizer: Any
    input: EncoderInput


def write_parts(saved: SavedModel, folder: Path, precision: type) -> tuple[ExportSpec, dict[str, EncoderToExport]]:
    """Also gives the encoders, which each format stores in its own way.

    `precision` is for the linear layer of a rung without an encoder, which can be as large as an encoder is.
    """
    parts: dict[str, ExportedPart] = {}
    encoders: dict[str, EncoderToExport] = {}
    for name, part in saved.parts.items():
        rung = RUNGS[part.spec.rung]
        compares = part.spec.inputs.is_paired and rung.compares_pairs
        (folder / name).mkdir(parents=True)
        if part.spec.encoder:
            encoders[name] = _load_encoder(part, part.spec.encoder, compares)
            _write_tokenizer(encoders[name].tokenizer, folder / name)
            _write_layer(Head.load(part.folder), folder / name, np.float32)
            parts[name] = ExportedPart(part.spec, compares, encoders[name].input)
        else:
            rung.module.load_features(part.folder).save(folder / name)
            _write_layer(Head.load(part.folder), folder / name, precision)
            parts[name] = ExportedPart(part.spec, compares, None)
    if saved.spec.abstention:
        shutil.copyfile(saved.folder / NEIGHBOURS_FILE, folder / NEIGHBOURS_FILE)
    for name in PROFILE_FILES:
        if (saved.folder / name).exists():
            shutil.copyfile(saved.folder / name, folder / name)
    return ExportSpec(saved.spec, parts, shortfall_of(saved.folder)), encoders


def code_of(export: ExportSpec, script_module: str) -> str:
    """Joins one module of `standalone` with the runtime, and with the loaders of the parts without an encoder."""
    loaders = [RUNGS[part.spec.rung].standalone_module for part in export.parts.values() if part.encoder is None]
    return bundle([*loaders, f"{__package__}.standalone.{script_module}"]).code


def _write_layer(head: Head, folder: Path, precision: type) -> None:
    weight: Any = np.ascontiguousarray(head.weight.T, dtype=precision)
    np.savez(folder / LAYER_FILE, weight=weight, bias=head.bias)


def _load_encoder(part: SavedModel, spec: EncoderSpec, compares: bool) -> EncoderToExport:
    from rungway.trainer.standalone.pooled import PooledEncoder  # torch, which a model without an encoder never needs

    encoder, tokenizer = load_encoder_of(part.folder, part.spec)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ConfigError(f"{spec.model.name} has a tokenizer that only runs as Python code, so it cannot be exported.")
    tokenizer.model_max_length = spec.max_length
    tokenizer.padding_side = "right"

    inputs = ["input_ids", "attention_mask"]
    reads_pairs_whole = part.spec.inputs.is_paired and not compares
    if reads_pairs_whole and "token_type_ids" in tokenizer.model_input_names:
        inputs.append("token_type_ids")
    dense_weights = load_file(part.folder / DENSE_FILE) if spec.pooling.dense_layers else {}
    pooled = PooledEncoder.with_weights(encoder, spec.pooling, dense_weights)
    return EncoderToExport(pooled, tokenizer, EncoderInput(spec.pooling.prompt, tokenizer.pad_token_id or 0, inputs))


def _write_tokenizer(tokenizer: Any, folder: Path) -> None:
    """Writes a copy that truncates by itself, since it is used without transformers."""
    from tokenizers import Tokenizer

    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.enable_truncation(tokenizer.model_max_length, direction=tokenizer.truncation_side)
    backend.save(str(folder / TOKENIZER_FILE), pretty=False)
