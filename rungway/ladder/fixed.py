"""A run's experiment is fixed, so a request to go on with the run may repeat it, and may not contradict it."""

from rungway.data.dataset import load_dataset
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from rungway.jobs.run import Run
from rungway.jobs.work import Work, contradiction
from rungway.ladder.record import Training, training_if_any
from rungway.settings.experiment import Experiment
from rungway.settings.loading import Layer
from rungway.settings.validation import validated
from rungway.teacher.record import SHEET_FILE


def rungs_in(flags: Layer) -> list[str]:
    return validated(Experiment, {"rungs": flags["rungs"]}).rungs if "rungs" in flags else []


def require_same_rungs(work: Work, flags: Layer) -> None:
    """Refuses rungs that the run lacks, since only a ladder can be given more."""
    training = training_if_any(work.run)
    stored_rungs = training.experiment.rungs if training else []
    if set(rungs_in(flags)) - set(stored_rungs):
        raise work.refusal_to_grow()


def require_same_experiment(run: Run, flags: Layer) -> None:
    """More rungs are no contradiction, and neither is a model for a run that has not needed one yet."""
    training = training_if_any(run)
    if training is None:
        return
    stored = training.experiment
    asked = validated(Experiment, {key: flags[key] for key in ("model", "seeds") if key in flags})
    if "seeds" in flags and asked.seeds != stored.seeds:
        raise contradiction(run, "seeds", f"its seeds are {', '.join(map(str, stored.seeds))}")
    if flags.get("long_texts", stored.long_texts) != stored.long_texts:
        raise contradiction(run, "long_texts", f"its long_texts is {stored.long_texts}")
    model = training.model
    if model and "model" in flags and asked.model not in (stored.model, model.name, model.address):
        raise contradiction(run, "model", f"its model is {model.name}")
    parameter = _other_data(training, _with_its_own_sheet(run, flags["data"])) if flags.get("data") else None
    if parameter:
        raise contradiction(run, parameter, f"it keeps the rows and splits that it made from {training.data_name}")


def _with_its_own_sheet(run: Run, flags: Layer) -> Layer:
    """A request that repeats the run's sheets does not know of the one that its teacher has added."""
    own_sheet = run.path / SHEET_FILE
    if "labels" not in flags or not own_sheet.exists():
        return flags
    return flags | {"labels": [*validated(DataSettings, {"labels": flags["labels"]}).sheets, str(own_sheet)]}


def _other_data(training: Training, flags: Layer) -> str | None:
    """Names the parameter that asks for other rows. The rows decide, since a file may have been moved or edited."""
    stored = training.experiment.data
    asked = validated(DataSettings, stored.model_dump(mode="json") | flags)
    changed = [key for key in flags if getattr(asked, key) != getattr(stored, key)]
    if "extends" in changed:  # it decides the splits, and not the rows
        return "extends"
    try:
        is_same = load_dataset(asked, training.inputs.normal_form).sha256() == training.data_sha256
    except DataError:
        is_same = not changed  # the run has its own copy of a file that is gone
    if is_same:
        return None
    if not changed or changed[0] == "train":
        return "data"
    return changed[0]
