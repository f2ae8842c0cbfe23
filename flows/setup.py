"""From a flow's parameters to its run: the folder, and the configuration that applies to it now."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flows.config import Layer, RunConfig, flag_layer, load_config
from flows.project import Project, find_project
from leasing.folders import RunFolder
from tasks.runs import RunRecord, find_run, run_folder, save_run


@dataclass(frozen=True)
class Setup:
    project: Project
    folder: RunFolder
    record: RunRecord | None
    """None until preflight has created the run."""
    config: RunConfig
    overrides: Layer


def set_up(run_id: str, project: str | Path | None, config: str | Path | None = None, **flags: Any) -> Setup:
    """An existing run keeps its experiment. Its caps, machines and limits are today's, under its own overrides."""
    found = find_project(project)
    folder = run_folder(found.root, run_id)
    layer = flag_layer(found.root, **flags)
    config_file = None if config is None else found.root / Path(config).expanduser()
    if (record := find_run(folder)) is None:
        loaded = load_config(found, config_file, layer)
    else:
        fresh = load_config(found, config_file, layer).overrides
        experiment = record.training.experiment.model_dump(mode="json") if record.training else {}
        loaded = load_config(found, None, record.overrides, fresh, experiment)
    return Setup(found, folder, record, loaded.config, loaded.overrides)


def remember_overrides(setup: Setup) -> None:
    """A cap that was raised for one resume stays raised for the next."""
    if setup.record and setup.record.overrides != setup.overrides:
        save_run(setup.folder, setup.record.model_copy(update={"overrides": setup.overrides}))
