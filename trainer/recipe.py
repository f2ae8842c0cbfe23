"""The `recipe:` section of the configuration. Standard library only, so it is cheap to import."""

import math
from dataclasses import asdict, dataclass
from typing import Any

ATTENTION_PATHS = ("flash_attention_2", "torch_flash", "sdpa", "eager")
BATCHINGS = ("length", "table")
EFFECTIVE_BATCH = 32

MAY_BE_ZERO = ("warmup_fraction", "weight_decay", "lora_dropout", "checkpoint_seconds")
BELOW_ONE = ("warmup_fraction", "lora_dropout")
ENOUGH_STEPS = 200
MOST_EPOCHS = 6
"""On four sets of under 1,000 rows, six epochs beat two on all for lora, and on three for full-ft."""


@dataclass(frozen=True)
class AskedRecipe:
    """As the user wrote it. What is None is fitted to the rung and the data."""

    epochs: int | None = None
    max_length: int = 8192
    learning_rate: float | None = None
    warmup_fraction: float = 0.1
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    class_weights: bool = True
    lora_r: int = 8
    lora_alpha: int = 16
    lora_dropout: float = 0.1
    tfidf_features: int = 15_000
    tfidf_c: float | None = None
    probe_c: float | None = None
    attention: str = "torch_flash"
    """The first path to try. The one before it is a download, whose kernel may lack the dropout that BERT needs."""
    batching: str = BATCHINGS[0]
    checkpoint_seconds: float = 300.0

    def __post_init__(self) -> None:
        for name, choices in (("attention", ATTENTION_PATHS), ("batching", BATCHINGS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}")
        numbers = {name: value for name, value in asdict(self).items() if type(value) in (int, float)}
        for name, value in numbers.items():
            if not math.isfinite(value) or value < 0 or (value == 0 and name not in MAY_BE_ZERO):
                raise ValueError(f"{name} must be {'0 or more' if name in MAY_BE_ZERO else 'above 0'}, not {value}")
            if name in BELOW_ONE and value >= 1:
                raise ValueError(f"{name} must be below 1, not {value}")
        if self.max_length < 8:
            raise ValueError(f"max_length must be at least 8 tokens, not {self.max_length}")

    def fitted(self, train_rows: int, learning_rate: float | None) -> "Recipe":
        """`learning_rate` is the rung's own. Few rows make few steps, so they get more epochs."""
        steps_an_epoch = math.ceil(train_rows / EFFECTIVE_BATCH)
        epochs = math.ceil(ENOUGH_STEPS / steps_an_epoch)
        defaults: dict[str, Any] = {"epochs": min(max(epochs, Recipe.epochs), MOST_EPOCHS)}
        if learning_rate is not None:
            defaults["learning_rate"] = learning_rate
        asked = {name: value for name, value in asdict(self).items() if value is not None}
        return Recipe(**(defaults | asked))


@dataclass(frozen=True)
class Recipe(AskedRecipe):
    """As a job is given it, with nothing left open."""

    epochs: int = 2
    """On 6,500 rows, five epochs of full-ft were no better than two."""
    learning_rate: float = 1e-4
    """This is full-ft's. It beat 3e-5 on each of four small sets, with one seed."""
    tfidf_c: float = 10.0
    probe_c: float = 10.0
