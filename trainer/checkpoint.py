"""A cell's training state in one safetensors file, replaced atomically and read without unpickling.

The tensors are `weight/NAME`, `optimizer/MOMENT/NAME`, `probabilities/EPOCH` and `state`. The last is the bytes of a
JSON object, with the format's version and the fields in IN_STATE.

A cell that continues on another device or BATCH_TABLE row keeps its rows and schedule, but draws other dropout masks.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from . import versions
from .errors import TrainerError
from .replacing import whole
from .runtime.outputs import Matrix

IN_STATE = ("step", "seconds", "loss_scale", "log")


@dataclass
class Progress:
    """A resume needs only this, the weights and the optimiser. Order, schedule and dropout follow from `step`."""

    step: int = 0
    seconds: float = 0.0
    loss_scale: float = 2.0**14
    """Only fp16 uses it."""
    log: list[dict[str, Any]] = field(default_factory=list)
    probabilities: list[Matrix] = field(default_factory=list)


def save_checkpoint(
    path: Path, parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer, progress: Progress
) -> None:
    state = {versions.KEY: versions.CHECKPOINT, **{name: getattr(progress, name) for name in IN_STATE}}
    # The state is stored as a tensor, because the header for metadata has a size limit and the log does not.
    tensors = {"state": torch.frombuffer(bytearray(json.dumps(state).encode()), dtype=torch.uint8)}
    for epoch, probabilities in enumerate(progress.probabilities):
        tensors[f"probabilities/{epoch}"] = torch.from_numpy(probabilities)
    for name, parameter in parameters.items():
        tensors[f"weight/{name}"] = parameter
        tensors |= {f"optimizer/{key}/{name}": value for key, value in optimizer.state.get(parameter, {}).items()}
    with whole(path) as partial:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, partial)


def load_checkpoint(
    path: Path, parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer
) -> Progress:
    advice = "Delete it to train this cell from the start."
    try:
        tensors = load_file(path)
        state = json.loads(tensors["state"].numpy().tobytes())
        versions.version_of(state, versions.CHECKPOINT, f"Checkpoint {path.name}")
        with torch.no_grad():
            for name, parameter in parameters.items():
                parameter.copy_(tensors[f"weight/{name}"])
    except (SafetensorError, KeyError, ValueError) as error:
        raise TrainerError(f"Checkpoint {path.name} is damaged or from another model ({error!r}). {advice}") from error

    ordered = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    position = {id(parameter): index for index, parameter in enumerate(ordered)}
    saved = optimizer.state_dict()
    for key, tensor in tensors.items():
        if key.startswith("optimizer/"):
            _, moment, name = key.split("/", 2)
            index = position[id(parameters[name])]
            saved["state"].setdefault(index, {})[moment] = tensor.clone()
    optimizer.load_state_dict(saved)
    epochs = sum(key.startswith("probabilities/") for key in tensors)
    probabilities = [tensors[f"probabilities/{epoch}"].numpy().copy() for epoch in range(epochs)]
    return Progress(**{name: state[name] for name in IN_STATE}, probabilities=probabilities)
