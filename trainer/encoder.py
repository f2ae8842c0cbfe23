"""Any Hugging Face encoder with masked mean pooling, and the tokens that it is fed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging

from trainer.data import Matrix
from trainer.device import Device
from trainer.errors import SetupError

TOKENISE_AT_ONCE = 2048
INFERENCE_ROWS = 128
INFERENCE_TOKENS = 4096


@dataclass(frozen=True)
class Batch:
    input_ids: torch.Tensor
    attention_mask: torch.Tensor


class Tokens:
    """Each distinct text, tokenised once."""

    def __init__(self, tokenizer: Any, texts: Sequence[str], max_length: int) -> None:
        distinct = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        self.text_ids = np.array([distinct[text] for text in texts], dtype=np.int64)
        self._pad = tokenizer.pad_token_id or 0
        self._tokens: list[Any] = []
        ordered = list(distinct)
        for start in range(0, len(ordered), TOKENISE_AT_ONCE):
            encoded = tokenizer(ordered[start : start + TOKENISE_AT_ONCE], truncation=True, max_length=max_length)
            self._tokens += [np.array(ids or [self._pad], dtype=np.int32) for ids in encoded["input_ids"]]
        self.lengths = np.array([len(ids) for ids in self._tokens], dtype=np.int64)[self.text_ids]

    def longest_first(self, rows: Any) -> Any:
        return rows[np.argsort(-self.lengths[rows], kind="stable")]

    def batch(self, rows: Any, device: Device) -> Batch:
        lengths = self.lengths[rows]
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self._pad, dtype=np.int64)
        ids[mask] = np.concatenate([self._tokens[text] for text in self.text_ids[rows]])
        return Batch(torch.from_numpy(ids).to(device.kind), torch.from_numpy(mask).long().to(device.kind))


def load_encoder(name: str, revision: str | None, device: Device) -> tuple[Any, Any]:
    """The model and its tokenizer. Attention is chosen afterwards, so no load error can pass for a fallback."""
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        model = AutoModel.from_pretrained(name, revision=revision, dtype=torch.float32, trust_remote_code=False)
    except (ValueError, KeyError, ImportError) as error:
        raise SetupError(f"{name} cannot be loaded as a text encoder: {error}") from error
    return model.to(device.kind).eval(), tokenizer


def longest_input(model: Any, tokenizer: Any, wanted: int) -> int:
    positions = getattr(model.config, "max_position_embeddings", None) or wanted
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:  # RoBERTa's positions start after its padding
        positions -= padding + 1
    return int(min(wanted, tokenizer.model_max_length, positions if positions > 0 else wanted))


def pool(encoder: Any, batch: Batch, device: Device) -> torch.Tensor:
    with device.autocast():
        hidden: torch.Tensor = encoder(input_ids=batch.input_ids, attention_mask=batch.attention_mask).last_hidden_state
    mask = batch.attention_mask.bool().unsqueeze(-1)
    # Not a product with the mask: some kernels leave NaN at padded positions.
    return torch.where(mask, hidden.float(), 0.0).sum(dim=1) / mask.sum(dim=1)


def embed(
    encoder: Any, tokens: Tokens, rows: Any, device: Device, on_progress: Callable[[int, int], None] = lambda *_: None
) -> Matrix:
    """One vector for each row, computing each distinct text once. Progress counts tokens, which is what takes time."""
    _, first, inverse = np.unique(tokens.text_ids[rows], return_index=True, return_inverse=True)
    distinct = rows[first]
    order = np.argsort(-tokens.lengths[distinct], kind="stable")
    lengths = tokens.lengths[distinct[order]]
    finished = np.concatenate([[0], lengths.cumsum()]).tolist()
    encoder.eval()
    parts, start = [], 0
    with torch.no_grad():
        while start < len(order):
            on_progress(finished[start], finished[-1])
            size = int(np.clip(INFERENCE_TOKENS // lengths[start], 1, INFERENCE_ROWS))
            parts.append(pool(encoder, tokens.batch(distinct[order[start : start + size]], device), device).cpu())
            start += size
    on_progress(finished[-1], finished[-1])
    vectors: Matrix = torch.cat(parts).numpy()[np.argsort(order)[inverse]]
    return vectors
