"""An encoder that transformers loads, and the vector that it gives each text."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.numpy import load_file
from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding, AutoTokenizer

from ..runtime.batches import in_their_places, of_equal_length
from ..runtime.file_names import DENSE_FILE
from ..runtime.inputs import Text
from ..runtime.model_spec import ModelSpec, is_encoder_half
from .pooled import PooledEncoder


def load_pretrained(source: str, revision: str | None = None) -> tuple[Any, Any]:
    """Gives the encoder and its tokenizer."""
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    config = AutoConfig.from_pretrained(source, **options)
    auto_class = AutoModelForTextEncoding if is_encoder_half(config.architectures) else AutoModel
    encoder = auto_class.from_pretrained(source, dtype=torch.float32, **options)
    return encoder, AutoTokenizer.from_pretrained(source, **options)


def load_base_model(spec: ModelSpec) -> tuple[Any, Any]:
    assert spec.encoder is not None
    return load_pretrained(spec.encoder.model.name, spec.encoder.model.hub_revision)


class PretrainedVectors:
    def __init__(self, folder: Path, spec: ModelSpec, encoder: Any, tokenizer: Any) -> None:
        assert spec.encoder is not None
        self.pooling = spec.encoder.pooling
        self.max_length = spec.encoder.max_length
        self.tokenizer = tokenizer
        dense_weights = load_file(folder / DENSE_FILE) if self.pooling.dense_layers else {}
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.pooled = PooledEncoder.with_weights(encoder, self.pooling, dense_weights).to(self.device)
        self._tokenizer_lock = threading.Lock()  # a tokenizer that truncates is not safe for two threads at once

    def count_tokens(self, texts: Sequence[Text]) -> list[int]:
        with self._tokenizer_lock:
            return list(map(len, self.tokenizer(self.pooling.prepared(texts), verbose=False)["input_ids"]))

    def __call__(self, texts: Sequence[Text]) -> Any:
        with self._tokenizer_lock:
            tokens = self.tokenizer(self.pooling.prepared(texts), truncation=True, max_length=self.max_length)
        ids = [of_a_text or [self.tokenizer.pad_token_id or 0] for of_a_text in tokens["input_ids"]]
        has_segments = isinstance(texts[0], tuple) and "token_type_ids" in tokens

        @torch.no_grad()
        def encode(places: list[int]) -> Any:
            input_ids = torch.tensor([ids[place] for place in places], device=self.device)
            segments = None
            if has_segments:
                marks = [tokens["token_type_ids"][place] or [0] for place in places]
                segments = torch.tensor(marks, device=self.device)
            return self.pooled(input_ids, torch.ones_like(input_ids), segments).cpu().numpy()

        batches = of_equal_length(list(map(len, ids)))
        return in_their_places(list(map(encode, batches)), batches)
