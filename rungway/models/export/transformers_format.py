"""The `transformers` format: one checkpoint with every encoder, and the code of its model and pipeline.

Its functions import torch and transformers themselves, so that the other formats need not wait for those.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rungway.errors import ConfigError
from rungway.models.export.agreement import AnswerTexts
from rungway.models.export.parts import EncoderToExport, code_of
from rungway.models.export.standalone.exported import LAYER_FILE, WEIGHTS_FILE, ExportSpec
from rungway.trainer.runtime.decider import Answer
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model import Model
from rungway.trainer.runtime.model_spec import MULTI_LABEL, SCORES, SINGLE_LABEL, ModelSpec

MODULE = "modeling_pooled"
TASK = "text-classification"
AUTO_CLASS = "AutoModelForSequenceClassification"
PROBLEM_TYPES: dict[str, Any] = {
    SINGLE_LABEL: "single_label_classification",
    MULTI_LABEL: "multi_label_classification",
    SCORES: "regression",
}
ENCODER_CLASSES = ("AutoModel", "AutoModelForTextEncoding")


def write(folder: Path, export: ExportSpec, encoders: dict[str, EncoderToExport]) -> list[str]:
    if not encoders:
        raise ConfigError("This model has no encoder for transformers to load. Use --format onnx, which needs NumPy.")
    from safetensors.torch import save_file

    weights = {
        f"parts.{name}.{key}": tensor.clone()  # tied weights may not share their memory in the file
        for name, encoder in encoders.items()
        for key, tensor in encoder.pooled.state_dict().items()
    }
    head_settings, head_weights = _single_head(folder, export, encoders)
    save_file(weights | head_weights, folder / WEIGHTS_FILE, {"format": "pt"})

    config = _config(export.spec)
    config.encoders = {name: _encoder_settings(encoder) for name, encoder in encoders.items()}
    config.head = head_settings
    config.save_pretrained(folder)

    first_encoder = next(iter(encoders.values()))
    _plain_tokenizer(first_encoder.tokenizer).save_pretrained(folder)
    (folder / f"{MODULE}.py").write_text(code_of(export, "modeling"), encoding="utf-8")
    return ["numpy", "tokenizers", "torch", "transformers"]


def load(folder: Path) -> AnswerTexts:
    from transformers import pipeline

    classify: Any = pipeline("text-classification", str(folder), trust_remote_code=True, device="cpu")

    def answer(text: Text) -> Answer:
        [result] = classify([text])
        if classify.runtime.spec.task == MULTI_LABEL:
            # The list of labels may be empty, and then says nothing of confidence or abstention.
            return {**classify.runtime.answer(text), "prediction": [given["label"] for given in result]}
        if classify.runtime.spec.task == SCORES:
            return {"prediction": result["score"]}
        return {"prediction": result["label"], "confidence": result["score"], "abstained": result.get("abstained")}

    return lambda texts: list(map(answer, texts))


def load_as_data(folder: Path, export: ExportSpec) -> Model:
    """Builds the network from our own classes, since `from_pretrained` would obey settings that can name other code."""
    import torch
    from safetensors.torch import load_file

    from rungway.models.export.standalone import modeling

    stored = json.loads((folder / "config.json").read_bytes())["encoders"]
    encoders = {}
    for name, part in export.parts.items():
        if part.spec.encoder is None:
            continue
        if stored[name]["auto_class"] not in ENCODER_CLASSES:
            raise ValueError("its config.json names a class that no export uses")
        checked = {"config": _naming_no_code(stored[name]["config"]), "pooling": asdict(part.spec.encoder.pooling)}
        encoders[name] = stored[name] | checked
    config = modeling.PooledConfig()
    config.encoders = encoders
    network: Any = modeling.PooledForSequenceClassification(config)
    weights = load_file(folder / WEIGHTS_FILE)
    network.load_state_dict({key: tensor for key, tensor in weights.items() if key.startswith("parts.")})
    network.name_or_path = str(folder)
    return modeling.PipelineModel(network.float().eval(), torch.device("cpu"))


def _naming_no_code(settings: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the settings by which transformers would import a module, or download a kernel."""
    return {
        key: _naming_no_code(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in ("auto_map", "quantization_config") and "implementation" not in key
    }


def _config(spec: ModelSpec) -> Any:
    from rungway.models.export.standalone import modeling

    model_class = modeling.PooledForSequenceClassification.__name__
    config = modeling.PooledConfig(
        id2label=dict(enumerate(spec.labels)),
        label2id={label: position for position, label in enumerate(spec.labels)},
        problem_type=PROBLEM_TYPES[spec.task],
        architectures=[model_class],
        dtype="float32",
    )
    config.auto_map = {"AutoConfig": f"{MODULE}.{type(config).__name__}", AUTO_CLASS: f"{MODULE}.{model_class}"}
    config.custom_pipelines = {TASK: {"impl": f"{MODULE}.{modeling.AnsweringPipeline.__name__}", "pt": [AUTO_CLASS]}}
    return config


def _encoder_settings(encoder: EncoderToExport) -> dict[str, Any]:
    from rungway.models.export.standalone.modeling import EncoderSettings
    from rungway.trainer.loading import auto_class

    pooled = encoder.pooled
    config = pooled.encoder.config
    settings = EncoderSettings(
        config={key: value for key, value in config.to_dict().items() if key != "_name_or_path"},
        auto_class=auto_class(config).__name__,
        pooling=asdict(pooled.pooling),
        dense_shapes=pooled.dense_shapes,
    )
    return asdict(settings)


def _single_head(
    folder: Path, export: ExportSpec, encoders: dict[str, EncoderToExport]
) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """Gives the settings and the weights of the model's one linear layer. A blend, or a probe on pairs, has none."""
    import torch

    from rungway.models.export.standalone.modeling import HeadSettings

    name, part = next(iter(export.parts.items()))
    if len(export.parts) > 1 or part.compares:
        return None, {}
    with np.load(folder / name / LAYER_FILE) as layer:
        weight = torch.from_numpy(layer["weight"]).T.contiguous()
        bias = torch.from_numpy(layer["bias"])
    settings = HeadSettings(
        width=weight.shape[1],
        segments="token_type_ids" in encoders[name].input.inputs,
        weight=export.spec.parts[0].weight if export.spec.is_shipped else 1.0,
        bias=export.spec.bias,
        scale=asdict(export.spec.scale) if export.spec.scale else None,
    )
    return asdict(settings), {"classifier.weight": weight, "classifier.bias": bias}


def _plain_tokenizer(tokenizer: Any) -> Any:
    """The export is loaded with `trust_remote_code`, so it gets none of the settings that could name other code."""
    from transformers import PreTrainedTokenizerFast

    names = "model_max_length", "padding_side", "truncation_side", "model_input_names"
    settings = {name: getattr(tokenizer, name) for name in names} | tokenizer.special_tokens_map
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer, **settings)
