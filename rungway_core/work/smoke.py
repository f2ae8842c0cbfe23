"""A few timed steps, as a job: alone, or ahead of `full-ft`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from leasing.folders import RunFolder
from leasing.manifest import Manifest
from ledger.leases import Lease
from providers.job import Job
from providers.protocol import Offer
from rungway_core.config.settings import Execution, Experiment, Smoke
from rungway_core.errors import ConfigError, JobError
from rungway_core.runs.base_model import resolve_model
from rungway_core.runs.run import RunRecord, new_record, readable_runs, save_run
from rungway_core.runs.training_data import Draft, draft_run
from rungway_core.work.base import Work
from rungway_core.work.trainer_job import spec_for, trainer_failure, trainer_job
from trainer.spec import SMOKE_FILE, SPEC_FILE

TARGET = "smoke"
CAUSAL = ("ForCausalLM", "LMHeadModel")


def draft_smoke(experiment: Experiment, smoke: Smoke) -> tuple[Smoke, Draft | None]:
    """A causal language model needs no data."""
    model, config = resolve_model(experiment.model)
    if not any(name.endswith(CAUSAL) for name in config.get("architectures") or []):
        return smoke, draft_run(experiment.model_copy(update={"rungs": [smoke.rung]}))
    positions = config.get("max_position_embeddings") or config.get("n_positions") or smoke.sequence_length
    if smoke.sequence_length > positions:
        raise ConfigError(f"{model.name} takes at most {positions:,} tokens, not {smoke.sequence_length:,}.")
    return smoke.model_copy(update={"language_model": model}), None


def create_smoke_run(folder: RunFolder, smoke: Smoke, draft: Draft | None, overrides: dict[str, Any]) -> RunRecord:
    if draft:
        return draft.create(folder, overrides, smoke=smoke)
    save_run(folder, record := new_record(folder, overrides, smoke=smoke))
    return record


def smoke_result(folder: RunFolder) -> dict[str, Any] | None:
    path = folder.outputs(TARGET) / SMOKE_FILE
    return json.loads(path.read_bytes()) if path.exists() else None


def smoke_table(measured: dict[str, Any]) -> list[list[str]]:
    return [
        ["Smoke run", ""],
        ["Device", f"{measured['device']}, {measured['precision']}, {measured['attention']} attention"],
        ["Load time", f"{measured['load_s']:.1f} s"],
        ["Steps", f"{measured['steps']:,}, loss {measured['first_loss']:.3f} to {measured['last_loss']:.3f}"],
        ["Step time", f"median {measured['step_median_s']:.3f} s, p95 {measured['step_p95_s']:.3f} s"],
        ["Tokens a second", f"{measured['tokens_per_s']:,.0f}"],
        ["Peak memory", f"{measured['peak_memory_mb']:,} MB"],
    ]


def has_passed_smoke(project: Path, record: RunRecord) -> bool:
    """Whether `full-ft` has taken steps with the same data, model and recipe, in any run of the project."""

    def what_matters(run: RunRecord) -> object:
        return run.training and (run.training.data_sha256, run.training.model, run.training.experiment.recipe)

    alike = (folder for folder, other in readable_runs(project) if what_matters(other) == what_matters(record))
    return any((smoke_result(folder) or {}).get("rung") == "full-ft" for folder in alike)


class SmokeWork(Work):
    target = TARGET

    def __init__(self, folder: RunFolder, record: RunRecord, execution: Execution, learning_rate: float) -> None:
        self._folder, self._record, self._execution, self._learning_rate = folder, record, execution, learning_rate
        self._smoke = record.smoke or Smoke(rung="full-ft")
        self.longest_s = self._smoke.minutes * 60

    def unfinished(self, leases: list[Lease]) -> list[str]:
        return [] if smoke_result(self._folder) else [TARGET]

    def job(self, offer: Offer, leases: list[Lease]) -> Job:
        smoke, model = self._smoke, self._smoke.language_model
        asked = smoke.model_dump(include={"steps", "batch", "sequence_length"})
        asked |= {"causal": bool(model), "model": model and asdict(model), "learning_rate": self._learning_rate}
        files: dict[str, Path | bytes] = {f"inputs/{SMOKE_FILE}": json.dumps(asked).encode()}
        if model is None:
            spec = spec_for(self._record, smoke.rung, self._execution)
            model, files[f"inputs/{SPEC_FILE}"] = spec.model, spec.dumps().encode()
        job = trainer_job(self._folder, offer, model, [TARGET], files)
        return replace(job, command=["-m", "trainer.smoke"], no_progress_s=self._execution.no_progress_minutes * 60)

    def failure(self, manifest: Manifest, log: str) -> Exception | None:
        if manifest.outcome in ("expired", "stalled") and not manifest.files:
            return JobError(
                f"The smoke run took no step within its cap and {self._smoke.minutes:g} minutes. Its log: {log}"
            )
        return trainer_failure("The smoke run", manifest, log)
