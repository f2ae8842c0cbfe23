"""peft's LoRA layers, with a faster forward pass."""

import re
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers.pytorch_utils import Conv1D

from trainer.errors import SetupError
from trainer.recipe import Recipe


def projections(encoder: torch.nn.Module) -> list[str]:
    """Every attention and MLP projection: the linear modules inside the numbered blocks, and not the pooler."""
    linear = (name for name, module in encoder.named_modules() if isinstance(module, torch.nn.Linear | Conv1D))
    return [name for name in linear if re.search(r"\.\d+\.", name)]


def with_adapters(encoder: Any, recipe: Recipe) -> Any:
    if not (targets := projections(encoder)):
        raise SetupError(f"{type(encoder).__name__} has no projections for LoRA to adapt. Fine-tune all of it instead.")
    settings = LoraConfig(
        r=recipe.lora_r, lora_alpha=recipe.lora_alpha, lora_dropout=recipe.lora_dropout, target_modules=targets
    )
    adapted = get_peft_model(encoder, settings)
    for name in targets:
        layer = encoder.get_submodule(name)
        layer.forward = partial(_adapt, layer)
    return adapted


def _adapt(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    """The update is scaled and added inside the last matrix multiplication, which saves two passes over the output."""
    rows = inputs.flatten(0, -2)
    output: torch.Tensor = layer.base_layer(rows)
    narrow = torch.nn.functional.linear(layer.lora_dropout["default"](rows), layer.lora_A["default"].weight)
    output.addmm_(narrow, layer.lora_B["default"].weight.T.to(output.dtype), alpha=layer.scaling["default"])
    return output.view(*inputs.shape[:-1], -1)
