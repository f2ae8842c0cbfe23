"""What every job for the trainer has in common: its code, its packages, the run's data, and the ways it fails."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from rungway import trainer
from rungway.data.sheets.teacher_facts import TeacherFacts
from rungway.errors import JobError, TransientJobError
from rungway.failures import how_it_ended
from rungway.jobs.demand import Compute, Demand
from rungway.jobs.run import DATA_FOLDER, Run
from rungway.ladder.estimates import Sample, least_memory_gb, read_history, stored_gb
from rungway.ladder.record import training_of
from rungway.ladder.rows import UNLABELLED_FILE
from rungway.leasing.manifest import Manifest
from rungway.providers import torch_range
from rungway.providers.job import Files, Job, files_under
from rungway.providers.protocol import Offer, Provider
from rungway.providers.registry import PROVIDERS
from rungway.trainer.errors import SetupError
from rungway.trainer.memory import MOST_ON_A_GPU
from rungway.trainer.model_folders import find_folder
from rungway.trainer.rungs.table import RUNGS, Rung
from rungway.trainer.runtime.model_spec import ModelRef
from rungway.trainer.spec import MODEL_FOLDER, TrainSpec

# `kernels` is how transformers fetches a prebuilt flash-attention kernel, where one exists for the machine.
PINNED = (
    "transformers", "tokenizers", "peft", "accelerate", "safetensors", "huggingface-hub", "kernels", "scipy", "numpy",
    "pyarrow", "joblib", "threadpoolctl",
)  # fmt: skip


class TrainerDemand(Demand):
    """What the trainer asks of a machine: a torch that it runs on, enough memory, and room for its checkpoints."""

    rung: Rung | None = None
    """A smoke run has none, since it is there to find out what fits."""
    trials = 1

    @property
    def is_always_local(self) -> bool:
        return bool(self.rung and self.rung.local)

    @property
    def compute(self) -> Compute:
        return [self._with_room(entry) for entry in super().compute]

    @cached_property
    def history(self) -> list[Sample]:
        return read_history(self.run.project)

    def offers_of(self, provider: Provider) -> list[Offer]:
        image = getattr(provider.settings, "image", None)
        if image:
            torch_range.check_tag(image)
        return provider.offers()

    def unfit(self, offer: Offer) -> str | None:
        if self.rung is None or self.rung.local or not offer.memory_gb:
            return None
        size = training_of(self.run).size
        needed_gb = least_memory_gb(size, self.rung) if size else 0
        if needed_gb > offer.memory_gb:
            return f"too small: {self.rung.name} needs over {needed_gb:.0f} GB, and it has {offer.memory_gb}"
        return None

    def _with_room(self, entry: dict[str, Any]) -> dict[str, Any]:
        """A volume or disk that is left at its default size grows to hold the job's checkpoints."""
        if self.rung is None:
            return entry
        training = training_of(self.run)
        if training.size is None:
            return entry
        most_at_once = entry.get("gpus", 1) * (self.run.config.cells_per_gpu or MOST_ON_A_GPU)
        cells_at_once = min(self.trials * len(training.cells), most_at_once)
        volume_gb = stored_gb(training.size, self.rung, cells_at_once)
        # The disk also has the checkpoints that are being written, the base model and the packages.
        needed = {"volume_gb": volume_gb, "disk_gb": 2 * volume_gb + 10}
        fields = PROVIDERS[entry["provider"]].settings.model_fields
        at_default = [key for key in needed if key in fields and entry[key] == fields[key].default]
        return entry | {key: max(entry[key], needed[key]) for key in at_default}


def rung_of(demand: Demand) -> Rung | None:
    return demand.rung if isinstance(demand, TrainerDemand) else None


def trainer_packages() -> list[str]:
    """They are pinned to what is installed here, so that a model loads as it was saved. torch is the machine's own."""
    pins = []
    for name in PINNED:
        with suppress(PackageNotFoundError):
            pins.append(f"{name}=={version(name)}")
    return [*pins, torch_range.REQUIREMENT]


