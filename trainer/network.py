"""The network of `lora` and `full-ft`: encoder, masked mean pooling and one linear layer."""

import copy
import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from trainer.encoder import Batch, Feeder
from trainer.errors import SetupError
from trainer.linear import Head
from trainer.recipe import Recipe
from trainer.speed.cpu import tune_for_cpu

ADAPTER_FOLDER = "adapter"
ENCODER_FOLDER = "encoder"


class Network(torch.nn.Module):
    def __init__(self, base: Any, head: Head, recipe: Recipe, feeder: Feeder, *, lora: bool) -> None:
        """Works on a copy of `base`, which serves every cell."""
        super().__init__()
        self.feeder, self.lora = feeder, lora
        self.encoder = copy.deepcopy(base)
        self.adapted = projections(base) if lora else []
        if lora:
            self.encoder = _with_adapters(self.encoder, self.adapted, recipe)
        self.weight = torch.nn.Parameter(torch.tensor(head.weight))
        self.bias = torch.nn.Parameter(torch.tensor(head.bias))
        self.to(feeder.device.kind)
        if feeder.device.is_cpu:
            tune_for_cpu(self)

    def forward(self, batch: Batch) -> torch.Tensor:
        """Logits, in fp32 whatever the encoder ran in."""
        return torch.nn.functional.linear(self.feeder.pool(self.encoder, batch), self.weight, self.bias)

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def head(self) -> Head:
        return Head(self.weight.detach().cpu().numpy(), self.bias.detach().cpu().numpy())

    def save(self, folder: Path, tokenizer: Any) -> None:
        self.head().save(folder)
        if self.lora:
            # Left on "auto", peft asks the Hub whether the vocabulary has changed.
            self.encoder.save_pretrained(folder / ADAPTER_FOLDER, save_embedding_layers=False)
            (folder / ADAPTER_FOLDER / "README.md").unlink(missing_ok=True)  # peft's blank model card
        else:
            self.encoder.save_pretrained(folder / ENCODER_FOLDER)
            tokenizer.save_pretrained(folder / ENCODER_FOLDER)


def projections(encoder: torch.nn.Module) -> list[str]:
    """Every attention and MLP projection: the linear modules inside the numbered blocks, and not the pooler."""
    linear = (name for name, module in encoder.named_modules() if isinstance(module, torch.nn.Linear | Conv1D))
    return [name for name in linear if re.search(r"\.\d+\.", name)]


def _with_adapters(encoder: Any, targets: list[str], recipe: Recipe) -> Any:
    from peft import LoraConfig, get_peft_model  # seconds to import, and only this rung needs it

    if not targets:
        raise SetupError(f"{type(encoder).__name__} has no projections for LoRA to adapt. Use full-ft.")
    settings = LoraConfig(
        r=recipe.lora_r, lora_alpha=recipe.lora_alpha, lora_dropout=recipe.lora_dropout, target_modules=targets
    )
    adapted = get_peft_model(encoder, settings)
    for name in targets:
        layer = encoder.get_submodule(name)
        layer.forward = partial(_adapt, layer)
    return adapted


def _adapt(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    """peft's sum, less its casts and its two passes over the output: the scale and the addition ride on a product."""
    rows = inputs.flatten(0, -2)
    output: torch.Tensor = layer.base_layer(rows)
    narrow = torch.nn.functional.linear(layer.lora_dropout["default"](rows), layer.lora_A["default"].weight)
    output.addmm_(narrow, layer.lora_B["default"].weight.T.to(output.dtype), alpha=layer.scaling["default"])
    return output.view(*inputs.shape[:-1], -1)
