"""One side of one speed comparison, in a process of its own. Prints its seconds and peak memory as JSON.

Needs only the trainer's packages, and sentence-transformers for the side of that name.
"""

import argparse
import csv
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rungway.trainer.context import JobContext
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import CellRows
from rungway.trainer.device import find_device
from rungway.trainer.recipe import EFFECTIVE_BATCH, Recipe
from rungway.trainer.runtime.model_spec import ModelRef
from rungway.trainer.spec import Cell, TrainSpec
from rungway.trainer.task import SingleLabel

SEEDS, FOLDS = 3, 4
PROBE_EPOCHS = 2


def read_corpus(path: Path) -> Corpus:
    with path.open(encoding="utf-8", newline="") as file:
        texts, names = zip(*((row["text"], row["label"]) for row in csv.DictReader(file)), strict=True)
    labels = sorted(set(names))
    return Corpus(list(texts), np.array([labels.index(name) for name in names]), SingleLabel(labels))


def cross_validation(corpus: Corpus) -> list[CellRows]:
    cells = []
    for seed in range(SEEDS):
        fold_of = np.random.default_rng(seed).permutation(len(corpus.texts)) % FOLDS
        for fold in range(FOLDS):
            train, test = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
            cells.append(CellRows(Cell(f"{seed}-{fold}", seed), train, test[:0], test))
    return cells


def rungway(asked: argparse.Namespace, corpus: Corpus, scratch: Path) -> float:
    from rungway.trainer.checkpoint import Progress
    from rungway.trainer.loading import load_tokenizer
    from rungway.trainer.neural import NeuralTrainer
    from rungway.trainer.tokens import Tokens, tokens_file

    torch.backends.mkldnn.enabled = asked.side != "rungway-mkl"
    recipe, tokenizer = Recipe(epochs=1, max_length=asked.max_length), load_tokenizer(asked.model, None)
    started = time.perf_counter()
    Tokens.of(tokenizer, corpus.texts, asked.max_length).save(scratch / tokens_file(asked.max_length))
    tokenising_s = time.perf_counter() - started
    spec = TrainSpec(asked.rung, [], "", corpus.labels, "text", ModelRef(asked.model, "main"), recipe, {}, {})
    rung = NeuralTrainer(spec, corpus, JobContext(scratch, scratch, scratch, scratch / "events"))
    if asked.rung == "frozen-probe":
        import sklearn.linear_model  # noqa: F401  # no side is timed on its imports

        started = time.perf_counter()
        for rows in cross_validation(corpus):
            rung.probe.train(rows)
        return time.perf_counter() - started + tokenising_s

    everything, head = np.arange(len(corpus.texts)), rung.random_head()  # as Trainer's side starts
    loop, progress = rung.loop(CellRows(Cell("all", 0), everything, everything[:0], everything[:0]), head), Progress()
    started = time.perf_counter()
    while progress.step < loop.schedule.steps:
        loop.step(progress)
    rung.device.synchronise()
    return time.perf_counter() - started


def stock_trainer(asked: argparse.Namespace, corpus: Corpus, scratch: Path) -> float:
    """For the probe, it trains and scores the first `--cells` of the twelve, which are all the same size."""
    import peft
    import transformers

    sampler, per_device, *attention = asked.side.split(":")
    tokenizer, precision = transformers.AutoTokenizer.from_pretrained(asked.model), find_device().precision
    encoded = tokenizer(corpus.texts, truncation=True, max_length=asked.max_length)["input_ids"]
    examples = [{"input_ids": ids, "labels": int(target)} for ids, target in zip(encoded, corpus.targets, strict=True)]
    probing, everything, seconds = asked.rung == "frozen-probe", np.arange(len(examples)), 0.0
    cells = [(rows.train, rows.test) for rows in cross_validation(corpus)[: asked.cells]]
    for train, test in cells if probing else [(everything, everything[:0])]:
        classifier = transformers.AutoModelForSequenceClassification
        model = classifier.from_pretrained(asked.model, num_labels=len(corpus.labels), dtype=torch.float32)
        for path in attention:
            model.set_attn_implementation(path)
        model.base_model.requires_grad_(not probing)
        if asked.rung == "lora":
            recipe = Recipe()
            shape: dict[str, Any] = {"r": recipe.lora_r, "lora_alpha": recipe.lora_alpha}
            lora = peft.LoraConfig(
                **shape, lora_dropout=recipe.lora_dropout, target_modules="all-linear", task_type="SEQ_CLS"
            )
            model = peft.get_peft_model(model, lora)
        arguments = transformers.TrainingArguments(
            str(scratch),
            num_train_epochs=PROBE_EPOCHS if probing else 1,
            per_device_train_batch_size=int(per_device),
            gradient_accumulation_steps=EFFECTIVE_BATCH // int(per_device),
            train_sampling_strategy=sampler,
            learning_rate=Recipe.learning_rate,
            weight_decay=Recipe.weight_decay,
            bf16=precision == "bf16",
            fp16=precision == "fp16",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        collator = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)
        rows: Any = [examples[row] for row in train]
        trainer = transformers.Trainer(model, arguments, collator, rows)
        with find_device().autocast():  # our side has warmed its kernels too, in choosing its attention
            model(**{name: each.to(model.device) for name, each in collator(rows[:3]).items()}).loss.backward()
        model.zero_grad()
        started = time.perf_counter()
        trainer.train()
        if len(test):
            scored: Any = [examples[row] for row in test]
            trainer.predict(scored)
        seconds += time.perf_counter() - started
    return seconds * SEEDS * FOLDS / len(cells) if probing else seconds


def sentence_transformers(asked: argparse.Namespace, corpus: Corpus, scratch: Path) -> float:
    """As its users would: embed once, then a logistic regression for each cell."""
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    model = SentenceTransformer(asked.model)
    model.max_seq_length = asked.max_length
    started = time.perf_counter()
    vectors = model.encode(corpus.texts)
    for rows in cross_validation(corpus):
        fitted = LogisticRegression(C=Recipe.probe_c, class_weight="balanced", max_iter=5000)
        fitted.fit(vectors[rows.train], corpus.targets[rows.train]).predict_proba(vectors[rows.test])
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "side", help="rungway, rungway-mkl, sentence-transformers, or Trainer's SAMPLER:ROWS[:ATTENTION]"
    )
    parser.add_argument("rung")
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--max-length", type=int, required=True)
    parser.add_argument("--cells", type=int, default=SEEDS * FOLDS)
    asked = parser.parse_args()
    side: Callable[[argparse.Namespace, Corpus, Path], float] = stock_trainer
    if ":" not in asked.side:
        side = rungway if asked.side.startswith("rungway") else sentence_transformers
    with tempfile.TemporaryDirectory() as scratch:
        seconds = side(asked, read_corpus(asked.data), Path(scratch))
    print(json.dumps({"seconds": seconds, "peak_mb": find_device().peak_memory_mb()}))


if __name__ == "__main__":
    main()
