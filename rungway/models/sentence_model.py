"""What a sentence-transformers model says of its own use: pooling, prompt, length, and the layers that follow."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rungway.errors import ConfigError
from rungway.trainer.runtime.model_spec import ModelRef, Pooling
from rungway.trainer.spec import ACTIVATIONS
from rungway.wording import counted

# The older files have a switch for each mode. Those that are on are joined in this order.
MODES = {
    "cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean", "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean", "lasttoken": "lasttoken",
}  # fmt: skip
# These models were trained with a prefix for classification, and their own files do not name it.
UNSTATED_PROMPTS = {"nomic-ai/modernbert-embed-base": "classification: "}


@dataclass(frozen=True)
class SentenceModel:
    pooling: Pooling = field(default_factory=Pooling)
    dense: dict[str, Any] = field(default_factory=dict)
    """The tensors of `pooling.layers`."""
    max_length: int | None = None

    def describe(self) -> str:
        """Names all that differs from a plain encoder."""
        pooling = self.pooling
        differences = []
        if pooling.modes != Pooling().modes:
            differences.append(f"{' and '.join(pooling.modes)} pooling")
        if pooling.dense_layers:
            differences.append(counted(pooling.dense_layers, "dense layer"))
        if pooling.prompt:
            differences.append(f"the prompt {pooling.prompt!r}")
        if pooling.lower_case:
            differences.append("lower case")
        return ", ".join(differences)


def read_sentence_model(model: ModelRef, tokenizer: Any) -> SentenceModel:
    try:
        return _read(model, tokenizer)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"model: the sentence-transformers files of {model.name} are damaged ({error!r}).") from None


def _read(model: ModelRef, tokenizer: Any) -> SentenceModel:
    modules = _json(model, "modules.json")
    if not modules:
        return SentenceModel()
    pooling_settings, layers, dense = _after_the_encoder(model, modules)
    text_settings = _json(model, "sentence_bert_config.json")
    pooling = Pooling(
        modes=_modes(model, pooling_settings),
        prompt=_prompt(model),
        lower_case=bool(text_settings.get("do_lower_case")),
        layers=layers,
    )
    if pooling.prompt and not pooling_settings.get("include_prompt", True):
        [ids] = tokenizer(pooling.prepared([""]))["input_ids"]
        closing_tokens = 1 if ids[-1] in tokenizer.all_special_ids else 0
        pooling = replace(pooling, prompt_tokens=len(ids) - closing_tokens)
    return SentenceModel(pooling, dense, text_settings.get("max_seq_length"))


def _after_the_encoder(model: ModelRef, modules: list[Any]) -> tuple[dict[str, Any], list[str], dict[str, Any]]:
    """Gives the settings of the pooling, the layers that follow it, and their tensors."""
    pooling_settings: dict[str, Any] = {}
    layers: list[str] = []
    dense: dict[str, Any] = {}
    for module in modules:
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling" and not (pooling_settings or layers):
            pooling_settings = _json(model, f"{folder}/config.json", needed=True)
        elif kind == "Dense" and pooling_settings:
            activation, tensors = _dense_layer(model, folder)
            for name, tensor in tensors.items():
                dense[f"{len(layers)}.{name.removeprefix('linear.')}"] = tensor.float()
            layers.append(activation)
        # A last Normalize is kept too, since it lowers the log loss, and more so after fine-tuning.
        elif kind == "Normalize":
            layers.append(kind)
        elif kind != "Transformer" or folder:
            raise ConfigError(f"model: {model.name} has a {kind} module where Rungway cannot run one. Choose another.")
    return pooling_settings, layers, dense


def _modes(model: ModelRef, settings: dict[str, Any]) -> list[str]:
    named = settings.get("pooling_mode") or [mode for key, mode in MODES.items() if settings.get(f"pooling_mode_{key}")]
    modes = [named] if isinstance(named, str) else list(named)
    unknown = set(modes) - set(MODES.values())
    if unknown:
        raise ConfigError(f"model: {model.name} pools by {unknown.pop()}, which Rungway cannot. Choose another.")
    return modes or ["mean"]


def _prompt(model: ModelRef) -> str:
    settings = _json(model, "config_sentence_transformers.json")
    prompts = {name.lower(): prompt for name, prompt in (settings.get("prompts") or {}).items()}
    default_name = str(settings.get("default_prompt_name")).lower()
    return prompts.get("classification") or prompts.get(default_name) or UNSTATED_PROMPTS.get(model.name, "")


def _dense_layer(model: ModelRef, folder: str) -> tuple[str, dict[str, Any]]:
    from transformers.modeling_utils import load_state_dict

    config = _json(model, f"{folder}/config.json", needed=True)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    weights = _file(model, f"{folder}/model.safetensors") or _file(model, f"{folder}/pytorch_model.bin")
    on_tokens = config.get("module_input_name", "sentence_embedding") != "sentence_embedding"
    if activation not in ACTIVATIONS or config.get("use_residual") or on_tokens or weights is None:
        raise ConfigError(f"model: Rungway cannot run the layer {folder} of {model.name}. Choose another model.")
    return activation, load_state_dict(str(weights), weights_only=True)


def _json(model: ModelRef, name: str, *, needed: bool = False) -> Any:
    path = _file(model, name)
    if path is None and needed:
        raise ConfigError(f"model: {model.name} lacks {name}, which its modules.json calls for.")
    return json.loads(path.read_bytes()) if path else {}


def _file(model: ModelRef, name: str) -> Path | None:
    """Gives None if the model lacks the file. Raises if the Hub cannot be reached, or we might pool the wrong way."""
    from huggingface_hub import hf_hub_download, is_offline_mode, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

    if model.is_folder:
        path = Path(model.name, name)
        return path if path.is_file() else None
    cached = try_to_load_from_cache(model.name, name, revision=model.revision)
    if cached is not None:  # the cache also remembers that a file does not exist
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(model.name, name, revision=model.revision))
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError as error:
        # A mirror's 404 lacks the Hub's own error code. Offline, the cache is all that there is of the model.
        cause = error.__cause__
        if is_offline_mode() or (isinstance(cause, HfHubHTTPError) and cause.response.status_code == 404):
            return None
        raise
