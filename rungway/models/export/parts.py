"""Writes what every format holds: the linear layers, the tokenizers, TF-IDF, the calibration and the decision rule."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from rungway.errors import ConfigError
from rungway.trainer.inference import SavedModel, load_encoder_of
from rungway.trainer.linear import Head
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.model_spec import Pooling
from rungway.trainer.runtime.neighbours import NEIGHBOURS_FILE
from rungway.trainer.runtime.outputs import FLOOR
from rungway.trainer.runtime.terms import TERMS_FILE as FEATURES_FILE
from rungway.trainer.spec import DENSE_FILE


@dataclass(frozen=True)
class Encoder:
    """A part's encoder, on the CPU, with any adapter merged into its weights."""

    pooled: Any
    tokenizer: Any
    inputs: list[str]


def write_parts(saved: SavedModel, folder: Path, precision: type) -> tuple[dict[str, Any], dict[str, Encoder]]:
    """Gives what export.json says of the model, and the encoders, which each format stores in its own way."""
    weights = {part["folder"]: part["weight"] for part in saved.spec.to_json().get("parts", [])}
    parts, encoders = {}, {}
    for name, part in saved.parts.items():
        (folder / name).mkdir(parents=True)
        head, rung = Head.load(part.folder), RUNGS[part.spec.to_json()["rung"]]
        # TF-IDF's layer is as large as an encoder, and its features are too small to feel a lower precision.
        matrix: Any = np.ascontiguousarray(head.weight.T, dtype=precision if rung.local else np.float32)
        np.savez(folder / name / "head.npz", weight=matrix, bias=head.bias)
        compares = part.spec.inputs.is_paired and not rung.passes
        parts[name] = {"weight": weights.get(name, 1.0), "compares": compares, "encoder": None}
        if rung.local:
            shutil.copyfile(part.folder / FEATURES_FILE, folder / name / FEATURES_FILE)
        else:
            encoders[name], parts[name]["encoder"] = _encoder(part, folder / name, compares)
    if saved.spec.abstention:
        shutil.copyfile(saved.folder / NEIGHBOURS_FILE, folder / NEIGHBOURS_FILE)
    about = {key: saved.spec.to_json().get(key) for key in ("labels", "thresholds", "divisors", "rule", "bias")}
    return about | {"floor": FLOOR, "inputs": asdict(saved.spec.inputs), "parts": parts}, encoders


def _encoder(part: SavedModel, folder: Path, compares: bool) -> tuple[Encoder, dict[str, Any]]:
    import torch
    from tokenizers import Tokenizer

    from rungway.models.export.standalone.pooled import Pooled

    encoder, tokenizer = load_encoder_of(part.folder, part.spec)
    pooling = Pooling(**part.spec.to_json().get("pooling") or {})
    dense = load_file(part.folder / DENSE_FILE) if pooling.layers else {}
    shapes = {name: list(each.shape) for name, each in dense.items()}
    pooled = Pooled(encoder, asdict(pooling) | {"shapes": shapes}).eval()
    pooled.dense.load_state_dict({name: torch.from_numpy(each) for name, each in dense.items()})

    if not hasattr(tokenizer, "backend_tokenizer"):
        name = part.spec.to_json()["model"]["name"]
        raise ConfigError(f"{name} has a tokenizer that only runs as Python code, so it cannot be exported.")
    tokenizer.model_max_length, tokenizer.padding_side = part.spec.to_json()["max_length"], "right"
    alone = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    alone.no_padding()
    alone.enable_truncation(tokenizer.model_max_length, direction=tokenizer.truncation_side)
    alone.save(str(folder / "tokenizer.json"), pretty=False)
    segments = part.spec.inputs.is_paired and not compares and "token_type_ids" in tokenizer.model_input_names
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * segments]
    about = {"prompt": pooling.prompt, "lower_case": pooling.lower_case, "pad": tokenizer.pad_token_id or 0}
    return Encoder(pooled, tokenizer, inputs), about | {"inputs": inputs}
