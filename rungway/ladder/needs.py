"""What one run needs of other runs' files: a base model for its models, and its inputs until it has finished."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rungway.errors import ConfigError
from rungway.jobs.large_inputs import left_in_place
from rungway.jobs.run import RUN_FILE, Run, run_ids
from rungway.ladder.kinds import work_of
from rungway.ladder.record import smoke_of, training_if_any
from rungway.trainer.rungs.table import RUNGS

# These are the files of a rung's model, of a sweep's trials, and of the parts of a shipped model.
MODEL_FILES = ("*/model/classifier.json", "outputs/*/model/classifier.json", "*/parts/*/classifier.json")


@dataclass(frozen=True)
class Need:
    user: str
    """The name or id of the run that has the need."""
    witness: Path
    """The need lasts for as long as this file of that run does."""
    path: Path
    """What is needed, with its links followed."""

    def overlaps(self, real: Path) -> bool:
        return self.path.is_relative_to(real) or real.is_relative_to(self.path)


def needs_in(project: Path) -> list[Need]:
    needs = []
    for run_id in run_ids(project):
        run = Run(project, run_id)
        with suppress(ConfigError):  # its models work without its record
            run.load()
        for witness, address in (*_base_models(run), *_inputs(run)):
            places = (place for place in _places(project, Path(address)) if not place.is_relative_to(run.path))
            needs += [Need(run.record.name or run_id, witness, place) for place in places]
    return needs


def _base_models(run: Run) -> Iterator[tuple[Path, str]]:
    files = [file for pattern in MODEL_FILES for file in run.path.glob(pattern)]
    for file in files:
        with suppress(OSError, ValueError, KeyError, TypeError):
            about = json.loads(file.read_bytes())
            has_own_encoder = about["rung"] in RUNGS and RUNGS[about["rung"]].tunes_encoder
            if not has_own_encoder:
                yield file, about["model"]["name"]


def _inputs(run: Run) -> list[tuple[Path, str]]:
    addresses: list[str] = []
    with suppress(ConfigError):  # a run that cannot be read to the end keeps what is known of its needs
        addresses += _model_folders(run)
        command = run.record.command
        if command:
            addresses += command.data.values()
            addresses += [str(run.project / name) for name in left_in_place(run).files]
        if addresses and not run.has_controller and work_of(run).is_done():
            return []
    return [(run.path / RUN_FILE, address) for address in addresses]


def _model_folders(run: Run) -> list[str]:
    models = []
    training = training_if_any(run)
    if training:
        models.append(training.model)
        if training.trial:
            models.append(training.trial.second)
    smoke = smoke_of(run)
    if smoke:
        models.append(smoke.language_model)
    return [model.name for model in models if model and model.is_folder]


def _places(project: Path, was: Path) -> set[Path]:
    """A project that has moved, or was copied, has the same folder among its own runs."""
    if not was.is_absolute():  # it is a name on the Hub, or a bucket
        return set()
    moved = (project.joinpath(*was.parts[index:]) for index, part in enumerate(was.parts) if part == "runs")
    return {place.resolve() for place in (was, *moved) if place.exists()}
