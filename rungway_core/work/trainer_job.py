"""What every job for the trainer has in common: its code, its packages, the run's data, and the ways it fails."""

import os
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import trainer
from leasing.manifest import Manifest
from providers.job import Files, Job, files_under
from providers.protocol import Offer
from rungway_core.errors import JobError, TransientJobError, how_it_ended
from rungway_core.runs.run import DATA_FOLDER, Run
from trainer.errors import SetupError
from trainer.rungs.table import RUNGS
from trainer.spec import MODEL_FOLDER, ModelRef, TrainSpec

# `kernels` is how transformers fetches a prebuilt flash-attention kernel, where one exists for the machine.
PINNED = (
    "transformers", "tokenizers", "peft", "accelerate", "safetensors", "huggingface-hub", "kernels", "scikit-learn",
    "scipy", "numpy", "pyarrow",
)  # fmt: skip
HUB_SECRETS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")


def trainer_packages() -> list[str]:
    """Pinned to what is installed here, so that a model loads at home as it was saved. torch is the machine's own."""
    pins = []
    for name in PINNED:
        with suppress(PackageNotFoundError):
            pins.append(f"{name}=={version(name)}")
    return [*pins, "torch>=2.8,<2.15"]


def spec_for(run: Run, rung: str, **changes: Any) -> TrainSpec:
    training = run.training
    spec = TrainSpec(
        rung=rung,
        cells=training.cells,
        model_cell=training.cells[0].name,
        labels=training.labels,
        text_column=training.text_column,
        model=None if RUNGS[rung].local else training.model,
        recipe=training.experiment.recipe,
        batch_table={},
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
    if model and model.is_folder and offer.remote:
        files = files | files_under(Path(model.name), f"inputs/{MODEL_FOLDER}", "*")
    for name, spec in specs.items():
        files = files | {f"inputs/{name}": replace(spec, batch_table=run.config.batch_table).dumps().encode()}
    code = files_under(Path(trainer.__file__).parent, "code/trainer", "**/*.py")
    return Job(
        units=units,
        command=["-m", "trainer"],
        in_python=True,
        packages=trainer_packages(),
        files=code | files_under(run.path / DATA_FOLDER, "inputs") | files,
        env={"HF_HUB_DISABLE_TELEMETRY": "1", "RUNGWAY_RENTED": str(int(offer.rented))},
        secrets={name: os.environ[name] for name in HUB_SECRETS if name in os.environ},
        # scikit-learn is silent while it fits, however long that takes.
        no_progress_s=run.config.no_progress_minutes * 60 if model else None,
    )


def judge_trainer(name: str, manifest: Manifest, log: str) -> None:
    if manifest.outcome == "out-of-memory":
        advice = "Lower recipe.max_length, or add a batch_table row with a smaller per_device and resume."
        raise JobError(f"{name} ran out of memory and was killed by the system. {advice}")
    if manifest.outcome == "failed" and manifest.error:
        kind = {"setup": SetupError, "transient": TransientJobError}.get(manifest.error.kind, JobError)
        raise kind(f"{name} failed: {manifest.error.message}\nIts log: {log}")
    if manifest.outcome == "failed":
        raise TransientJobError(f"The trainer of {name} {how_it_ended(manifest.exit_code)}. Its log: {log}")
