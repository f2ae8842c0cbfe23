"""One rung of a run, as a job for the trainer."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from leasing.folders import RunFolder
from leasing.manifest import Manifest
from ledger.leases import Lease
from providers.job import Job, files_under
from providers.protocol import Offer
from rungway_core.config.settings import Execution, Experiment
from rungway_core.errors import ConfigError
from rungway_core.planning.estimates import Estimate, estimate, too_small
from rungway_core.planning.history import Sample, read_history
from rungway_core.runs.run import RunRecord, Training, find_run
from rungway_core.runs.training_data import DATA_FOLDER, draft_run
from rungway_core.work.base import Work
from rungway_core.work.trainer_job import spec_for, trainer_failure, trainer_job
from trainer.recipe import RUNGS
from trainer.spec import EMBEDDINGS_FILE, HEADS_FOLDER, METRICS_FILE, RECORD_FILE, SPEC_FILE, Cell, cell_folder


def unfinished_cells(folder: RunFolder, training: Training, rung: str, mark: str = METRICS_FILE) -> list[Cell]:
    """A cell is trained once it has its record, and finished once it has its scores."""
    outputs = folder.outputs(rung)
    return [cell for cell in training.cells if not (cell_folder(outputs, cell.name) / mark).exists()]


def untrained_cells(folder: RunFolder, training: Training, rung: str) -> list[Cell]:
    """Those that need a machine. The probe needs none once the texts are embedded."""
    embedded = (folder.outputs(rung) / EMBEDDINGS_FILE).exists()
    return [] if embedded else unfinished_cells(folder, training, rung, RECORD_FILE)


def finish_rung(folder: RunFolder, record: RunRecord, rung: str, go_on: Callable[[], bool] = lambda: True) -> None:
    assert record.training is not None
    if folder.outputs(rung).exists() and (cells := unfinished_cells(folder, record.training, rung)):
        from trainer.scoring import finish_cells  # scikit-learn, which a command's run never needs

        spec = replace(spec_for(record, rung, Execution()), cells=cells)
        finish_cells(spec, folder.path / DATA_FOLDER, folder.outputs(rung), go_on)


class RungWork(Work):
    def __init__(
        self, folder: RunFolder, rung: str, experiment: Experiment, execution: Execution, overrides: dict[str, Any]
    ) -> None:
        self.target = rung
        self._folder, self._experiment, self._execution, self._overrides = folder, experiment, execution, overrides
        self._record: RunRecord | None = None

    def prepare(self) -> None:
        self.use(find_run(self._folder) or draft_run(self._experiment).create(self._folder, self._overrides))

    def use(self, record: RunRecord) -> None:
        if record.kind != "ladder" or record.training is None or self.target not in record.training.experiment.rungs:
            raise ConfigError(f"Run {self._folder.run_id} has no {self.target} rung. Start a new run for it.")
        self._record, self._training = record, record.training

    def unfinished(self, leases: list[Lease]) -> list[str]:
        return [cell.name for cell in self._cells()]

    def job(self, offer: Offer, leases: list[Lease]) -> Job:
        assert self._record is not None
        spec = spec_for(self._record, self.target, self._execution)
        spec = replace(spec, cells=self._cells(), embed_only=self.target == "frozen-probe")
        files = files_under(self._folder.checkpoints(self.target), "checkpoints") | self._heads()
        job = trainer_job(self._folder, offer, spec.model, self.unfinished(leases), files)
        # scikit-learn is silent while it fits, however long that takes.
        patience_s = self._execution.no_progress_minutes * 60 if spec.model else None
        return replace(job, files=job.files | {f"inputs/{SPEC_FILE}": spec.dumps().encode()}, no_progress_s=patience_s)

    def failure(self, manifest: Manifest, log: str) -> Exception | None:
        return trainer_failure(self.target, manifest, log)

    def finish(self, go_on: Callable[[], bool]) -> None:
        if self._record:
            finish_rung(self._folder, self._record, self.target, go_on)

    def estimate(self, offer: Offer) -> Estimate:
        training = self._training
        first_neural = next((rung for rung in training.experiment.rungs if rung != "classical-floor"), None)
        embeds = self.target == first_neural and len(self._heads()) < len(training.cells)
        recipe = training.experiment.recipe
        return estimate(training, self.target, recipe, offer, self._history, len(self._cells()), embeds)

    def unfit(self, offer: Offer) -> str | None:
        return too_small(self._training, self.target, offer)

    @cached_property
    def _history(self) -> list[Sample]:
        return read_history(self._folder.project)

    def _cells(self) -> list[Cell]:
        return untrained_cells(self._folder, self._training, self.target)

    def _heads(self) -> dict[str, Path | bytes]:
        """The probe's solutions, from whichever rung fitted them, so that no other embeds the texts again."""
        found: dict[str, Path | bytes] = {}
        for rung in reversed(RUNGS):
            found |= files_under(self._folder.outputs(rung) / HEADS_FOLDER, f"inputs/{HEADS_FOLDER}", "*.safetensors")
        return found


def drafted_rungs(project: Path, training: Training, execution: Execution) -> dict[str, Work]:
    """The rungs of a run that does not exist yet, to be estimated."""
    folder, works = RunFolder(project, ".draft"), dict[str, Work]()
    for rung in training.experiment.rungs:
        works[rung] = work = RungWork(folder, rung, training.experiment, execution, {})
        work.use(RunRecord(run_id=folder.run_id, training=training))
    return works
