"""Rows a second against transformers' Trainer at its best, on ModernBERT-base's shape with random weights.

It is the last part of `make gpu-check`, so it needs no network and stays in one process. Without a GPU the model is
made narrow, which checks this script and measures nothing of use.
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed_sides import rungway, stock_trainer
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import Indices
from rungway.trainer.device import find_device
from rungway.trainer.errors import in_brief
from rungway.trainer.made_up import LABELS, WORDS, write_model
from rungway.trainer.task import SingleLabel

MAX_LENGTH = 2048
SAMPLERS = ("group_by_length", "batch_rebalance")


def corpus_of(lengths: Indices) -> Corpus:
    rng = np.random.default_rng(0)
    texts = [" ".join(map(str, rng.integers(5, WORDS, length))) for length in lengths]
    return Corpus(texts, rng.integers(len(LABELS), size=len(texts)), SingleLabel(LABELS))


def rows_a_second(side: str, rung: str, corpus: Corpus, model: Path) -> float:
    asked = argparse.Namespace(side=side, rung=rung, model=str(model), max_length=MAX_LENGTH, cells=0)
    torch.use_deterministic_algorithms(False)  # our side turns them on for itself
    find_device().release_memory()
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        return len(corpus.texts) / (rungway if side == "rungway" else stock_trainer)(asked, corpus, Path(scratch))


def main() -> None:
    device, rng = find_device(), np.random.default_rng(0)
    narrow = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2}
    rows = 64 if device.is_cpu else 960
    long_tailed = np.exp(rng.normal(np.log(40), 1.6, rows)).clip(4, MAX_LENGTH).astype(np.int64)
    workloads = {"short": (rng.integers(6, 30, rows), [32]), "long": (long_tailed, [32, 16, 8])}
    cases = [(name, rung) for name in workloads for rung in ("lora", "full-ft")]
    with tempfile.TemporaryDirectory() as scratch:
        model, best = write_model(Path(scratch), "modernbert", **narrow if device.is_cpu else {}), {}
        rows_a_second(f"{SAMPLERS[0]}:32", "full-ft", corpus_of(workloads["short"][0][:64]), model)  # loads the kernels
        for name, rung in cases:  # Trainer's turns all come first, since ours changes a function of transformers
            found, (lengths, sizes) = {}, workloads[name]
            for side in (f"{sampler}:{size}" for sampler in SAMPLERS for size in sizes):
                try:
                    found[side] = rows_a_second(side, rung, corpus_of(lengths), model)
                except (ValueError, RuntimeError) as error:  # it does not fit, or this transformers lacks the sampler
                    print(f"{name} texts, {rung}: Trainer cannot do {side} ({in_brief(error)[:80]})")
            best[name, rung] = max(found.items(), key=lambda each: each[1])
        for name, rung in cases:
            ours, (side, theirs) = (
                rows_a_second("rungway", rung, corpus_of(workloads[name][0]), model),
                best[name, rung],
            )
            against = f"{theirs:,.0f} for Trainer at its best ({side}): {ours / theirs:.2f}x"
            print(f"{device.name}, {name} texts, {rung}: {ours:,.0f} rows/s, against {against}", flush=True)


if __name__ == "__main__":
    main()
