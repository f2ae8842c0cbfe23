"""Loads the encoder or the adapter that a model's folder holds, as data.

Given a folder, transformers and peft follow its settings to pickles, to other folders and to modules. So they are
given only what we have read ourselves.
"""

import copy
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file

from .loading import EncoderState, load_config, load_tokenizer

WEIGHTS_FILE = "model.safetensors"
TOKENIZER_SETTINGS = "tokenizer_config.json"
ADAPTER_FILE = "adapter_model.safetensors"
ADAPTER_SETTINGS = "adapter_config.json"
NAMES_A_FILE = re.compile(r"vocab|merges|init_inputs|.*_files?")


def load_own_encoder(folder: Path) -> Any:
    config = load_config(str(_existing(folder / "config.json").parent), None)
    if getattr(config, "quantization_config", None):
        raise ValueError("config.json asks for a quantiser, which no model of Rungway's has")
    return EncoderState(config, load_file(_existing(folder / WEIGHTS_FILE))).built(str(folder))


def load_own_tokenizer(folder: Path) -> Any:
    for key, value in json.loads(_existing(folder / TOKENIZER_SETTINGS).read_bytes()).items():
        names = value if isinstance(value, list) else [value]
        paths = [root / name for name in names if isinstance(name, str) for root in (folder, Path())]
        if NAMES_A_FILE.fullmatch(key) and any(_is_file_outside(path, folder) for path in paths):
            raise ValueError(f"`{key}` in {TOKENIZER_SETTINGS} names a file outside the model's folder")
    return load_tokenizer(str(folder), None)


@dataclass(frozen=True)
class Adapter:
    """LoRA's weights, apart from the base model. Its files are those that peft writes and reads."""

    config: Any
    weights: dict[str, torch.Tensor]

    @classmethod
    def of(cls, adapted: Any) -> Self:
        from peft import get_peft_model_state_dict

        # Left on "auto", peft asks the Hub whether the vocabulary has changed.
        weights = get_peft_model_state_dict(adapted, save_embedding_layers=False)
        config = copy.deepcopy(adapted.active_peft_config)
        config.inference_mode = True
        return cls(config, {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()})

    @classmethod
    def load(cls, folder: Path) -> Self:
        from peft import LoraConfig

        settings = json.loads(_existing(folder / ADAPTER_SETTINGS).read_bytes())
        config = LoraConfig(**{key: settings[key] for key in ("r", "lora_alpha", "target_modules")})
        return cls(config, load_file(_existing(folder / ADAPTER_FILE)))

    def save(self, folder: Path) -> None:
        self.config.save_pretrained(folder)
        save_file(self.weights, folder / ADAPTER_FILE, {"format": "pt"})

    def merged_into(self, base: Any) -> Any:
        """Changes the base model's weights."""
        from peft import get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

        adapted = get_peft_model(base, copy.deepcopy(self.config))
        expected = get_peft_model_state_dict(adapted, save_embedding_layers=False)
        unmatched = sorted(self.weights.keys() ^ expected.keys())
        if unmatched:
            raise ValueError(f"{ADAPTER_FILE} and {ADAPTER_SETTINGS} disagree about {unmatched[0]}")
        set_peft_model_state_dict(adapted, dict(self.weights))
        return adapted.merge_and_unload().eval()


def _is_file_outside(path: Path, folder: Path) -> bool:
    return path.is_file() and not path.parent.resolve().is_relative_to(folder.resolve())


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent.name}/{path.name} is missing")
    return path
