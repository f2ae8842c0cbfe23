"""The run configuration: rungway.yaml, then `--config`, then flags or flow parameters."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from rungway.data.settings import DataSettings
from rungway.errors import ConfigError
from rungway.events import warn
from rungway.ledger.settings import PROJECT_ONLY, BudgetSettings
from rungway.providers.registry import PROVIDERS
from rungway.settings.experiment import Experiment, Rule
from rungway.settings.paths import Origin, Paths, refuse_credentials
from rungway.settings.project import CONFIG_FILE, is_project
from rungway.settings.schema import Settings
from rungway.settings.validation import FLAGS, fields_of, validated
from rungway.settings.yaml_file import read_yaml

Layer = dict[str, Any]
PROVIDER_FLAG = "provider"
"""Only flags have this key, which picks from `compute`."""
HIGHEST_RATE = "max_hourly_usd"


class Config(Settings):
    overrides: Layer
    """All that was laid over rungway.yaml, outside the experiment."""

    def compute_for(self, *, local: bool, gpus: Sequence[str] = (), image: str | None = None) -> list[Layer]:
        """`gpus` and `image` replace each cloud's own. Work that is always `local` uses no GPU, so it has no count."""
        if local:
            listed = [each for each in self.compute if each["provider"] == "local"]
            return [_entry(each | {"gpus": 1}) for each in listed or [{"provider": "local"}]]
        asked = {key: value for key, value in (("gpu_order", list(gpus)), ("image", image)) if value}
        return [_entry(each | asked, "--gpu") if asked and "gpu_order" in each else each for each in self.compute]


def flag_layer(base: Path, **flags: Any) -> Layer:
    """Puts flags and flow parameters under their configuration keys. Paths are relative to `base`."""
    data = {key: flags.pop(key, None) for key in DataSettings.model_fields}
    data["train"] = flags.pop("data", None)
    cap = flags.pop("cap", None)
    budget = {"run_cap_usd": None if cap is None else str(cap), "rung_caps_usd": flags.pop("rung_caps_usd", None)}
    layer = _without_nulls({**flags, "data": data, "budget": budget})
    # A flag for one kind of folds replaces the file's choice of the other.
    if {"folds", "group_column"} & set(layer["data"]):
        layer["data"] = {"folds": None, "group_column": None, **layer["data"]}
    # A rule that is given by flags replaces the whole of the one before it, but for the label that max_fpr needs.
    if (set(Rule.model_fields) - {"positive"}) & set(layer):
        layer = {key: None for key in Rule.model_fields if key != "positive" or "max_fpr" not in layer} | layer
    return _located(layer, FLAGS, Origin(base, is_file=False))


def load_config(project: Path, file: Path | None = None, *above: Layer, stored: Layer | None = None) -> Config:
    """The layers are rungway.yaml, what a run has `stored`, the `file`, and those `above` it."""
    own = _read_layer(project / CONFIG_FILE) if is_project(project) else {}
    projects, overrides = _settings(own, str(project / CONFIG_FILE)), stored or {}
    if file is not None and file.resolve() != (project / CONFIG_FILE).resolve():
        layer = _read_layer(file)
        _drop_thresholds(layer, _settings(layer, str(file)).budget, projects.budget, file)
        overrides = merge(overrides, layer)
    for layer in above:
        overrides = merge(overrides, layer)
    merged: Layer = {**merge(own, overrides), "schedules": projects.schedules}
    if isinstance(destination := merged.get("copy_to"), str):
        refuse_credentials(destination)  # before the run's record can store it
    if projects.before_full_ft not in ("nothing", merged.get("before_full_ft")):
        merged["before_full_ft"] = projects.before_full_ft
        warn(f"before_full_ft stays {projects.before_full_ft}, as in the project's own rungway.yaml.")
    if "compute" in overrides:
        merged["compute"] = [_with_highest_rate(entry, projects.compute) for entry in overrides["compute"]]
    if (provider := merged.pop(PROVIDER_FLAG, None)) is not None:
        listed = [entry for entry in merged.get("compute", []) if entry.get("provider") == provider]
        merged["compute"] = listed or [{"provider": provider}]
    kept = {key: value for key, value in overrides.items() if key not in Experiment.model_fields}
    return Config.model_construct(**dict(_settings(merged, FLAGS)), overrides=kept)


def merge(below: Layer, above: Layer) -> Layer:
    """Sections merge key by key; a list, or a sweep's values, replaces the one below it."""
    merged = dict(below)
    for key, value in above.items():
        both = isinstance(value, dict) and isinstance(below.get(key), dict)
        merged[key] = merge(below[key], value) if both and key != "values" else value
    return merged


def _settings(layer: Layer, source: str) -> Settings:
    settings = validated(Settings, layer, source)
    count = {"gpus": settings.gpus} if settings.gpus else {}
    return settings.model_copy(update={"compute": [_entry(entry | count, source) for entry in settings.compute]})


def _entry(entry: Layer, source: str = FLAGS) -> Layer:
    if str(entry.get("provider")) not in PROVIDERS:
        given = f", not {entry['provider']!r}" if "provider" in entry else ""
        raise ConfigError(f"{source}: compute.provider: should be one of {', '.join(PROVIDERS)}{given}.")
    model = PROVIDERS[entry["provider"]].settings
    return validated(model, _without_nulls(entry, model), source, "compute.").model_dump(mode="json")


def _with_highest_rate(entry: Layer, projects_entries: list[Layer]) -> Layer:
    """An entry that replaces the project's, and names no rate of its own, keeps the strictest of that provider."""
    alike = [other for other in projects_entries if other["provider"] == entry.get("provider")]
    rates = [other[HIGHEST_RATE] for other in alike if other.get(HIGHEST_RATE) is not None]
    if entry.get(HIGHEST_RATE) is not None or not rates:
        return entry
    return entry | {HIGHEST_RATE: min(rates, key=Decimal)}


def _read_layer(path: Path) -> Layer:
    layer = _without_nulls(read_yaml(path))
    if isinstance(layer.get("data"), str):
        layer["data"] = {"train": layer["data"]}
    if isinstance(layer.get("compute"), dict):
        layer["compute"] = [layer["compute"]]
    return _located(layer, str(path), Origin(path.resolve().parent, is_file=True))


def _located(layer: Layer, source: str, origin: Origin) -> Layer:
    return validated(Paths, layer, source, context=origin).model_dump(exclude_unset=True)


def _without_nulls(layer: Layer, shape: Any = Settings) -> Layer:
    """A known key with no value means its default. An unknown one stays, to be reported."""
    known = fields_of(shape)
    return {
        key: _without_nulls(value, known.get(key)) if isinstance(value, dict) else value
        for key, value in layer.items()
        if value is not None or key not in {*known, PROVIDER_FLAG}
    }


def _drop_thresholds(layer: Layer, given: BudgetSettings, own: BudgetSettings, source: Path) -> None:
    """A looser threshold is ignored with a note. A stricter one is refused, since ignoring it would overspend."""
    for key in (key for key in PROJECT_ONLY if key in given.model_fields_set):
        del layer["budget"][key]
        theirs, ours = getattr(given, key), getattr(own, key)
        message = f"{source}: budget.{key} comes only from the project's own rungway.yaml, where it is {ours}."
        stricter = theirs != ours if key.startswith("store") else key != "period" and theirs < ours
        if stricter or theirs == "project" != ours:
            raise ConfigError(f"{message} Set it there, or limit this run with --cap.")
        if theirs != ours:
            warn(message)
