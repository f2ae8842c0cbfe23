"""A sweep of a rung's recipe: a series whose units are jobs for the trainer."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from rungway.errors import ConfigError
from rungway.jobs.demand import Estimate
from rungway.jobs.record import Series
from rungway.jobs.run import DATA_FOLDER, Run
from rungway.jobs.series.batch import Launch, SeriesTarget
from rungway.jobs.series.series import SeriesWork
from rungway.jobs.series.store import Batch, Store
from rungway.jobs.series.units import Units, Values, digest, trials_of
from rungway.jobs.work import contradiction
from rungway.ladder.estimates import estimate
from rungway.ladder.fixed import require_same_experiment, require_same_rungs
from rungway.ladder.record import former_recipes, training_of
from rungway.ladder.trainer_job import TrainerDemand, judge_trainer, spec_for, trainer_job
from rungway.ladder.training_data import draft_training
from rungway.leasing.manifest import Manifest
from rungway.providers.machine import unit_pool
from rungway.providers.protocol import Offer
from rungway.settings.loading import Layer
from rungway.settings.validation import validated
from rungway.spelling import option
from rungway.trainer.errors import SetupError
from rungway.trainer.recipe import AskedRecipe
from rungway.trainer.rungs.table import RUNGS, Rung
from rungway.trainer.spec import METRICS_FILE, TrainSpec, cell_folder

TRIAL_SET_UP_S = 3
TRIALS_A_GPU = 16
"""The trainer is handed this many trials for each GPU at once, and starts those that fit."""


class RecipeSweep(SeriesWork):
    has_estimates = True
    product = "model"
    scored_on = " on validation"

    def __init__(self, run: Run, drafted: Units | None = None) -> None:
        super().__init__(run, drafted)
        self._training = training_of(run)

    @classmethod
    def draft(cls, run: Run, *, fresh: bool = False) -> Self:
        sweep = run.config.sweep
        units = trials_of(sweep)
        lengths = {recipe_for(run.config.recipe, values).max_length for values in units.values()}
        for setting in sweep.values:
            _require_an_effect(setting, sweep.rung)
        draft_training(run, run.config.experiment(rungs=[sweep.rung]), lengths, keeps_a_model=False)
        training = training_of(run)
        experiment = training.experiment.model_dump(mode="json")

        def identity_with(recipe: dict[str, Any]) -> str:
            return digest((experiment | {"recipe": recipe}, training.data_sha256, training.model))

        identity = identity_with(experiment["recipe"])
        former_identities = [identity_with(recipe) for recipe in former_recipes(experiment["recipe"])]
        series = validated(Series, {"kind": "sweep", "identity": identity, "machines": sweep.max_parallel})
        return cls._draft(run, series, units, fresh, former_identities=former_identities)

    def target(self, batch: Batch) -> SeriesTarget:
        return RecipeBatch(self.store, batch)

    def undealt(self, units: list[str]) -> SeriesTarget:
        return UndealtTrials(self.store, Batch(self.flow, units, side_by_side=1))

    def may_reuse(self, earlier: SeriesWork) -> bool:
        return trains_alike(earlier.run, self.run)

    def is_whole(self, unit: str) -> bool:
        return all(path.exists() for path in (self.product_of(unit), *self._metrics_files(unit)))

    @property
    def metric(self) -> str:
        return self._training.experiment.metric

    def read_score(self, unit: str) -> float:
        """A recipe's score is its mean over the cells, on the rows that they hold out to choose by."""
        split = self._training.choosing_split
        scores = [json.loads(path.read_bytes())[split][self.metric] for path in self._metrics_files(unit)]
        return sum(map(float, scores)) / len(scores)

    def product_of(self, unit: str) -> Path:
        return self.store.outputs(unit) / "model"

    def spare_files(self) -> dict[str, list[Path]]:
        best = self.results().get("best")
        others = [unit for unit in self.store.units() if unit != best] if best else []
        return {"the models of all but the best trial": [self.product_of(unit) for unit in others]}

    @property
    def subject(self) -> str:
        return f"{self.flow}: {self._training.data_name}"

    def require_same_units(self, flags: Layer) -> None:
        require_same_experiment(self.run, flags)
        require_same_rungs(self, flags)
        asked = flags.get("sweep", {})
        if "rung" in asked and [asked["rung"]] != self._training.experiment.rungs:
            raise contradiction(self.run, "rung", "that is not the rung that it varies")

    def _metrics_files(self, unit: str) -> list[Path]:
        return [cell_folder(self.store.outputs(unit), cell.name) / METRICS_FILE for cell in self._training.cells]


