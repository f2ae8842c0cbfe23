"""The run configuration: rungway.yaml, then `--config`, then flags or flow parameters."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from intake.settings import DataSettings
from ledger.settings import PROJECT_ONLY, BudgetSettings
from providers.local.settings import LocalSettings
from providers.registry import PROVIDERS
from rungway_core.config.project import Project
from rungway_core.config.schedules import Schedule
from rungway_core.config.settings import Execution, Experiment, Sweep
from rungway_core.config.validation import explain, fields_of
from rungway_core.config.yaml_file import read_yaml
from rungway_core.errors import ConfigError
from rungway_core.runs.copies import refuse_credentials
from trainer.recipe import RUNGS

Layer = dict[str, Any]
PROVIDER_FLAG = "provider"
"""In a layer of flags only: picks from `compute`."""
FLAGS = "Options"


class RunConfig(Experiment, Execution):
    compute: list[dict[str, Any]] = Field(default=[{"provider": "local"}], min_length=1)
    budget: BudgetSettings = BudgetSettings()
    sweep: Sweep = Sweep()
    schedules: list[Schedule] = Field(default_factory=list)

    @field_validator("schedules")
    @classmethod
    def _names_differ(cls, schedules: list[Schedule]) -> list[Schedule]:
        if len({schedule.name for schedule in schedules}) < len(schedules):
            raise ValueError("two schedules have the same name")
        return schedules

    @field_validator("budget")
    @classmethod
    def _caps_name_rungs(cls, budget: BudgetSettings) -> BudgetSettings:
        if unknown := set(budget.rung_caps_usd) - {*RUNGS, "smoke"}:
            raise ValueError(f"rung_caps_usd names {', '.join(sorted(unknown))}; the rungs are {', '.join(RUNGS)}")
        return budget

    @property
    def experiment(self) -> Experiment:
        return Experiment(**{name: getattr(self, name) for name in Experiment.model_fields})

    def compute_for(self, target: str, gpus: Sequence[str] = ()) -> list[dict[str, Any]]:
        """The classical rung needs no GPU, so it is always local. `gpus` replaces each provider's order."""
        if target != "classical-floor":
            return [_with_gpus(entry, gpus) if gpus and "gpu_order" in entry else entry for entry in self.compute]
        return [entry for entry in self.compute if entry["provider"] == "local"] or [
            LocalSettings().model_dump(mode="json")
        ]

    def costs_money(self, targets: list[str]) -> bool:
        entries = [entry for target in targets for entry in self.compute_for(target)]
        return any(float(entry.get("hourly_rate_usd", "inf")) > 0 for entry in entries)


@dataclass(frozen=True)
class Loaded:
    config: RunConfig
    overrides: Layer
    """All that was laid over rungway.yaml, outside the experiment."""
    notes: list[str]


def flag_layer(base: Path, **flags: Any) -> Layer:
    """Flags and flow parameters, under their configuration keys. Paths are relative to `base`."""
    data = {key: flags.pop(key, None) for key in DataSettings.model_fields}
    data["train"] = flags.pop("data", None)
    cap = flags.pop("cap_usd", None)
    budget = {"run_cap_usd": None if cap is None else str(cap), "rung_caps_usd": flags.pop("rung_caps_usd", None)}
    layer = _without_nulls({**flags, "data": data, "budget": budget})
    # A flag for one kind of folds replaces the file's choice of the other.
    if {"folds", "group_column"} & set(layer["data"]):
        layer["data"] = {"folds": None, "group_column": None, **layer["data"]}
    return _anchor_paths(layer, base)


def smoke_cap(cap_usd: object) -> Layer:
    """Flags by which a smoke run's `--cap` also replaces the $5 that any smoke run is held to."""
    return {} if cap_usd is None else {"cap_usd": cap_usd, "rung_caps_usd": {"smoke": str(cap_usd)}}


