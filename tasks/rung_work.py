"""One rung of a run, as a job for the trainer."""

import os
import signal
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import trainer
from leasing.folders import RunFolder
from leasing.manifest import Manifest
from ledger.leases import Lease
from providers.job import Job, files_under
from providers.protocol import Offer
from tasks.errors import ConfigError, JobError, TransientJobError
from tasks.runs import Training, find_run
from tasks.settings import Execution, Experiment
from tasks.training_run import DATA_FOLDER, draft_run
from trainer.errors import SetupError
from trainer.spec import MODEL_FOLDER, RECORD_FILE, SPEC_FILE, Cell, TrainSpec, cell_folder

# Far below what the hardware can do. A reservation only has to be enough; what is not used is freed.
SLOW_CPU_FLOPS, SLOW_GPU_FLOPS = 2e10, 5e12
CHARACTERS_PER_TOKEN = 3
START_UP_S = 120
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


def unfinished_cells(folder: RunFolder, training: Training, rung: str) -> list[Cell]:
    outputs = folder.outputs(rung)
    return [cell for cell in training.cells if not (cell_folder(outputs, cell.name) / RECORD_FILE).exists()]


def padded_seconds(training: Training, rung: str, cells: int, offer: Offer) -> float:
    fitting = cells * training.rows * len(training.labels) * 1e-4
    if rung == "classical-floor":
        return START_UP_S + fitting + cells * training.characters * 1e-5
    recipe = training.experiment.recipe
    tokens = min(training.characters / CHARACTERS_PER_TOKEN, training.rows * recipe.max_length)
    passes = 1 if rung == "frozen-probe" else 1 + 3 * cells * recipe.epochs  # a backward pass costs two forward
    flops = 2 * training.model_parameters * tokens * passes
    return offer.shortest_s + START_UP_S + fitting + flops / (SLOW_GPU_FLOPS if offer.gpu else SLOW_CPU_FLOPS)


class RungWork:
    resumable = True
    image: str | None = None

    def __init__(
        self, folder: RunFolder, rung: str, experiment: Experiment, execution: Execution, overrides: dict[str, Any]
    ) -> None:
        self.target, self.batch_table = rung, execution.batch_table
        self._folder, self._experiment, self._execution, self._overrides = folder, experiment, execution, overrides

    def prepare(self) -> None:
        self._record = find_run(self._folder) or draft_run(self._experiment).create(self._folder, self._overrides)
        training = self._record.training
        if training is None or self.target not in training.experiment.rungs:
            raise ConfigError(f"Run {self._folder.run_id} has no {self.target} rung. Start a new run for it.")
        self._training = training

    def unfinished(self, leases: list[Lease]) -> list[str]:
        return [cell.name for cell in self._cells()]

    def job(self, offer: Offer, leases: list[Lease]) -> Job:
        training, record, neural = self._training, self._record, self.target != "classical-floor"
        spec = TrainSpec(
            rung=self.target,
            cells=self._cells(),
            model_cell=training.cells[0].name,
            labels=training.labels,
            text_column=training.text_column,
            model=training.model if neural else None,
            recipe=training.experiment.recipe,
            batch_table=self._execution.batch_table,
            provenance={
                **record.model_dump(include={"run_id", "git_commit", "git_dirty"}),
                "data_sha256": training.data_sha256,
                "rungway": version("rungway"),
            },
        )
        model = spec.model
        travels = offer.remote and model is not None and model.is_folder
        return Job(
            units=[cell.name for cell in spec.cells],
            command=["-m", "trainer"],
            in_python=True,
            packages=trainer_packages(),
            files={
                **files_under(Path(trainer.__file__).parent, "code/trainer", "*.py"),
                **files_under(self._folder.path / DATA_FOLDER, "inputs"),
                **files_under(self._folder.checkpoints(self.target), "checkpoints"),
                **(files_under(Path(model.name), f"inputs/{MODEL_FOLDER}", "*") if travels and model else {}),
                f"inputs/{SPEC_FILE}": spec.dumps().encode(),
            },
            env={"HF_HUB_DISABLE_TELEMETRY": "1", "RUNGWAY_RENTED": str(int(offer.rented))},
            secrets={name: os.environ[name] for name in HUB_SECRETS if name in os.environ},
            # scikit-learn is silent while it fits, however long that takes.
            no_progress_s=self._execution.no_progress_minutes * 60 if neural else None,
        )

    def needs_s(self, offer: Offer) -> float:
        return padded_seconds(self._training, self.target, len(self._cells()), offer)

    def failure(self, manifest: Manifest, log: str) -> Exception | None:
        see = f"Its log: {log}"
        if manifest.outcome == "out-of-memory":
            advice = "Lower recipe.max_length, or add a batch_table row with a smaller per_device and resume."
            return JobError(f"{self.target} ran out of memory and was killed by the system. {advice}")
        if manifest.outcome != "failed":
            return None
        if manifest.error:
            kind = {"setup": SetupError, "transient": TransientJobError}.get(manifest.error.kind, JobError)
            return kind(f"{self.target} failed: {manifest.error.message}\n{see}")
        code = manifest.exit_code or 0
        ended = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return TransientJobError(f"The trainer of {self.target} {ended}. {see}")

    def _cells(self) -> list[Cell]:
        return unfinished_cells(self._folder, self._training, self.target)
