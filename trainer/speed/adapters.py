"""peft's LoRA layers, with a faster forward pass."""

import re
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from ..errors import SetupError
from ..recipe import Recipe


def projections(encoder: torch.nn.Module) -> list[str]:
    """Names the attention and MLP projections: the linear modules inside the numbered blocks, so not the pooler."""
    found = (name for name, module in encoder.named_modules() if isinstance(module, torch.nn.Linear | Conv1D))
    return [name for name in found if re.search(r"\.\d+\.", name)]


def with_adapters(encoder: Any, recipe: Recipe) -> Any:
    targets = projections(encoder)
    if not targets:
        raise SetupError(f"{type(encoder).__name__} has no projections for LoRA to adapt. Fine-tune all of it instead.")
    settings = LoraConfig(
        r=recipe.lora_r, lora_alpha=recipe.lora_alpha, lora_dropout=recipe.lora_dropout, target_modules=targets
    )
    adapted = get_peft_model(encoder, settings)
    layers = [encoder.get_submodule(name) for name in targets]
    halves = Halves()
    for layer in layers:
        layer.forward = partial(_adapt, layer, halves)
    adapted.register_forward_pre_hook(lambda *_: halves.refresh(layers))
    return adapted


class Halves:
    """The weights in half precision. Autocast would convert each one with a kernel of its own, in every pass."""

    def __init__(self) -> None:
        self.frozen: dict[Any, tuple[torch.Tensor, torch.Tensor | None]] = {}
        self.trained: dict[torch.Tensor, torch.Tensor] = {}
        """Each key is the parameter that its value was converted from. The B matrices are scaled too."""

    def refresh(self, layers: list[Any]) -> None:
        kind = layers[0].base_layer.weight.device.type
        self.trained = {}
        if not torch.is_autocast_enabled(kind):
            self.frozen = {}
            return
        dtype = torch.get_autocast_dtype(kind)
        alike = defaultdict(list)
        for layer in layers:
            for matrix, scale in ((layer.lora_A, 1), (layer.lora_B, layer.scaling["default"])):
                weight = matrix["default"].weight
                alike[weight.shape, scale].append(weight)
            if layer not in self.frozen:
                base = layer.base_layer
                weight = base.weight.T if isinstance(base, Conv1D) else base.weight
                bias = None if base.bias is None else base.bias.to(dtype)
                self.frozen[layer] = weight.to(dtype), bias
        for (_, scale), weights in alike.items():
            converted = (torch.stack(weights) * scale).to(dtype).unbind()
            self.trained.update(zip(weights, converted, strict=True))


def _adapt(layer: Any, halves: Halves, inputs: torch.Tensor) -> torch.Tensor:
    """The update is scaled and added inside the last matrix multiplication, which saves two passes over the output."""
    rows = inputs.flatten(0, -2)
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    if halves.trained:
        down, up, scale = halves.trained[down], halves.trained[up], 1
        rows = rows.to(down.dtype)
        output = linear(rows, *halves.frozen[layer])
    else:
        output, scale = layer.base_layer(rows), layer.scaling["default"]
    output.addmm_(linear(layer.lora_dropout["default"](rows), down), up.T, alpha=scale)
    return output.view(*inputs.shape[:-1], -1)
