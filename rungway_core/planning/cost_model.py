"""How long a rung's work takes on a device, and how much memory it needs, from first principles.

The constants are rough. What matters is that the figures grow as the work does, so that one measured run corrects them.
"""

import math
import os
from dataclasses import dataclass

from rungway_core.runs.record import Size, Training
from trainer.gpus import GPUS, best_match
from trainer.recipe import EFFECTIVE_BATCH, Recipe
from trainer.rungs.table import Rung

UNLISTED_PEAK, SHARE_OF_PEAK = 60, 0.25
FLOPS_A_CORE = 5e10


@dataclass(frozen=True)
class Speed:
    flops: float
    attention_penalty: float
    """How much slower attention is than the other layers, for the same arithmetic."""
    step_s_a_layer: float
    """What a step costs however small it is."""
    update_s_a_parameter: float


def speed_of(gpu: str | None) -> Speed:
    if gpu is None:
        return Speed(FLOPS_A_CORE * min(os.cpu_count() or 1, 16), 3.5, 2e-3, 2.5e-9)
    peak = known.peak_tflops if (known := best_match(gpu, GPUS)) else UNLISTED_PEAK
    return Speed(peak * 1e12 * SHARE_OF_PEAK, 1.5, 2e-3, 6e-9 / peak)


def work_seconds(training: Training, rung: Rung, recipe: Recipe, gpu: str | None, cells: int, embeds: bool) -> float:
    """From the first unit's start to the last one's end. `embeds` if it has no probe's head to start from."""
    fit_s = training.rows * training.train_share * len(training.labels) * 5e-6
    if rung.local or training.size is None:
        return cells * (0.2 + training.characters * rung.seconds_a_character + fit_s)
    size, speed = training.size, speed_of(gpu)
    embedding_s = _forward_seconds(size, speed) * size.distinct_tokens / size.tokens
    if rung.only_embeds:
        return embedding_s
    steps = math.ceil(training.rows * training.train_share / EFFECTIVE_BATCH)
    epoch_s = steps * step_seconds(training, rung, gpu) + training.scored_share * _forward_seconds(size, speed)
    return cells * recipe.epochs * epoch_s + (embedding_s + cells * fit_s / 4 if embeds else 0)


def step_seconds(training: Training, rung: Rung, gpu: str | None) -> float:
    assert training.size is not None
    size, speed = training.size, speed_of(gpu)
    update_s = size.parameters * speed.update_s_a_parameter if rung.tunes_encoder else 0
    passes_s = rung.passes * _forward_seconds(size, speed) * EFFECTIVE_BATCH / training.rows
    return passes_s + size.layers * speed.step_s_a_layer + update_s


def least_memory_gb(size: Size, rung: Rung) -> float:
    """The base model and its copy, the optimiser's state, and the longest row alone. The real need is higher."""
    activations = size.longest * size.width * 34 * (1 if rung.only_embeds else size.layers)
    return (4 * rung.weight_copies * size.parameters + activations) / 1e9


def _forward_seconds(size: Size, speed: Speed) -> float:
    attention = 4 * size.width * size.attended_pairs * speed.attention_penalty
    return (2 * size.block_parameters * size.tokens + attention) / speed.flops
