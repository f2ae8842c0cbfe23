"""A run's experiment is fixed, so a request to go on with the run may repeat it, and may not contradict it."""

from rungway.data.dataset import load_dataset
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from rungway.errors import ConfigError
from rungway.jobs.run import Run
from rungway.ladder.record import Training
from rungway.settings.experiment import Experiment
from rungway.settings.loading import Layer
from rungway.settings.validation import validated


def require_same_experiment(run: Run, flags: Layer) -> None:
    """More rungs are no contradiction, and neither is a model for a run that has not needed one yet."""
    if (training := run.record.training) is None:
        return
    own = training.experiment
    asked = validated(Experiment, {key: flags[key] for key in ("model", "seeds") if key in flags})
    if "seeds" in flags and asked.seeds != own.seeds:
        raise contradiction(run, "seeds", f"its seeds are {', '.join(map(str, own.seeds))}")
    if (model := training.model) and "model" in flags and asked.model not in (own.model, model.name, model.address):
        raise contradiction(run, "model", f"its model is {model.name}")
    if flags.get("data") and (key := _other_data(training, flags["data"])):
        raise contradiction(run, key, f"it keeps the rows and splits that it made from {training.data_name}")


def contradiction(run: Run, parameter: str, fact: str) -> ConfigError:
    advice = "Leave it out to go on with this run, or start a new one."
    return ConfigError(f"`{parameter}` contradicts run {run.run_id}: {fact}. {advice}")


def _other_data(training: Training, flags: Layer) -> str | None:
    """Names the parameter that asks for other rows. The rows decide, since a file may have been moved or edited."""
    own = training.experiment.data
    asked = validated(DataSettings, own.model_dump(mode="json") | flags)
    changed = [key for key in flags if getattr(asked, key) != getattr(own, key)]
    if "extends" in changed:  # it decides the splits, and not the rows
        return "extends"
    try:
        is_same = load_dataset(asked).sha256() == training.data_sha256
    except DataError:
        is_same = not changed  # the run has its own copy of a file that is gone
    if is_same:
        return None
    key = next(iter(changed), "train")
    return "data" if key == "train" else key
