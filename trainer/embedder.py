"""An encoder that is loaded to predict: texts in, and a vector for each out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trainer.data import Matrix, Text
from trainer.device import find_device
from trainer.loading import load_encoder, load_tokenizer, on_device
from trainer.pooling import Pooler
from trainer.spec import Pooling
from trainer.speed.attention import choose_attention
from trainer.tokens import Tokens


class Embedder:
    def __init__(
        self, source: tuple[str, str | None], pooling: Pooling, dense: dict[str, Any], max_length: int
    ) -> None:
        """`source` is a name and a revision, and `dense` has the weights of the pooling's layers."""
        device, self.pooling, self.max_length = find_device(), pooling, max_length
        self.encoder, self._tokenizer = on_device(load_encoder(*source), device), load_tokenizer(*source)
        pooler = Pooler(pooling, {name: tensor.to(device.kind) for name, tensor in dense.items()})
        self._feeder = choose_attention(self.encoder, device, pooler)

    def __call__(self, texts: Sequence[Text], on_progress: Callable[[int, int], None] = lambda *_: None) -> Matrix:
        tokens = Tokens.of(self._tokenizer, self.pooling.prepared(texts), self.max_length)
        return self._feeder.embed(self.encoder, tokens, np.arange(len(texts)), on_progress)
