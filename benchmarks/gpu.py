"""Rows a second against transformers' Trainer at its best, on ModernBERT-base's shape with random weights.

It is the last part of `make gpu-check`, so it needs no network and stays in one process. Without a GPU the model is
made narrow, which checks this script and measures nothing of use.
"""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed_sides import Case, seconds_of
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices
from rungway.trainer.device import find_device
from rungway.trainer.errors import in_brief
from rungway.trainer.made_up import LABELS, WORDS, write_model
from rungway.trainer.task import SingleLabel

MAX_LENGTH = 2048
SAMPLERS = ("group_by_length", "batch_rebalance")
BATCH_SIZES = {"short": [32], "long": [32, 16, 8]}
"""Trainer is tried with each of these on texts of that kind."""
NARROW = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2}


def corpus_of(lengths: Indices) -> Corpus:
    rng = np.random.default_rng(0)
    texts = [" ".join(map(str, rng.integers(5, WORDS, length))) for length in lengths]
    return Corpus(texts, rng.integers(len(LABELS), size=len(texts)), SingleLabel(LABELS))


def rows_a_second(side: str, rung: str, corpus: Corpus, model: Path) -> float:
    torch.use_deterministic_algorithms(False)  # Our side turns them on for itself.
    find_device().release_memory()
    with contextlib.redirect_stdout(io.StringIO()):
        return len(corpus.texts) / seconds_of(Case(side, rung, str(model), MAX_LENGTH), corpus)


def trainers_best(kind: str, rung: str, lengths: Indices, model: Path) -> tuple[str, float]:
    """Gives Trainer's fastest settings, and its rows a second with them."""
    paces = {}
    for sampler in SAMPLERS:
        for size in BATCH_SIZES[kind]:
            side = f"{sampler}:{size}"
            try:
                paces[side] = rows_a_second(side, rung, corpus_of(lengths), model)
            except (ValueError, RuntimeError) as error:  # It does not fit, or this transformers lacks the sampler.
                print(f"{kind} texts, {rung}: Trainer cannot do {side} ({in_brief(error)[:80]})")
    fastest = max(paces, key=lambda side: paces[side])
    return fastest, paces[fastest]


def main() -> None:
    device = find_device()
    rng = np.random.default_rng(0)
    rows = 64 if device.is_cpu else 960
    long_tailed = np.exp(rng.normal(np.log(40), 1.6, rows)).clip(4, MAX_LENGTH).astype(np.int64)
    lengths = {"short": rng.integers(6, 30, rows), "long": long_tailed}
    cases = [(kind, rung) for kind in lengths for rung in ("lora", "full-ft")]
    shape = NARROW if device.is_cpu else {}
    with tempfile.TemporaryDirectory() as scratch:
        model = write_model(Path(scratch), "modernbert", **shape)
        # This first run only loads the kernels.
        rows_a_second(f"{SAMPLERS[0]}:32", "full-ft", corpus_of(lengths["short"][:64]), model)
        # All of Trainer's turns come first, since ours changes a function of transformers.
        best = {(kind, rung): trainers_best(kind, rung, lengths[kind], model) for kind, rung in cases}
        for kind, rung in cases:
            ours = rows_a_second("rungway", rung, corpus_of(lengths[kind]), model)
            side, theirs = best[kind, rung]
            against = f"{theirs:,.0f} for Trainer at its best ({side}): {ours / theirs:.2f}x"
            print(f"{device.name}, {kind} texts, {rung}: {ours:,.0f} rows/s, against {against}", flush=True)


if __name__ == "__main__":
    main()
