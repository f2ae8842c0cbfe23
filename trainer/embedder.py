"""An encoder that is loaded to predict: texts in, and a vector for each out."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors.torch import save_file

from .device import find_device
from .loading import EncoderState, on_device
from .pooling import Pooler
from .runtime.inputs import Text
from .runtime.model_spec import FIRST, MEAN, Pooling, Windowing
from .runtime.outputs import Matrix
from .runtime.windows import Cutter, bags_of
from .spec import DENSE_FILE
from .speed.attention import choose_attention
from .tokens import Tokens, count_tokens


class Embed(Protocol):
    def __call__(self, texts: Sequence[Text], on_progress: Callable[[int, int], None] = ...) -> Matrix: ...


class Embedder:
    """Threads may share it. They take turns, since neither MPS nor a tokenizer is safe for two at once."""

    def __init__(self, encoder: Any, tokenizer: Any, pooling: Pooling, dense: dict[str, Any], max_length: int) -> None:
        """`dense` has the weights of the pooling's layers."""
        device = find_device()
        self.encoder = on_device(encoder, device)
        self.tokenizer = tokenizer
        self.pooling = pooling
        self.max_length = max_length
        self._dense = dense
        pooler = Pooler(pooling, {name: tensor.to(device.kind) for name, tensor in dense.items()})
        self._feeder = choose_attention(self.encoder, device, pooler)
        self._turn = threading.Lock()

    def __call__(self, texts: Sequence[Text], on_progress: Callable[[int, int], None] = lambda *_: None) -> Matrix:
        with self._turn:
            tokens = Tokens.of(self.tokenizer, self.pooling.prepared(texts), self.max_length)
            return self._feeder.embed(self.encoder, tokens, np.arange(len(texts)), on_progress)

    def count_tokens(self, texts: Sequence[Text]) -> list[int]:
        with self._turn:
            return count_tokens(self.tokenizer, self.pooling, texts)

    def whole(self, texts: Sequence[Text], on_progress: Callable[[int, int], None] = lambda *_: None) -> Matrix:
        """Gives a long text the mean of its windows' vectors, where a plain call cuts it."""
        windows = Cutter(self.count_tokens, self.max_length, self.pooling.prompt).cut(texts, Windowing(MEAN))
        vectors: Matrix = bags_of(partial(self, on_progress=on_progress), windows).means()
        return vectors

    def reading(self, combine: str) -> Embed:
        """Gives one vector for each text, from its first window if `combine` asks for that, and else from all."""
        return self if combine == FIRST else self.whole

    def save_dense(self, folder: Path) -> None:
        if self._dense:
            save_file(self._dense, folder / DENSE_FILE)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the weights alone, since the encoder has been tuned for this machine's device."""
        return _unpickled, (EncoderState.of(self.encoder), self.tokenizer, self.pooling, self._dense, self.max_length)


def _unpickled(state: EncoderState, *others: Any) -> Embedder:
    return Embedder(state.built(), *others)
