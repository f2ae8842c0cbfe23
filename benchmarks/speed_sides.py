"""One side of one speed comparison, in a process of its own. Prints its seconds and peak memory as JSON.

Needs only the trainer's packages, and sentence-transformers for the side of that name.
"""

import argparse
import csv
import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rungway.trainer.context import JobContext
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import CellRows
from rungway.trainer.device import find_device
from rungway.trainer.recipe import EFFECTIVE_BATCH, Recipe
from rungway.trainer.runtime.inputs import Inputs
from rungway.trainer.runtime.model_spec import ModelRef
from rungway.trainer.spec import Cell, TrainSpec
from rungway.trainer.task import SingleLabel

SEEDS = 3
FOLDS = 4
PROBE_EPOCHS = 2


@dataclass(frozen=True)
class Case:
    side: str
    rung: str
    model: str
    max_length: int
    cells: int = SEEDS * FOLDS
    """How many of the probe's cells Trainer is timed on."""


def read_corpus(path: Path) -> Corpus:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    texts = [row["text"] for row in rows]
    names = [row["label"] for row in rows]
    labels = sorted(set(names))
    return Corpus(texts, np.array([labels.index(name) for name in names]), SingleLabel(labels))


def cross_validation(corpus: Corpus) -> list[CellRows]:
    cells = []
    for seed in range(SEEDS):
        fold_of = np.random.default_rng(seed).permutation(len(corpus.texts)) % FOLDS
        for fold in range(FOLDS):
            train = np.flatnonzero(fold_of != fold)
            test = np.flatnonzero(fold_of == fold)
            cells.append(CellRows(Cell(f"{seed}-{fold}", seed), train, test[:0], test))
    return cells


def rungway(case: Case, corpus: Corpus, scratch: Path) -> float:
    from rungway.trainer.checkpoint import Progress
    from rungway.trainer.loading import load_tokenizer
    from rungway.trainer.neural import NeuralTrainer
    from rungway.trainer.tokens import Tokens, tokens_file

    torch.backends.mkldnn.enabled = case.side != "rungway-mkl"  # type: ignore[assignment]
    recipe = Recipe(epochs=1, max_length=case.max_length)
    tokenizer = load_tokenizer(case.model, None)
    started = time.perf_counter()
    Tokens.of(tokenizer, corpus.texts, case.max_length).save(scratch / tokens_file(case.max_length))
    tokenising_s = time.perf_counter() - started
    spec = TrainSpec(case.rung, [], "", corpus.labels, Inputs(("text",)), ModelRef(case.model, "main"), recipe, {}, {})
    rung = NeuralTrainer(spec, corpus, JobContext(scratch, scratch, scratch, scratch / "events"))
    if case.rung == "frozen-probe":
        import sklearn.linear_model  # noqa: F401  # No side is timed on its imports.

        started = time.perf_counter()
        for rows in cross_validation(corpus):
            rung.probe.train(rows)
        return time.perf_counter() - started + tokenising_s

    everything = np.arange(len(corpus.texts))
    head = rung.random_head()  # Trainer's side starts from a random head too.
    loop = rung.loop(CellRows(Cell("all", 0), everything, everything[:0], everything[:0]), head)
    progress = Progress()
    started = time.perf_counter()
    while progress.step < loop.schedule.steps:
        loop.step(progress)
    rung.device.synchronise()
    return time.perf_counter() - started


def stock_trainer(case: Case, corpus: Corpus, scratch: Path) -> float:
    """For the probe, it times only the first `case.cells` of the twelve cells, which are all the same size."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(case.model)
    encoded = tokenizer(corpus.texts, truncation=True, max_length=case.max_length)["input_ids"]
    examples = [{"input_ids": ids, "labels": int(target)} for ids, target in zip(encoded, corpus.targets, strict=True)]
    collator = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)

    def seconds_for(train_rows: Any, test_rows: Any) -> float:
        model = _stock_model(case, len(corpus.labels))
        trainer = transformers.Trainer(model, _stock_arguments(case, scratch), collator, train_rows)
        # This warms the kernels, as our side does when it chooses its attention.
        with find_device().autocast():
            batch = {name: tensor.to(model.device) for name, tensor in collator(train_rows[:3]).items()}
            model(**batch).loss.backward()
        model.zero_grad()
        started = time.perf_counter()
        trainer.train()
        if test_rows:
            trainer.predict(test_rows)
        return time.perf_counter() - started

    if case.rung != "frozen-probe":
        return seconds_for(examples, [])
    cells = cross_validation(corpus)[: case.cells]
    seconds = 0.0
    for cell in cells:
        seconds += seconds_for([examples[row] for row in cell.train], [examples[row] for row in cell.test])
    return seconds * SEEDS * FOLDS / len(cells)


def _stock_model(case: Case, label_count: int) -> Any:
    import peft
    import transformers

    classifier = transformers.AutoModelForSequenceClassification
    model = classifier.from_pretrained(case.model, num_labels=label_count, dtype=torch.float32)
    _, _, *attention = case.side.split(":")
    if attention:
        model.set_attn_implementation(attention[0])
    model.base_model.requires_grad_(case.rung != "frozen-probe")
    if case.rung != "lora":
        return model
    recipe = Recipe()
    shape: dict[str, Any] = {"r": recipe.lora_r, "lora_alpha": recipe.lora_alpha}
    lora = peft.LoraConfig(**shape, lora_dropout=recipe.lora_dropout, target_modules="all-linear", task_type="SEQ_CLS")
    return peft.get_peft_model(model, lora)


def _stock_arguments(case: Case, scratch: Path) -> Any:
    import transformers

    sampler, per_device, *_ = case.side.split(":")
    precision = find_device().precision
    return transformers.TrainingArguments(
        str(scratch),
        num_train_epochs=PROBE_EPOCHS if case.rung == "frozen-probe" else 1,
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


def sentence_transformers(case: Case, corpus: Corpus, scratch: Path) -> float:
    """Does what its users would: it embeds the texts once, and fits a logistic regression for each cell."""
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    model = SentenceTransformer(case.model)
    model.max_seq_length = case.max_length
    started = time.perf_counter()
    vectors = model.encode(corpus.texts)
    for rows in cross_validation(corpus):
        fitted = LogisticRegression(C=Recipe.probe_c, class_weight="balanced", max_iter=5000)
        fitted.fit(vectors[rows.train], corpus.targets[rows.train]).predict_proba(vectors[rows.test])
    return time.perf_counter() - started


def seconds_of(case: Case, corpus: Corpus) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        if ":" in case.side:
            return stock_trainer(case, corpus, Path(scratch))
        if case.side.startswith("rungway"):
            return rungway(case, corpus, Path(scratch))
        return sentence_transformers(case, corpus, Path(scratch))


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
    options = parser.parse_args()
    case = Case(options.side, options.rung, options.model, options.max_length, options.cells)
    seconds = seconds_of(case, read_corpus(options.data))
    print(json.dumps({"seconds": seconds, "peak_mb": find_device().peak_memory_mb()}))


if __name__ == "__main__":
    main()
