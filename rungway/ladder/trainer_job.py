"""What every job for the trainer has in common: its code, its packages, the run's data, and the ways it fails."""

from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from rungway import trainer
from rungway.errors import JobError, TransientJobError
from rungway.jobs.failures import how_it_ended
from rungway.jobs.run import DATA_FOLDER, Run
from rungway.leasing.manifest import Manifest
from rungway.providers import torch_range
from rungway.providers.job import Files, Job, files_under
from rungway.providers.protocol import Offer
from rungway.trainer.errors import SetupError
from rungway.trainer.model_folders import find_folder
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.model_spec import ModelRef
from rungway.trainer.spec import MODEL_FOLDER, TrainSpec

# `kernels` is how transformers fetches a prebuilt flash-attention kernel, where one exists for the machine.
PINNED = (
    "transformers", "tokenizers", "peft", "accelerate", "safetensors", "huggingface-hub", "kernels", "scikit-learn",
    "scipy", "numpy", "pyarrow",
)  # fmt: skip


def trainer_packages() -> list[str]:
    """Pinned to what is installed here, so that a model loads at home as it was saved. torch is the machine's own."""
    pins = []
    for name in PINNED:
        with suppress(PackageNotFoundError):
            pins.append(f"{name}=={version(name)}")
    return [*pins, torch_range.REQUIREMENT]


def spec_for(run: Run, rung: str, **changes: Any) -> TrainSpec:
    training = run.training
    spec = TrainSpec(
        rung=rung,
        cells=training.cells,
        model_cell=training.cells[0].name,
        labels=training.labels,
        text_column=training.text_column,
        model=None if RUNGS[rung].local else training.model,
        recipe=training.recipe_of(rung),
        batch_table={},
        pooling=training.pooling,
        inputs=asdict(training.inputs) if training.inputs else None,
        provenance={
            **run.record.model_dump(include={"run_id", "git_commit", "git_dirty"}),
            "data_sha256": training.data_sha256,
            "rungway": version("rungway"),
        },
    )
    return replace(spec, **changes)


def trainer_job(
    run: Run, offer: Offer, model: ModelRef | None, units: list[str], specs: dict[str, TrainSpec], files: Files
) -> Job:
    """`specs` are by the names of their files."""
    if model and model.is_folder:
        folder, unchanged = find_folder(model, near=run.path)
        if not unchanged:
            raise SetupError(f"The base model {folder} has changed since the run began. Restore it, or start anew.")
        model = replace(model, name=str(folder))
        files = files | (files_under(folder, f"inputs/{MODEL_FOLDER}", "*") if offer.remote else {})
    machine: dict[str, Any] = {"batch_table": run.config.batch_table, "cells_per_gpu": run.config.cells_per_gpu}
    for name, spec in specs.items():
        files = files | {f"inputs/{name}": replace(spec, model=model, **machine).dumps().encode()}
    return replace(
        bare_trainer_job(offer, units, files_under(run.path / DATA_FOLDER, "inputs") | files),
        secrets=hub_secrets(model),
        # scikit-learn is silent while it fits, however long that takes.
        no_progress_s=run.config.no_progress_minutes * 60 if model else None,
    )


def bare_trainer_job(offer: Offer, units: list[str], files: Files) -> Job:
    paid_or_asked = offer.gpu and (offer.hourly_usd or offer.gpu_count > 1)
    return Job(
        units=units,
        command=["-m", "trainer"],
        in_python=True,
        packages=trainer_packages(),
        files=files_under(Path(trainer.__file__).parent, "code/trainer", "**/*.py") | files,
        env={
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "RUNGWAY_RENTED": str(int(offer.rented)),
            "RUNGWAY_GPU_COUNT": str(offer.gpu_count if offer.gpu else 0),
            "RUNGWAY_WANTS_GPU": "required" if paid_or_asked else "expected" if offer.gpu or offer.remote else "",
        },
    )


def hub_secrets(model: ModelRef | None) -> dict[str, str]:
    """The token that passed preflight, be it a variable or a login, goes only with a model that is to be fetched."""
    from huggingface_hub import get_token

    return {"HF_TOKEN": token} if model and not model.is_folder and (token := get_token()) else {}


def judge_trainer(name: str, manifest: Manifest, log: str) -> None:
    if manifest.outcome == "out-of-memory":
        advice = "Give the host more memory, lower cells_per_gpu or recipe.max_length, or choose a smaller model."
        raise JobError(f"{name} ran out of memory and was killed by the system. {advice}")
    if manifest.outcome == "failed" and manifest.error:
        kind = {"setup": SetupError, "transient": TransientJobError}.get(manifest.error.kind, JobError)
        raise kind(f"{name} failed: {manifest.error.message}\nIts log: {log}")
    if manifest.outcome == "failed":
        raise TransientJobError(f"The trainer of {name} {how_it_ended(manifest.exit_code)}. Its log: {log}")
