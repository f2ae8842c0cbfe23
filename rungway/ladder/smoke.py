"""A few timed steps: as a run of their own, or ahead of a ladder's full fine-tune."""

import json
from dataclasses import asdict, replace
from typing import Any, Self

from rungway.errors import ConfigError, JobError
from rungway.jobs.events import Table
from rungway.jobs.run import Run, readable_runs
from rungway.jobs.work import Results, Target, Work
from rungway.ladder.fixed import require_same_experiment, require_same_rungs
from rungway.ladder.record import Smoke, smoke_of, training_if_any, training_of, training_runs
from rungway.ladder.trainer_job import TrainerDemand, judge_trainer, spec_for, trainer_job
from rungway.ladder.training_data import draft_training
from rungway.leasing.manifest import Manifest
from rungway.ledger.leases import Lease
from rungway.ledger.money import usd
from rungway.models.base_model import resolve_model
from rungway.providers.job import Files, Job
from rungway.providers.protocol import Offer
from rungway.settings.loading import Layer
from rungway.settings.paths import AUTO
from rungway.settings.schema import SMOKE
from rungway.settings.validation import validated
from rungway.trainer.recipe import Recipe
from rungway.trainer.rungs.table import STEPPED
from rungway.trainer.spec import SMOKE_FILE, SPEC_FILE
from rungway.wording import duration

CAUSAL = ("ForCausalLM", "LMHeadModel")


class SmokeWork(Work, Target, TrainerDemand):
    flow = name = SMOKE

    def __init__(self, run: Run) -> None:
        """In another kind of run, it times the most expensive rung."""
        super().__init__(run)
        self._smoke = smoke_of(run) or Smoke(rung=STEPPED[-1])
        self.longest_s = self._smoke.minutes * 60

    @classmethod
    def draft(cls, run: Run, **asked: Any) -> Self:
        smoke = validated(Smoke, asked)
        name = run.config.model
        model, about = resolve_model(name) if isinstance(name, str) and name != AUTO else (None, {})
        is_causal = any(kind.endswith(CAUSAL) for kind in about.get("architectures") or [])
        if model and is_causal:  # a language model needs no data
            positions = about.get("max_position_embeddings") or about.get("n_positions") or smoke.sequence_length
            if smoke.sequence_length > positions:
                raise ConfigError(f"{model.name} takes at most {positions:,} tokens, not {smoke.sequence_length:,}.")
            smoke = smoke.model_copy(update={"language_model": model})
        else:
            draft_training(run, run.config.experiment(rungs=[smoke.rung]))
        run.define(smoke=smoke)
        return cls(run)

    @staticmethod
    def cap_flags(cap: object) -> dict[str, Any]:
        """Here `--cap` also replaces the $5 that any smoke run is held to."""
        return {} if cap is None else {"cap": cap, "rung_caps_usd": {SMOKE: str(cap)}}

    def admit(self, flags: Layer) -> None:
        require_same_experiment(self.run, flags)
        require_same_rungs(self, flags)

    def demands(self) -> list[Self]:
        return [self] if self.unfinished() else []

    def unfinished(self) -> list[str]:
        return [] if _measured(self.run) else [SMOKE]

    def is_done(self) -> bool:
        return not self.unfinished()

    def job(self, offer: Offer, earlier: list[Lease]) -> Job:
        language_model = self._smoke.language_model
        orders = self._smoke.model_dump(include={"steps", "batch", "sequence_length"})
        orders["causal"] = language_model is not None
        orders["model"] = asdict(language_model) if language_model else None
        orders["learning_rate"] = self.run.config.recipe.learning_rate or Recipe.learning_rate
        specs = {} if language_model else {SPEC_FILE: spec_for(self.run, self._smoke.rung)}
        model = language_model or training_of(self.run).model
        files: Files = {f"inputs/{SMOKE_FILE}": json.dumps(orders).encode()}
        job = trainer_job(self.run, offer, model, [SMOKE], specs, files)
        return replace(job, command=[*job.command, "--smoke"])

    def judge(self, lease: Lease, manifest: Manifest, log: str) -> None:
        if manifest.outcome in ("expired", "stalled") and not manifest.files:
            limits = f"its cap and {self._smoke.minutes:g} minutes"
            raise JobError(f"The smoke run took no step within {limits}. Its log: {log}")
        judge_trainer("The smoke run", manifest, log)

    def results(self) -> Results:
        return super().results() | {"smoke": _measured(self.run)}

    def table(self, results: Results) -> Table | None:
        measured = results["smoke"]
        if not measured:
            return None
        rows = [
            ["Smoke run", ""],
            ["Device", f"{measured['device']}, {measured['precision']}, {measured['attention']} attention"],
            ["Load time", f"{measured['load_s']:.1f} s"],
            ["Steps", f"{measured['steps']:,}, loss {measured['first_loss']:.3f} to {measured['last_loss']:.3f}"],
            ["Step time", f"median {measured['step_median_s']:.3f} s, p95 {measured['step_p95_s']:.3f} s"],
            ["Tokens a second", f"{measured['tokens_per_s']:,.0f}"],
            ["Peak memory", f"{measured['peak_memory_mb']:,} MB"],
            ["Cost", f"{usd(results['cost_usd'])} for {duration(results['seconds'])}"],
        ]
        return Table(subject="results", rows=rows)

    @property
    def subject(self) -> str:
        training = training_if_any(self.run)
        return f"{SMOKE}: {training.data_name}" if training else SMOKE

    def has_passed(self) -> bool:
        """Whether its rung has taken steps with the same data, model and recipe, in any run of the project."""

        def what_matters(run: Run) -> object:
            training = training_of(run)
            return training.data_sha256, training.model, training.experiment.recipe

        for other in training_runs(readable_runs(self.run.project)):
            if what_matters(other) != what_matters(self.run):
                continue
            measured = _measured(other)
            if measured and measured.get("rung") == self._smoke.rung:
                return True
        return False


def _measured(run: Run) -> dict[str, Any] | None:
    path = run.outputs(SMOKE) / SMOKE_FILE
    return json.loads(path.read_bytes()) if path.exists() else None
