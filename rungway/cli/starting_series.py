"""Before a sweep's or a map's flow: checks what was asked, shows it, and creates or finds the run."""

import re
from pathlib import Path
from typing import Any

from leasing.folders import RunFolder
from rungway.cli.consent import get_series_consent
from rungway.cli.starting import checked, draft_command, load_with_notes, show_draft
from rungway.cli.terminal import note, warn
from rungway_core.config.loading import Layer, Loaded
from rungway_core.config.project import Project, find_project
from rungway_core.config.settings import Series
from rungway_core.errors import ConfigError
from rungway_core.runs.run import RunRecord, new_run_id
from rungway_core.work.series.series import SeriesDraft, draft_recipe_sweep
from rungway_core.work.series.store import Store
from rungway_core.work.series.units import digest, is_range, items_of, names_in, trials_of


def start_recipe_sweep(where: Path | None, config_file: Path | None, flags: Layer, fresh: bool, yes: bool) -> RunFolder:
    project = find_project(where, may_be_new=True)
    loaded = load_with_notes(project, config_file, flags)
    series = draft_recipe_sweep(loaded.config.experiment, loaded.config.sweep)
    assert series.draft is not None
    show_draft(series.draft)
    return _start(project, loaded, series, fresh, yes)


def start_command_sweep(
    where: Path | None,
    config_file: Path | None,
    flags: Layer,
    asked: dict[str, Any],
    ranking: dict[str, Any],
    fresh: bool,
    yes: bool,
) -> RunFolder:
    project = find_project(where)
    loaded = load_with_notes(project, config_file, flags)
    sweep = loaded.config.sweep
    units = trials_of(sweep)
    if not ranking["metric"]:
        raise ConfigError(
            "Say what to rank by: --metric KEY, which the command writes to $RUNGWAY_OUTPUT_DIR/metrics.json."
        )
    _check_placeholders(asked["argv"], list(sweep.values))
    command, upload = draft_command(project, loaded.config, asked)
    identity = digest("sweep", command.argv, command.workdir)
    series = checked(Series, kind="sweep", identity=identity, machines=sweep.max_parallel, **ranking)
    return _start(project, loaded, SeriesDraft(series, units, None, command, upload), fresh, yes)


def start_map(
    where: Path | None,
    config_file: Path | None,
    flags: Layer,
    asked: dict[str, Any],
    items: str,
    shape: dict[str, Any],
    fresh: bool,
    yes: bool,
) -> RunFolder:
    project = find_project(where)
    loaded = load_with_notes(project, config_file, flags)
    units = items_of(items, asked["argv"], loaded.config.data.encoding)
    _check_placeholders(asked["argv"], list(next(iter(units.values()))))
    command, upload = draft_command(project, loaded.config, asked)
    source = "range" if is_range(items) else items if items.startswith("hf://") else Path(items).name
    series = checked(Series, kind="map", identity=digest("map", command.argv, command.workdir, source), **shape)
    return _start(project, loaded, SeriesDraft(series, units, None, command, upload), fresh, yes)


def _check_placeholders(argv: list[str], names: list[str]) -> None:
    """Braces also belong to shells and to Python, so a strange name is an error only if no known one is used."""
    strange = [name for word in argv for name in re.findall(r"(?<!\$)\{(\w[\w -]*)\}", word) if name not in names]
    known, used = ", ".join(f"{{{name}}}" for name in names[:10]), names_in(argv) & set(names)
    if strange and not used:
        raise ConfigError(f"The command has {{{strange[0]}}}, and the names to choose from are {known}.")
    if strange:
        warn(f"{{{strange[0]}}} is none of {known}, and is passed on as it stands.")
    elif not used:
        warn(f"The command has none of {known}, so it sees its values only in $RUNGWAY_VALUES.")


def _start(project: Project, loaded: Loaded, draft: SeriesDraft, fresh: bool, yes: bool) -> RunFolder:
    series, earlier = draft.series, None if fresh else draft.earlier_run(project.root)
    word = "Trials" if series.kind == "sweep" else "Items "
    note(f"{word} {len(draft.units):,}, on up to {series.machines} machine{'s' * (series.machines > 1)}")
    folder = earlier or RunFolder(project.root, new_run_id())
    store = Store.drafted(folder, draft.units)
    if earlier:
        done = len(store.finished())
        note(f"Again  run {earlier.run_id} has done {done:,} of them, and its spend counts. --fresh starts anew.")
    training = draft.draft.training if draft.draft else None
    record = RunRecord(run_id=folder.run_id, series=series, training=training, command=draft.command)
    get_series_consent(project, loaded.config, store, record, yes)
    draft.store(folder, loaded.overrides)
    return folder
