"""From a flow's parameters to its run: the folder, and the configuration that applies to it now."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from intake.writing import write_text
from leasing.folders import RunFolder
from ledger.books import Books
from rungway_core.config.loading import Layer, RunConfig, flag_layer, load_config
from rungway_core.config.project import Project, find_project
from rungway_core.runs.run import RunRecord, find_run, run_folder, save_run
from rungway_core.work.base import Work

SERVED_RUNS = "RUNGWAY_SERVED_RUNS"
"""Names the file from which `rungway serve` learns whose machines to tear down when it is stopped."""


@dataclass(frozen=True)
class Setup:
    project: Project
    folder: RunFolder
    record: RunRecord | None
    """None until preflight has created the run."""
    config: RunConfig
    overrides: Layer

    def compute_for(self, work: Work) -> list[dict[str, Any]]:
        command = self.record.command if self.record else None
        return self.config.compute_for(work.runs_as, command.gpus if command else ())


def set_up(run_id: str, project: str | Path | None, config: str | Path | None = None, **flags: Any) -> Setup:
    """An existing run keeps its experiment. Its caps, machines and limits are today's, under its own overrides."""
    found = find_project(project)
    folder = run_folder(found.root, run_id)
    if served := os.environ.get(SERVED_RUNS):
        with Path(served).open("a") as file:
            file.write(json.dumps([str(found.root), run_id, os.getpid()]) + "\n")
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


def note_run(flow_run_id: UUID, folder: RunFolder) -> None:
    """For a flow run that goes on with an earlier run, of which its parameters say nothing to the hooks."""
    write_text(_noted(folder.project, flow_run_id), folder.run_id)


def noted_run(project: Path, flow_run_id: UUID) -> str | None:
    path = _noted(project, flow_run_id)
    return path.read_text() if path.exists() else None


def _noted(project: Path, flow_run_id: UUID) -> Path:
    return Books(project).private() / "flow-runs" / str(flow_run_id)
