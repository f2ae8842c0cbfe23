"""A job that needs no download: random weights in a real architecture, and rows of random tokens."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

from .data import Indices
from .recipe import Recipe
from .runtime.inputs import Inputs
from .runtime.model_spec import ModelRef
from .spec import ROWS_FILE, SPEC_FILE, SPLITS_FILE, Cell, TrainSpec
from .tokens import Tokens, tokens_file

WORDS = 1000
LABELS = ["a", "b", "c"]
SMALL_VOCABULARY = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "minilm": ("bert", {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}),
    "bert": ("bert", {}),
    "modernbert": ("modernbert", {"cls_token_id": 1, "sep_token_id": 2}),
    "qwen3": ("qwen3", {"hidden_size": 1024, "num_hidden_layers": 28, "num_attention_heads": 16,
                        "num_key_value_heads": 8, "intermediate_size": 3072}),
}  # fmt: skip
"""Each has the sizes and the dropout of the real model."""


def write_model(folder: Path, architecture: str, **changes: Any) -> Path:
    """Its tokenizer knows the numbers below WORDS."""
    kind, sizes = ARCHITECTURES[architecture]
    torch.manual_seed(0)
    settings = SMALL_VOCABULARY | sizes | changes
    AutoModel.from_config(AutoConfig.for_model(kind, **settings)).save_pretrained(folder)
    words = Tokenizer(WordLevel({str(number): number for number in range(WORDS)}, unk_token="3"))
    words.pre_tokenizer = Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0").save_pretrained(folder)
    return folder


def write_inputs(folder: Path, model: Path, rung: str, lengths: Indices, recipe: Recipe, cells: int = 1) -> TrainSpec:
    """The last eight rows are held out."""
    rows = len(lengths)
    names = [f"seed-{seed}" for seed in range(cells)]
    folder.mkdir(parents=True, exist_ok=True)
    ids = np.random.default_rng(0).integers(5, WORDS, lengths.sum(), dtype=np.int32)
    tokens = Tokens(ids, np.cumsum([0, *lengths]), np.arange(rows), pad=0, max_length=recipe.max_length)
    tokens.save(folder / tokens_file(recipe.max_length))
    labels = [LABELS[row % 5 % 3] for row in range(rows)]
    texts = [f"row {row}" for row in range(rows)]  # No label is learned from copies of a single text.
    pq.write_table(pa.table({"text": texts, "label": labels}), folder / ROWS_FILE)
    roles = ["train"] * (rows - 8) + ["validation", "test"] * 4
    pq.write_table(pa.table(dict.fromkeys(names, roles)), folder / SPLITS_FILE)
    every_cell = [Cell(name, seed) for seed, name in enumerate(names)]
    base = ModelRef(str(model), "sha256:")
    spec = TrainSpec(rung, every_cell, names[0], LABELS, Inputs(("text",)), base, recipe, {}, {})
    (folder / SPEC_FILE).write_text(spec.dumps())
    return spec
