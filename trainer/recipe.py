"""The `recipe:` section of the configuration. Standard library only, so it is cheap to import."""

import math
from dataclasses import dataclass, fields

ATTENTION_PATHS = ("flash_attention_2", "torch_flash", "sdpa", "eager")
BATCHINGS = ("length", "table")
EFFECTIVE_BATCH = 32

MAY_BE_ZERO = ("warmup_fraction", "weight_decay", "lora_dropout", "checkpoint_seconds")
BELOW_ONE = ("warmup_fraction", "lora_dropout")


@dataclass(frozen=True)
class Recipe:
    epochs: int = 2
    max_length: int = 8192
    learning_rate: float = 1e-4
    warmup_fraction: float = 0.1
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    class_weights: bool = True
    lora_r: int = 8
    lora_alpha: int = 16
    lora_dropout: float = 0.1
    tfidf_features: int = 15_000
    tfidf_c: float = 10.0
    probe_c: float = 10.0
    attention: str = ATTENTION_PATHS[0]
    batching: str = BATCHINGS[0]
    checkpoint_seconds: float = 300.0

    def __post_init__(self) -> None:
        for name, choices in (("attention", ATTENTION_PATHS), ("batching", BATCHINGS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}")
        for name in (field.name for field in fields(self) if field.type in (int, float)):
            value = getattr(self, name)
            if not math.isfinite(value) or value < 0 or (value == 0 and name not in MAY_BE_ZERO):
                raise ValueError(f"{name} must be {'0 or more' if name in MAY_BE_ZERO else 'above 0'}, not {value}")
            if name in BELOW_ONE and value >= 1:
                raise ValueError(f"{name} must be below 1, not {value}")
        if self.max_length < 8:
            raise ValueError(f"max_length must be at least 8 tokens, not {self.max_length}")