def load_config(project: Project, config_file: Path | None = None, *layers: Layer) -> Loaded:
    own = _read_layer(project.config_file) if project.is_real else {}
    budget = _validate(own, str(project.config_file)).budget
    overrides: Layer = {}
    notes: list[str] = []
    if config_file is not None and config_file.resolve() != project.config_file.resolve():
        overrides = _read_layer(config_file)
        notes = _drop_thresholds(overrides, _validate(overrides, str(config_file)).budget, budget, config_file)
    for layer in layers:
        overrides = merge(overrides, layer)
    merged = merge(own, overrides)
    if isinstance(destination := merged.get("copy_to"), str):
        refuse_credentials(destination)  # before the run's record can store it
    if (wait := own.get("before_full_ft", "nothing")) not in ("nothing", merged.get("before_full_ft")):
        merged["before_full_ft"] = wait
        notes.append(f"before_full_ft stays {wait}, as in the project's own rungway.yaml.")
    provider = merged.pop(PROVIDER_FLAG, None)
    if provider is not None:
        listed = [entry for entry in merged.get("compute", []) if entry.get("provider") == provider]
        merged["compute"] = listed or [{"provider": provider}]
    kept = {key: value for key, value in overrides.items() if key not in Experiment.model_fields}
    return Loaded(_validate(merged, FLAGS), kept, notes)


def merge(below: Layer, above: Layer) -> Layer:
    """Sections merge key by key; a list, or a sweep's values, replaces the one below it."""
    merged = dict(below)
    for key, value in above.items():
        both = isinstance(value, dict) and isinstance(below.get(key), dict)
        merged[key] = merge(below[key], value) if both and key != "values" else value
    return merged


def _validate(layer: Layer, source: str) -> RunConfig:
    try:
        config = RunConfig.model_validate(layer)
    except ValidationError as error:
        raise ConfigError(explain(error, RunConfig, source)) from None
    return config.model_copy(update={"compute": [_validate_entry(entry, source) for entry in config.compute]})


def _validate_entry(entry: Layer, source: str) -> Layer:
    if str(entry.get("provider")) not in PROVIDERS:
        given = f", not {entry['provider']!r}" if "provider" in entry else ""
        raise ConfigError(f"{source}: compute.provider: should be one of {', '.join(PROVIDERS)}{given}.")
    model = PROVIDERS[entry["provider"]].settings
    try:
        return model.model_validate(_without_nulls(entry, model)).model_dump(mode="json")
    except ValidationError as error:
        raise ConfigError(explain(error, model, source, "compute.")) from None


def _with_gpus(entry: Layer, gpus: Sequence[str]) -> Layer:
    return _validate_entry(entry | {"gpu_order": list(gpus)}, "--gpu")


def _read_layer(path: Path) -> Layer:
    layer = _without_nulls(read_yaml(path))
    if isinstance(layer.get("data"), str):
        layer["data"] = {"train": layer["data"]}
    if isinstance(layer.get("compute"), dict):
        layer["compute"] = [layer["compute"]]
    return _anchor_paths(layer, path.resolve().parent)


def _without_nulls(layer: Layer, shape: Any = RunConfig) -> Layer:
    """A known key with no value means its default. An unknown one stays, to be reported."""
    known = fields_of(shape)
    return {
        key: _without_nulls(value, known.get(key)) if isinstance(value, dict) else value
        for key, value in layer.items()
        if value is not None or key not in {*known, PROVIDER_FLAG}
    }


def _anchor_paths(layer: Layer, base: Path) -> Layer:
    def anchored(path: str) -> str:
        return os.path.normpath(base / Path(path).expanduser())

    data = layer.get("data")
    for key in ("train", "test") if isinstance(data, dict) else ():
        if isinstance(path := layer["data"].get(key), str) and not path.startswith("hf://"):
            layer["data"][key] = anchored(path)
    model = layer.get("model")
    if isinstance(model, str) and (model.startswith((".", "~")) or (base / model / "config.json").exists()):
        layer["model"] = anchored(model)
    if isinstance(destination := layer.get("copy_to"), str) and "://" not in destination:
        layer["copy_to"] = anchored(destination)
    return layer


def _drop_thresholds(layer: Layer, given: BudgetSettings, own: BudgetSettings, source: Path) -> list[str]:
    """A looser threshold is ignored with a note. A stricter one is refused, since ignoring it would overspend."""
    notes = []
    for key in (key for key in PROJECT_ONLY if key in given.model_fields_set):
        del layer["budget"][key]
        theirs, ours = getattr(given, key), getattr(own, key)
        message = f"{source}: budget.{key} comes only from the project's own rungway.yaml, where it is {ours}."
        if theirs == "project" != ours or (key != "period" and theirs < ours):
            raise ConfigError(f"{message} Set it there, or limit this run with --cap.")
        if theirs != ours:
            notes.append(message)
    return notes
