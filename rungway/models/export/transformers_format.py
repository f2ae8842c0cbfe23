"""The `transformers` format: one checkpoint with every encoder, and the code of its model and pipeline."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rungway.errors import ConfigError
from rungway.models.export.bundle import bundle
from rungway.models.export.parts import Encoder
from rungway.models.export.standalone.runtime import WEIGHTS_FILE

MODULE, TASK, AUTO_CLASS = "modeling_pooled", "text-classification", "AutoModelForSequenceClassification"


def write(folder: Path, about: dict[str, Any], encoders: dict[str, Encoder]) -> list[str]:
    """Gives the packages that the folder needs."""
    from safetensors.torch import save_file

    from rungway.models.export.standalone.modeling import (
        AnsweringPipeline,
        PooledConfig,
        PooledForSequenceClassification,
    )

    if not encoders:
        raise ConfigError("This model has no encoder for transformers to load. Use --format onnx, which needs NumPy.")
    weights = {
        f"parts.{name}.{key}": tensor.clone()  # tied weights may not share their memory in the file
        for name, encoder in encoders.items()
        for key, tensor in encoder.pooled.state_dict().items()
    }
    head, layer = _head(folder, about)
    save_file(weights | layer, folder / WEIGHTS_FILE, {"format": "pt"})
    config = PooledConfig(
        id2label=dict(enumerate(about["labels"])),
        label2id={label: place for place, label in enumerate(about["labels"])},
        problem_type="multi_label_classification" if about["thresholds"] else "single_label_classification",
        architectures=[model := PooledForSequenceClassification.__name__],
        dtype="float32",
    )
    config.encoders, config.head = {name: _described(encoder) for name, encoder in encoders.items()}, head
    config.auto_map = {"AutoConfig": f"{MODULE}.{PooledConfig.__name__}", AUTO_CLASS: f"{MODULE}.{model}"}
    config.custom_pipelines = {TASK: {"impl": f"{MODULE}.{AnsweringPipeline.__name__}", "pt": [AUTO_CLASS]}}
    config.save_pretrained(folder)
    _plain(next(iter(encoders.values())).tokenizer).save_pretrained(folder)
    (folder / f"{MODULE}.py").write_text(bundle("pooled", "modeling"), encoding="utf-8")
    return ["numpy", "tokenizers", "torch", "transformers"]


def load(folder: Path) -> Callable[[Any], dict[str, Any]]:
    from transformers import pipeline

    classify: Any = pipeline("text-classification", str(folder), trust_remote_code=True, device="cpu")
    several = classify.runtime.decider.multi_label

    def answer(row: Any) -> dict[str, Any]:
        [found] = classify([row])
        if several:  # with no label, its answer is an empty list, which says nothing of confidence or abstention
            return {**classify.runtime.answer(row), "prediction": [each["label"] for each in found]}
        return {"prediction": found.pop("label"), "confidence": found.pop("score"), **found}

    return answer


def _plain(tokenizer: Any) -> Any:
    """The export is loaded with `trust_remote_code`, so it gets none of the settings that could name other code."""
    from transformers import PreTrainedTokenizerFast

    names = "model_max_length", "padding_side", "truncation_side", "model_input_names"
    settings = {name: getattr(tokenizer, name) for name in names} | tokenizer.special_tokens_map
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer, **settings)


def _described(encoder: Encoder) -> dict[str, Any]:
    from rungway.trainer.loading import auto_class

    config = encoder.pooled.encoder.config
    own = {key: value for key, value in config.to_dict().items() if key != "_name_or_path"}
    return {"config": own, "auto_class": auto_class(config).__name__, "pooling": encoder.pooled.pooling}


def _head(folder: Path, about: dict[str, Any]) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """The settings and the weights of the model's own linear layer. A blend, or a probe on pairs, has none."""
    import torch

    [(name, part), *others] = about["parts"].items()
    if others or part["compares"]:
        return None, {}
    with np.load(folder / name / "head.npz") as saved:
        weight, bias = torch.from_numpy(saved["weight"]).T.contiguous(), torch.from_numpy(saved["bias"])
    head = {"width": weight.shape[1], "segments": "token_type_ids" in part["encoder"]["inputs"]}
    head |= {"weight": part["weight"], "bias": about["bias"], "floor": about["floor"]}
    return head, {"classifier.weight": weight, "classifier.bias": bias}
