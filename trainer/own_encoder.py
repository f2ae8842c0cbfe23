"""Loads the encoder or the adapter that a model's folder holds, as data.

Given a folder, transformers and peft follow its settings to pickles, to other folders and to modules. So they are
given only what we have read ourselves.
"""

import json
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from .loading import auto_class, load_config, load_tokenizer, pretrained

WEIGHTS_FILE, TOKENIZER_SETTINGS = "model.safetensors", "tokenizer_config.json"
ADAPTER_FILE, ADAPTER_SETTINGS = "adapter_model.safetensors", "adapter_config.json"
NAMES_A_FILE = re.compile(r"vocab|merges|init_inputs|.*_files?")


def load_own_encoder(folder: Path) -> Any:
    config = load_config(str(_existing(folder / "config.json").parent), None)
    if getattr(config, "quantization_config", None):
        raise ValueError("config.json asks for a quantiser, which no model of Rungway's has")
    with torch.device("meta"):  # an Auto class takes weights only from a folder
        model_class = type(auto_class(config).from_config(config))
    weights = load_file(_existing(folder / WEIGHTS_FILE))
    return pretrained(str(folder), model_class, None, config=config, state_dict=weights)


def load_own_tokenizer(folder: Path) -> Any:
    for key, value in json.loads(_existing(folder / TOKENIZER_SETTINGS).read_bytes()).items():
        names = value if isinstance(value, list) else [value]
        paths = [root / name for name in names if isinstance(name, str) for root in (folder, Path())]
        if NAMES_A_FILE.fullmatch(key) and any(_is_file_outside(path, folder) for path in paths):
            raise ValueError(f"`{key}` in {TOKENIZER_SETTINGS} names a file outside the model's folder")
    return load_tokenizer(str(folder), None)


def with_adapter_merged(base: Any, folder: Path) -> Any:
    from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

    settings = json.loads(_existing(folder / ADAPTER_SETTINGS).read_bytes())
    adapted = get_peft_model(base, LoraConfig(**{key: settings[key] for key in ("r", "lora_alpha", "target_modules")}))
    weights = load_file(_existing(folder / ADAPTER_FILE))
    if odd := sorted(weights.keys() ^ get_peft_model_state_dict(adapted, save_embedding_layers=False).keys()):
        raise ValueError(f"{ADAPTER_FILE} and {ADAPTER_SETTINGS} disagree about {odd[0]}")
    set_peft_model_state_dict(adapted, weights)
    return adapted.merge_and_unload().eval()


def _is_file_outside(path: Path, folder: Path) -> bool:
    return path.is_file() and not path.parent.resolve().is_relative_to(folder.resolve())


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent.name}/{path.name} is missing")
    return path
