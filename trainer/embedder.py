"""An encoder that is loaded to predict: texts in, and a vector for each out."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .data import Matrix, Text
from .device import find_device
from .loading import on_device
from .pooling import Pooler
from .spec import Pooling
from .speed.attention import choose_attention
from .tokens import Tokens


class Embedder:
    """Threads may share it. They take turns, since neither MPS nor a tokenizer is safe for two at once."""

    def __init__(self, encoder: Any, tokenizer: Any, pooling: Pooling, dense: dict[str, Any], max_length: int) -> None:
        """`dense` has the weights of the pooling's layers."""
        device, self.pooling, self.max_length = find_device(), pooling, max_length
        self._encoder, self._tokenizer = on_device(encoder, device), tokenizer
        pooler = Pooler(pooling, {name: tensor.to(device.kind) for name, tensor in dense.items()})
        self._feeder = choose_attention(self._encoder, device, pooler)
        self._turn = threading.Lock()

    def __call__(self, texts: Sequence[Text], on_progress: Callable[[int, int], None] = lambda *_: None) -> Matrix:
        with self._turn:
            tokens = Tokens.of(self._tokenizer, self.pooling.prepared(texts), self.max_length)
            return self._feeder.embed(self._encoder, tokens, np.arange(len(texts)), on_progress)