def spec_for(run: Run, rung: str, **changes: Any) -> TrainSpec:
    training = training_of(run)
    spec = TrainSpec(
        rung=rung,
        cells=training.cells,
        model_cell=training.cells[0].name,
        labels=training.labels,
        inputs=training.inputs,
        model=None if RUNGS[rung].local else training.model,
        recipe=training.recipe_of(rung),
        batch_table={},
        pooling=training.pooling,
        scale=training.scale,
        windowing=training.windowing,
        provenance={
            **run.record.model_dump(include={"run_id", "git_commit", "git_dirty"}),
            "data_sha256": training.data_sha256,
            "rungway": version("rungway"),
            "model_labels": _model_labels(training.teacher),
        },
    )
    return replace(spec, **changes)


def _model_labels(teacher: TeacherFacts | None) -> dict[str, Any] | None:
    if teacher is None or not teacher.rows:
        return None
    return {"teacher": teacher.name, "rows": teacher.rows, "scores_are_agreement": teacher.scores_are_agreement}


def trainer_job(
    run: Run, offer: Offer, model: ModelRef | None, units: list[str], specs: dict[str, TrainSpec], files: Files
) -> Job:
    """The keys of `specs` are the names of their files."""
    if model and model.is_folder:
        folder, unchanged = find_folder(model, near=run.path)
        if not unchanged:
            raise SetupError(
                f"The base model {folder} has changed since the run began. Restore it, or start a new run."
            )
        model = replace(model, name=str(folder))
        if offer.remote:
            files = files | files_under(folder, f"inputs/{MODEL_FOLDER}", "*")
    machine: dict[str, Any] = {"batch_table": run.config.batch_table, "cells_per_gpu": run.config.cells_per_gpu}
    for name, spec in specs.items():
        files = files | {f"inputs/{name}": replace(spec, model=model, **machine).dumps().encode()}
    return replace(
        bare_trainer_job(offer, units, _stored_inputs(run) | files),
        secrets=hub_secrets(model),
        # A linear fit is silent, however long it takes.
        no_progress_s=run.config.no_progress_minutes * 60 if model else None,
    )


def bare_trainer_job(offer: Offer, units: list[str], files: Files) -> Job:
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
            "RUNGWAY_WANTS_GPU": _need_for_a_gpu(offer),
        },
    )


def _need_for_a_gpu(offer: Offer) -> str:
    """The trainer refuses to run on the CPU where a GPU is paid for, or several were asked for."""
    if offer.gpu and (offer.hourly_usd or offer.gpu_count > 1):
        return "required"
    return "expected" if offer.gpu or offer.remote else ""


def hub_secrets(model: ModelRef | None) -> dict[str, str]:
    """The Hub's token, from a variable or a login, is sent only to a machine that has to download the model."""
    from huggingface_hub import get_token

    if model is None or model.is_folder:
        return {}
    token = get_token()
    return {"HF_TOKEN": token} if token else {}


def judge_trainer(name: str, manifest: Manifest, log: str) -> None:
    if manifest.outcome == "out-of-memory":
        advice = "Give the host more memory, lower cells_per_gpu or recipe.max_length, or choose a smaller model."
        raise JobError(f"{name} ran out of memory and was killed by the system. {advice}")
    if manifest.outcome == "failed" and manifest.error:
        kind = {"setup": SetupError, "transient": TransientJobError}.get(manifest.error.kind, JobError)
        raise kind(f"{name} failed: {manifest.error.message}\nIts log: {log}")
    if manifest.outcome == "failed":
        raise TransientJobError(f"The trainer of {name} {how_it_ended(manifest.exit_code)}. Its log: {log}")


def _stored_inputs(run: Run) -> dict[str, Any]:
    """No job needs the unlabelled texts, so they never leave this machine."""
    files = files_under(run.path / DATA_FOLDER, "inputs")
    return {name: file for name, file in files.items() if name != f"inputs/{UNLABELLED_FILE}"}
