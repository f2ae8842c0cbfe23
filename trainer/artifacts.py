"""What a trained cell leaves behind. Each folder appears whole or not at all.

- `predictions-epoch-N.parquet` has the columns row, split, label, prediction, and a prob_LABEL for each label. In
  multi-label data, label and prediction are lists.
- `log.jsonl` has a line for each step, and an `adjusted` line when the attention path or the micro-batches change.
- `record.json` has what it takes to repeat the cell, with the value that was used for each setting of the recipe.
- `metrics.json`, which `scoring.py` adds, has the validation and test scores, or null where the cell has no such rows.
"""

import json
import os
import platform
import shutil
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from . import versions
from .corpus import Corpus
from .data import CellRows, Trained
from .model_format import write_spec
from .replacing import whole
from .runtime.model_spec import EncoderSpec, ModelSpec
from .runtime.outputs import Matrix, Targets
from .spec import DENSE_FILE, RECORD_FILE, TrainSpec, cell_folder, predictions_file

LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "safetensors", "scipy", "numpy", "pyarrow")


def write_cell(inputs: Path, outputs: Path, spec: TrainSpec, corpus: Corpus, rows: CellRows, trained: Trained) -> None:
    """The cell's folder comes last, because it marks the cell as done. Its scores are left for after teardown."""
    thresholds = [corpus.thresholds_from(rows.validation, probabilities) for probabilities in trained.probabilities]
    record = _record(spec, rows, trained) | {"thresholds": thresholds[-1]}
    if rows.cell.name == spec.model_cell:
        with whole(outputs / "model") as folder:
            folder.mkdir()
            trained.save_model(folder)
            if spec.pooling.dense_layers:
                shutil.copy(inputs / DENSE_FILE, folder)
            encoder = None
            if spec.model:
                encoder = EncoderSpec(spec.model, trained.details["max_length"], spec.pooling, trained.windowing)
            model = ModelSpec(
                spec.rung, corpus.task.name, spec.labels, spec.inputs, thresholds[-1], encoder, scale=spec.scale
            )
            write_spec(folder, model)

    with whole(cell_folder(outputs, rows.cell.name)) as folder:
        folder.mkdir()
        for epoch, probabilities in enumerate(trained.probabilities, start=1):
            predicted = corpus.task.decide(probabilities, thresholds[epoch - 1])
            table = predictions_table(corpus, rows, probabilities, predicted)
            pq.write_table(table, folder / predictions_file(epoch))
        (folder / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in trained.log))
        write_json(folder / RECORD_FILE, record)


def describe_host() -> dict[str, Any]:
    releases = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            releases[library] = version(library)
    return {"versions": releases, "host": {"platform": platform.platform(), "cpu": _cpu_name(), "cpus": os.cpu_count()}}


def write_json(path: Path, content: dict[str, Any]) -> None:
    with whole(path) as partial:
        partial.write_text(json.dumps({versions.KEY: versions.RECORD, **content}, indent=2, allow_nan=False) + "\n")


def predictions_table(corpus: Corpus, rows: CellRows, probabilities: Matrix, predicted: Targets) -> pa.Table:
    task = corpus.task
    kind = pa.array([task.only("0")]).type  # rows that have no label would leave Arrow guessing
    return pa.table(
        {
            "row": rows.scored,
            "split": pa.array(["validation"] * len(rows.validation) + ["test"] * len(rows.test), pa.string()),
            "label": pa.array(task.names(corpus.targets[rows.scored]), kind),
            "prediction": pa.array(task.names(predicted), kind),
            **{f"prob_{label}": probabilities[:, index] for index, label in enumerate(corpus.labels)},
        }
    )


def probabilities_in(predictions: pa.Table, labels: list[str]) -> Matrix:
    return np.stack([predictions[f"prob_{label}"].to_numpy() for label in labels], axis=1)


def _record(spec: TrainSpec, rows: CellRows, trained: Trained) -> dict[str, Any]:
    return {
        "rung": spec.rung,
        "cell": rows.cell.name,
        "seed": rows.cell.seed,
        "fold": rows.cell.fold,
        "group": rows.cell.group,
        "rows": {"train": len(rows.train), "validation": len(rows.validation), "test": len(rows.test)},
        "predictions": predictions_file(len(trained.probabilities)),
        "train_rows_seen": trained.rows_seen,
        "train_seconds": trained.seconds,
        **describe_host(),
        **trained.details,
        "model": asdict(spec.model) if spec.model else None,
        "pooling": asdict(spec.pooling) if spec.model else None,
        "windowing": asdict(trained.windowing) if spec.model else None,
        "inputs": asdict(spec.inputs),
        "recipe": asdict(spec.recipe),
        **spec.provenance,
    }


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
