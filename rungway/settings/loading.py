"""The run configuration: rungway.yaml, then `--config`, then flags or flow parameters."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from rungway import spelling
from rungway.errors import ConfigError
from rungway.events import warn
from rungway.ledger.settings import PROJECT_ONLY, BudgetSettings
from rungway.providers.registry import PROVIDERS
from rungway.settings import teacher
from rungway.settings.experiment import Experiment, Rule
from rungway.settings.options import Shape
from rungway.settings.paths import Origin, Paths, refuse_credentials
from rungway.settings.project import CONFIG_FILE, is_project
from rungway.settings.schema import OPTIONS, Settings
from rungway.settings.validation import FLAGS, fields_of, title_of, validated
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
            return [_checked_entry(entry | {"gpus": 1}) for entry in _entries_of("local", self.compute)]
        asked: Layer = {}
        if gpus:
            asked["gpu_order"] = list(gpus)
        if image:
            asked["image"] = image
        if not asked:
            return list(self.compute)
        return [_checked_entry(entry | asked, "--gpu") if "gpu_order" in entry else entry for entry in self.compute]


def flag_layer(base: Path, **flags: Any) -> Layer:
    """Puts flags and flow parameters under their configuration keys. Paths are relative to `base`."""
    layer = _in_sections(flags)
    # A flag for one kind of folds replaces the file's choice of the other.
    if "folds" in layer["data"] or "group_column" in layer["data"]:
        layer["data"] = {"folds": None, "group_column": None, **layer["data"]}
    return _located(_replacing_the_rule(layer), FLAGS, Origin(base, is_file=False))


def _in_sections(flags: dict[str, Any]) -> Layer:
    layer: Layer = {"data": {}, "budget": {}}
    for name, value in flags.items():
        if value is None:
            continue
        option = OPTIONS.get(name)
        # No flag may set one of the project's thresholds. Outside its section, it is refused as an unknown key.
        if option is None or option.section is None or option.field in PROJECT_ONLY:
            layer[name] = value
        else:
            section = layer.setdefault(option.section, {})
            section[option.field] = str(value) if option.shape is Shape.DOLLARS else value
    return layer


def _replacing_the_rule(layer: Layer) -> Layer:
    """A rule that is given by flags replaces the whole of the one before it, except the label that max_fpr needs."""
    if not any(key in layer for key in Rule.model_fields if key != "positive"):
        return layer
    cleared: Layer = dict.fromkeys(Rule.model_fields)
    if "max_fpr" in layer:
        del cleared["positive"]
    return cleared | layer


def load_config(project: Path, file: Path | None = None, *above: Layer, stored: Layer | None = None) -> Config:
    """The layers are rungway.yaml, what a run has `stored`, the `file`, and those `above` it."""
    project_file = project / CONFIG_FILE
    project_layer = _read_layer(project_file) if is_project(project) else {}
    project_settings = _checked_settings(project_layer, str(project_file))

    overrides = stored or {}
    if file is not None and file.resolve() != project_file.resolve():
        file_layer = _read_layer(file)
        file_budget = _checked_settings(file_layer, str(file)).budget
        _drop_thresholds(file_layer, file_budget, project_settings.budget, file)
        overrides = merge(overrides, file_layer)
    for layer in above:
        overrides = merge(overrides, layer)

    merged = merge(project_layer, overrides)
    # This is checked here, before the run's record can store the destination.
    if isinstance(merged.get("copy_to"), str):
        refuse_credentials(merged["copy_to"])
    _keep_the_projects_guards(merged, overrides, project_settings)
    provider = merged.pop(PROVIDER_FLAG, None)
    if provider is not None:
        merged["compute"] = _entries_of(provider, merged.get("compute", []))

    outside_the_experiment = {key: value for key, value in overrides.items() if key not in Experiment.model_fields}
    return Config.model_construct(**dict(_checked_settings(merged, FLAGS)), overrides=outside_the_experiment)


def merge(below: Layer, above: Layer) -> Layer:
    """Sections merge key by key; a list, or a sweep's values, replaces the one below it."""
    merged = dict(below)
    for key, value in above.items():
        is_section = isinstance(value, dict) and isinstance(below.get(key), dict) and key != "values"
        if is_section:
            merged[key] = teacher.laid_over(below[key], value) if key == "teacher" else merge(below[key], value)
        else:
            merged[key] = value
    return merged


def _keep_the_projects_guards(merged: Layer, overrides: Layer, project: Settings) -> None:
    merged["schedules"] = project.schedules
    if project.before_full_ft not in ("nothing", merged.get("before_full_ft")):
        merged["before_full_ft"] = project.before_full_ft
        warn(f"before_full_ft stays {project.before_full_ft}, as in the project's own rungway.yaml.")
    if "compute" in overrides:
        merged["compute"] = [_with_highest_rate(entry, project.compute) for entry in overrides["compute"]]


def _entries_of(provider: str, compute: list[Layer]) -> list[Layer]:
    """A provider that the list does not name is used with its defaults."""
    listed = [entry for entry in compute if entry.get("provider") == provider]
    return listed or [{"provider": provider}]


def _checked_settings(layer: Layer, source: str) -> Settings:
    settings = validated(Settings, layer, source)
    gpu_count = {"gpus": settings.gpus} if settings.gpus else {}
    compute = [_checked_entry(entry | gpu_count, source) for entry in settings.compute]
    return settings.model_copy(update={"compute": compute})


def _checked_entry(entry: Layer, source: str = FLAGS) -> Layer:
    if str(entry.get("provider")) not in PROVIDERS:
        given = f", not {entry['provider']!r}" if "provider" in entry else ""
        raise ConfigError(f"{title_of(source)}: compute.provider: should be one of {', '.join(PROVIDERS)}{given}.")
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
    if isinstance(layer.get("teacher"), str):
        layer["teacher"] = {"model": layer["teacher"]}
    if isinstance(layer.get("compute"), dict):
        layer["compute"] = [layer["compute"]]
    return _located(layer, str(path), Origin(path.resolve().parent, is_file=True))


def _located(layer: Layer, source: str, origin: Origin) -> Layer:
    return validated(Paths, layer, source, context=origin).model_dump(exclude_unset=True)


def _without_nulls(layer: Layer, shape: Any = Settings) -> Layer:
    """A known key with no value means its default. An unknown one stays, to be reported."""
    known = fields_of(shape)
    kept = {}
    for key, value in layer.items():
        if isinstance(value, dict):
            kept[key] = _without_nulls(value, known.get(key))
        elif value is not None or key not in (*known, PROVIDER_FLAG):
            kept[key] = value
    return kept


def _drop_thresholds(layer: Layer, given: BudgetSettings, projects: BudgetSettings, source: Path) -> None:
    """A looser threshold is ignored with a note. A stricter one is refused, since ignoring it would overspend."""
    for key in PROJECT_ONLY:
        if key not in given.model_fields_set:
            continue
        del layer["budget"][key]
        asked = getattr(given, key)
        in_force = getattr(projects, key)
        if asked == in_force:
            continue
        message = f"{source}: budget.{key} comes only from the project's own rungway.yaml, where it is {in_force}."
        if _may_be_stricter(key, asked, in_force):
            raise ConfigError(f"{message} Set it there, or limit this run with {spelling.option('--cap')}.")
        warn(message)


def _may_be_stricter(key: str, asked: Any, in_force: Any) -> bool:
    if key in ("store", "store_block"):
        return True
    if key == "period":
        return bool(asked == "project")
    return bool(asked < in_force)
