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
        pooling, layers = self.pooling, sum(layer != "Normalize" for layer in self.pooling.layers)
        parts = {
            f"{' and '.join(pooling.modes)} pooling": pooling.modes != Pooling().modes,
            counted(layers, "dense layer"): layers,
            f"the prompt {pooling.prompt!r}": pooling.prompt,
            "lower case": pooling.lower_case,
        }
        return ", ".join(part for part, applies in parts.items() if applies)


def read_sentence_model(model: ModelRef, tokenizer: Any) -> SentenceModel:
    try:
        return _read(model, tokenizer)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"model: the sentence-transformers files of {model.name} are damaged ({error!r}).") from None


def _read(model: ModelRef, tokenizer: Any) -> SentenceModel:
    if not (modules := _json(model, "modules.json")):
        return SentenceModel()
    pooled, layers, dense = dict[str, Any](), list[str](), dict[str, Any]()
    for module in modules:
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling" and not (pooled or layers):
            pooled = _json(model, f"{folder}/config.json", needed=True)
        elif kind == "Dense" and pooled:
            activation, tensors = _dense_layer(model, folder)
            dense |= {f"{len(layers)}.{name.removeprefix('linear.')}": each.float() for name, each in tensors.items()}
            layers.append(activation)
        elif kind == "Normalize":
            layers.append(kind)
        elif kind != "Transformer" or folder:
            raise ConfigError(f"model: {model.name} has a {kind} module where Rungway cannot run one. Choose another.")
    while layers[-1:] == ["Normalize"]:  # it serves cosine similarity, and a linear layer is better off with the length
        layers.pop()
    named = pooled.get("pooling_mode") or [mode for key, mode in MODES.items() if pooled.get(f"pooling_mode_{key}")]
    modes = [named] if isinstance(named, str) else list(named) or ["mean"]
    if unknown := set(modes) - set(MODES.values()):
        raise ConfigError(f"model: {model.name} pools by {unknown.pop()}, which Rungway cannot. Choose another.")
    text, general = _json(model, "sentence_bert_config.json"), _json(model, "config_sentence_transformers.json")
    prompts = {name.lower(): prompt for name, prompt in (general.get("prompts") or {}).items()}
    prompt = prompts.get("classification") or prompts.get(str(general.get("default_prompt_name")).lower())
    prompt = prompt or UNSTATED_PROMPTS.get(model.name, "")
    pooling = Pooling(modes, prompt, 0, bool(text.get("do_lower_case")), layers)
    if prompt and not pooled.get("include_prompt", True):
        [ids] = tokenizer(pooling.prepared([""]))["input_ids"]
        pooling = replace(pooling, prompt_tokens=len(ids) - (ids[-1] in tokenizer.all_special_ids))
    return SentenceModel(pooling, dense, text.get("max_seq_length"))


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
    if (path := _file(model, name)) is None and needed:
        raise ConfigError(f"model: {model.name} lacks {name}, which its modules.json calls for.")
    return json.loads(path.read_bytes()) if path else {}


def _file(model: ModelRef, name: str) -> Path | None:
    """A Hub that cannot be reached raises, since a model would otherwise be pooled in the wrong way."""
    from huggingface_hub import hf_hub_download, is_offline_mode, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

    if model.is_folder:
        return path if (path := Path(model.name, name)).is_file() else None
    if (cached := try_to_load_from_cache(model.name, name, revision=model.revision)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(model.name, name, revision=model.revision))
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError as error:
        # A mirror's 404 lacks the Hub's own error code. Offline, the cache is all that there is of the model.
        if is_offline_mode() or (
            isinstance(cause := error.__cause__, HfHubHTTPError) and cause.response.status_code == 404
        ):
            return None
        raise
