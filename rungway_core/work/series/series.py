"""Creates the run of a sweep or a map, or finds the one that the same command began earlier."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leasing.folders import RunFolder
from ledger.books import Books
from rungway_core.config.settings import Command, Experiment, Series, Sweep
from rungway_core.errors import ConfigError
from rungway_core.runs.run import RunRecord, busy, controller_lock, find_run, new_record, readable_runs, save_run
from rungway_core.runs.tokenising import tokenise
from rungway_core.runs.training_data import Draft, draft_run, save_tokens
from rungway_core.work.command import store_code
from rungway_core.work.series.store import Store
from rungway_core.work.series.units import Units, digest, recipe_for, trials_of
from rungway_core.work.upload import Upload
from trainer.recipe import RUNGS

# By the start of a setting's name. All others are for the two rungs that take steps.
APPLIES_TO = {
    "tfidf_": RUNGS[:1],
    "class_weights": RUNGS,
    "lora_": ("lora",),
    **dict.fromkeys(("probe_", "max_length", "attention"), RUNGS[1:]),
}


def dealer_lock(folder: RunFolder) -> str:
    return f"dealer-{folder.run_id}"


@dataclass(frozen=True)
class SeriesDraft:
    series: Series
    units: Units
    draft: Draft | None = None
    command: Command | None = None
    upload: Upload | None = None

    def earlier_run(self, project: Path) -> RunFolder | None:
        same = (
            folder
            for folder, run in readable_runs(project)
            if run.series and run.series.identity == self.series.identity
        )
        folder = next(same, None)
        if folder and any(map(Books(project).is_locked, (dealer_lock(folder), controller_lock(folder)))):
            raise busy(folder)
        return folder

    def store(self, folder: RunFolder, overrides: dict[str, Any]) -> RunRecord:
        """A run that exists takes on today's units, code and settings, and keeps what it has finished."""
        Store(folder).save_units(self.units)
        if self.command and self.upload:
            store_code(folder, self.command, self.upload)
        if self.draft and (model := self.draft.training.model):
            base, texts = self.draft.training.experiment.recipe, [row.text for row in self.draft.dataset.rows]
            for length in {recipe_for(base, values).max_length for values in self.units.values()} - {base.max_length}:
                save_tokens(folder, tokenise(model, texts, length)[0], length)
        if (record := find_run(folder)) is None and self.draft:
            return self.draft.create(folder, overrides, series=self.series)
        changes = {"series": self.series, "command": self.command, "overrides": overrides}
        save_run(folder, record := (record or new_record(folder, overrides)).model_copy(update=changes))
        return record


def draft_recipe_sweep(experiment: Experiment, sweep: Sweep) -> SeriesDraft:
    units = trials_of(sweep)
    for values in units.values():
        recipe_for(experiment.recipe, values)
    for name in sweep.values:
        rungs = next((rungs for prefix, rungs in APPLIES_TO.items() if name.startswith(prefix)), RUNGS[2:])
        if sweep.rung not in rungs:
            raise ConfigError(f"sweep: {name} changes nothing in {sweep.rung}. It is for --rung {' or '.join(rungs)}.")
    draft = draft_run(experiment.model_copy(update={"rungs": [sweep.rung]}))
    same = draft.training.experiment.model_dump(mode="json"), draft.training.data_sha256, draft.training.model
    return SeriesDraft(Series(kind="sweep", identity=digest(same), machines=sweep.max_parallel), units, draft)
