"""What every job for the trainer has in common: its code, its packages, the run's data, and the ways it fails."""

import os
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import trainer
from leasing.folders import RunFolder
from leasing.manifest import Manifest
from providers.job import Job, files_under
from providers.protocol import Offer
from rungway_core.config.settings import Execution
from rungway_core.errors import JobError, TransientJobError, how_it_ended
from rungway_core.runs.run import RunRecord
from rungway_core.runs.training_data import DATA_FOLDER
from trainer.errors import SetupError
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
    return [*pins, "torch>=2.8"]


def spec_for(record: RunRecord, rung: str, execution: Execution) -> TrainSpec:
    training = record.training
    assert training is not None
    return TrainSpec(
        rung=rung,
        cells=training.cells,
        model_cell=training.cells[0].name,
        labels=training.labels,
        text_column=training.text_column,
        model=None if rung == "classical-floor" else training.model,
        recipe=training.experiment.recipe,
        batch_table=execution.batch_table,
        provenance={
            **record.model_dump(include={"run_id", "git_commit", "git_dirty"}),
            "data_sha256": training.data_sha256,
            "rungway": version("rungway"),
        },
    )


def trainer_job(
    folder: RunFolder, offer: Offer, model: ModelRef | None, units: list[str], files: dict[str, Path | bytes]
) -> Job:
    if model and model.is_folder and offer.remote:
        files = files | files_under(Path(model.name), f"inputs/{MODEL_FOLDER}", "*")
    return Job(
        units=units,
        command=["-m", "trainer"],
        in_python=True,
        packages=trainer_packages(),
        files={
            **files_under(Path(trainer.__file__).parent, "code/trainer", "**/*.py"),
            **files_under(folder.path / DATA_FOLDER, "inputs"),
            **files,
        },
        env={"HF_HUB_DISABLE_TELEMETRY": "1", "RUNGWAY_RENTED": str(int(offer.rented))},
        secrets={name: os.environ[name] for name in HUB_SECRETS if name in os.environ},
    )


def trainer_failure(name: str, manifest: Manifest, log: str) -> Exception | None:
    if manifest.outcome == "out-of-memory":
        advice = "Lower recipe.max_length, or add a batch_table row with a smaller per_device and resume."
        return JobError(f"{name} ran out of memory and was killed by the system. {advice}")
    if manifest.outcome != "failed":
        return None
    if manifest.error:
        kind = {"setup": SetupError, "transient": TransientJobError}.get(manifest.error.kind, JobError)
        return kind(f"{name} failed: {manifest.error.message}\nIts log: {log}")
    return TransientJobError(f"The trainer of {name} {how_it_ended(manifest.exit_code)}. Its log: {log}")