class RecipeBatch(SeriesTarget, TrainerDemand):
    rung: Rung

    def __init__(self, store: Store, batch: Batch) -> None:
        super().__init__(store, batch)
        self._training = training_of(self.run)
        self.rung = RUNGS[self._training.experiment.rungs[0]]
        self.trials = len(store.units())

    def launch(self, offer: Offer, units: list[str]) -> Launch:
        specs = {f"{unit}.json": self._spec(unit) for unit in units}
        launch = Launch(
            job=trainer_job(self.run, offer, self._training.model, units, specs, {}),
            argvs={unit: [unit_pool.PYTHON, "-m", "trainer", f"{unit}.json"] for unit in units},
            at_a_time=self.store.series.at_a_time,
            # A trial's finished cells travel with its checkpoints, and are not trained again.
            outputs_resume=len(self._training.cells) > 1,
        )
        if self.rung.local:
            return launch
        # The trainer places its own trials on the GPUs.
        return replace(launch, server=["-m", "trainer", "--trials"], at_a_time=TRIALS_A_GPU * offer.gpu_count)

    def judge_pool(self, manifest: Manifest, log: str) -> None:
        judge_trainer(self.name, manifest, log)

    def score(self, go_on: Callable[[], bool] = lambda: True) -> None:
        super().score(go_on)
        from rungway.trainer.scoring import score_cells  # safetensors, which a command's run never needs

        last_cell = self._training.cells[-1].name
        for result in self.store.results(self.name):
            outputs = self.store.outputs(result.id)
            is_scored = (cell_folder(outputs, last_cell) / METRICS_FILE).exists()
            if result.id in self.store.units() and outputs.exists() and not is_scored:
                score_cells(self._spec(result.id), self.run.path / DATA_FOLDER, outputs, go_on)

    def estimate(self, offer: Offer) -> Estimate | None:
        return self._on_one_machine(offer)

    def machines_worth_using(self, offer: Offer | None, free: int) -> int:
        """Another machine is worth renting only while each would spend longer on its trials than on booting."""
        most = super().machines_worth_using(offer, free)
        on_one = self._on_one_machine(offer) if offer and offer.rented else None
        if on_one is None:
            return most
        return min(most, max(math.ceil(on_one.work_s / on_one.fixed_s), 1))

    def _on_one_machine(self, offer: Offer) -> Estimate | None:
        left = self.units_left()
        if not left:
            return None
        one_gpu = replace(offer, gpu_count=1)
        cells = len(self._training.cells)
        trials = [
            estimate(self._training, self.rung, self._spec(unit).recipe, one_gpu, self.history, cells, unit == left[0])
            for unit in left
        ]
        on_one_gpu_s = sum(trial.work_s for trial in trials) + TRIAL_SET_UP_S * (len(left) - 1)
        turns = math.ceil(len(left) / offer.gpu_count)
        return replace(trials[0], work_s=on_one_gpu_s * turns / len(left))

    def _spec(self, unit: str) -> TrainSpec:
        asked = recipe_for(self._training.experiment.recipe, self.store.units()[unit])
        return spec_for(self.run, self.rung.name, recipe=self._training.recipe_of(self.rung.name, asked))


class UndealtTrials(RecipeBatch):
    def estimate(self, offer: Offer) -> Estimate | None:
        """Gives the billed time of all the machines together."""
        on_one = self._on_one_machine(offer)
        if on_one is None:
            return None
        return replace(on_one, fixed_s=on_one.fixed_s * self.machines_worth_using(offer, self.store.series.machines))


def recipe_for(base: AskedRecipe, values: Values) -> AskedRecipe:
    unknown = [name for name in values if name not in asdict(base)]
    if unknown:
        raise ConfigError(f"sweep: {unknown[0]} is not a recipe setting. They are {', '.join(asdict(base))}.")
    try:
        return TypeAdapter(AskedRecipe).validate_python(asdict(base) | values)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ").partition(", unable to")[0]
        where = f"{problem['loc'][0]}={problem['input']}: " if problem["loc"] else ""
        raise ConfigError(f"sweep: {where}{cause}.") from None


def trains_alike(earlier: Run, run: Run) -> bool:
    """Trials cannot be reused if they read the texts in another way, or kept the terms of single rows."""
    from rungway.trainer.inference import SavedModel  # SciPy is slow to import

    for model in earlier.path.glob("outputs/*/model"):
        with suppress(SetupError):
            if SavedModel.open(model).holds_single_rows:
                return False
    theirs, ours = training_of(earlier), training_of(run)
    return all(getattr(theirs, key) == getattr(ours, key) for key in ("inputs", "pooling", "windowing", "cells"))


def _require_an_effect(setting: str, rung_name: str) -> None:
    affected = [rung.name for rung in RUNGS.values() if setting.startswith(rung.settings)]
    if rung_name not in affected:
        fitting = option("--rung", " or ".join(affected))
        raise ConfigError(f"sweep: {setting} changes nothing in {rung_name}. It is for {fitting}.")
