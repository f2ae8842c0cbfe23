"""Before the flow: checks what was asked, shows it, and creates the run."""

import os
import shlex
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from flows.setup import remember_overrides, set_up
from leasing.folders import RunFolder
from providers.registry import CLOUDS
from rungway.cli.consent import get_consent, get_series_consent
from rungway.cli.terminal import note, short, warn
from rungway_core.config.loading import FLAGS, Layer, Loaded, RunConfig, load_config, smoke_cap
from rungway_core.config.project import Project, find_project
from rungway_core.config.settings import Command, Smoke
from rungway_core.config.validation import explain
from rungway_core.errors import ConfigError
from rungway_core.runs.copies import check_destination
from rungway_core.runs.run import RunRecord, choose_run, leases_of, load_run, new_record, new_run_id, save_run
from rungway_core.runs.training_data import Draft, draft_run
from rungway_core.work.command import NOT_STARTED, TARGET, read_secrets, store_code
from rungway_core.work.ladder import drafted_rungs, untrained_cells
from rungway_core.work.series.store import Store
from rungway_core.work.smoke import TARGET as SMOKE
from rungway_core.work.smoke import create_smoke_run, draft_smoke, smoke_result
from rungway_core.work.upload import OUR_RECORDS, Upload, choose_files

Settings = TypeVar("Settings", bound=BaseModel)

SHOWN_LEFT_OUT = 12


def start_ladder(where: Path | None, config_file: Path | None, flags: Layer, yes: bool) -> RunFolder:
    project = find_project(where, may_be_new=True)
    loaded = load_with_notes(project, config_file, flags)
    draft = draft_run(loaded.config.experiment)
    show_draft(draft)
    works = drafted_rungs(project.root, draft.training, loaded.config)
    get_consent(project, loaded.config, list(loaded.config.rungs), yes, works=works)
    folder = RunFolder(project.root, new_run_id())
    draft.create(folder, loaded.overrides)
    return folder


def start_smoke(
    where: Path | None, config_file: Path | None, flags: Layer, asked: dict[str, Any], yes: bool
) -> RunFolder:
    project = find_project(where, may_be_new=True)
    loaded = load_with_notes(project, config_file, flags)
    smoke, draft = draft_smoke(loaded.config.experiment, checked(Smoke, **asked))
    if draft:
        show_draft(draft)
    get_consent(project, loaded.config, [SMOKE], yes)
    folder = RunFolder(project.root, new_run_id())
    create_smoke_run(folder, smoke, draft, loaded.overrides)
    return folder


def start_command(
    where: Path | None, config_file: Path | None, flags: Layer, asked: dict[str, Any], yes: bool
) -> RunFolder:
    project = find_project(where)
    loaded = load_with_notes(project, config_file, flags)
    command, upload = draft_command(project, loaded.config, asked)
    get_consent(project, loaded.config, [TARGET], yes, command)
    folder = RunFolder(project.root, new_run_id())
    store_code(folder, command, upload)
    save_run(folder, new_record(folder, loaded.overrides, command=command))
    return folder


def asked_command(
    argv: list[str],
    include: list[str] | None,
    requirements: Path | None,
    secrets: list[str] | None,
    gpus: list[str] | None,
    image: str | None,
    no_progress_minutes: float | None,
) -> dict[str, Any]:
    return {
        "argv": argv,
        "include": include or [],
        "requirements": requirements and str(requirements.resolve()),
        "secrets": secrets or [],
        "gpus": gpus or [],
        "image": image,
        "no_progress_minutes": no_progress_minutes,
    }


def draft_command(project: Project, config: RunConfig, asked: dict[str, Any]) -> tuple[Command, Upload]:
    if config.costs_money([TARGET]) and config.budget.run_cap_usd is None:
        raise ConfigError("A command reserves its whole cap, so say what that is: --cap USD.")
    here = Path.cwd().resolve()
    here = here if here.is_relative_to(project.root) else project.root
    asked = asked | {"include": [_inside(project, here, pattern) for pattern in asked["include"]]}
    command = checked(Command, **asked, workdir=here.relative_to(project.root).as_posix())
    if command.requirements and not Path(command.requirements).is_file():
        raise ConfigError(f"--requirements {command.requirements}: no such file.")
    read_secrets(command)
    upload = choose_files(project.root, command.include)
    _show_command(command, upload, config)
    return command, upload


def reopen(
    run_id: str | None, where: Path | None, config_file: Path | None, cap: str | None, provider: str | None, yes: bool
) -> RunFolder:
    project = find_project(where)
    folder = choose_run(project.root, run_id)
    record = load_run(folder)
    caps = smoke_cap(cap) if record.smoke else {"cap_usd": cap}
    setup = set_up(folder.run_id, project.root, config_file and config_file.resolve(), provider=provider, **caps)
    if record.series:
        get_series_consent(project, setup.config, Store(folder), record, yes)
    else:
        get_consent(project, setup.config, _may_rent_for(folder, record), yes, record.command)
    remember_overrides(setup)
    return folder


def _may_rent_for(folder: RunFolder, record: RunRecord) -> list[str]:
    if record.smoke:
        return [] if smoke_result(folder) else [SMOKE]
    if training := record.training:
        return [rung for rung in training.experiment.rungs if untrained_cells(folder, training, rung)]
    # A command that cannot be started again needs a new machine only to read what its last one stored.
    started = [lease for lease in leases_of(folder) if lease.target == TARGET and lease.outcome not in NOT_STARTED]
    may_start = not started or (record.command is not None and record.command.resumable)
    to_recover = any(not lease.collected and lease.provider in CLOUDS for lease in started)
    done = any(lease.outcome == "completed" for lease in started)
    return [TARGET] if (may_start and not done) or to_recover else []


def checked(model: type[Settings], **values: Any) -> Settings:
    try:
        return model(**values)
    except ValidationError as error:
        raise ConfigError(explain(error, model, FLAGS)) from None


def load_with_notes(project: Project, config_file: Path | None, flags: Layer) -> Loaded:
    loaded = load_config(project, config_file, flags)
    if loaded.config.copy_to:
        check_destination(loaded.config.copy_to)
    for message in loaded.notes:
        warn(message)
    return loaded


def _inside(project: Project, here: Path, pattern: str) -> str:
    path = Path(os.path.normpath(here / pattern))
    return path.relative_to(project.root).as_posix() if path.is_relative_to(project.root) else pattern


def show_draft(draft: Draft) -> None:
    training, first = draft.training, draft.splits[0]
    cells = f", in the first of {len(draft.splits)} cells" if len(draft.splits) > 1 else ""
    files = " and ".join(short(path) for path in (draft.dataset.source, training.experiment.data.test) if path)
    note(f"Data   {files}: {len(training.labels):,} classes")
    note(f"Rows   {len(first.train):,} train, {len(first.validation):,} validation, {len(first.test):,} test{cells}")
    if training.model:
        note(f"Model  {short(training.model.name)} at {training.model.revision.removeprefix('sha256:')[:12]}")
    for message in training.notes:
        warn(message)


def _show_command(command: Command, upload: Upload, config: RunConfig) -> None:
    note(f"Start  {shlex.join(command.argv)}")
    note(f"Upload {len(upload.files):,} files, {upload.size / 1e6:,.1f} MB")
    # Secrets first: those are what a command is most likely to miss.
    theirs = (item for item in upload.left_out.items() if item[0].rstrip("/") not in OUR_RECORDS)
    left_out = sorted(theirs, key=lambda item: "secret" not in item[1])
    for name, reason in left_out[:SHOWN_LEFT_OUT]:
        note(f"       left out: {name} ({reason})")
    if len(left_out) > SHOWN_LEFT_OUT:
        note(f"       left out: {len(left_out) - SHOWN_LEFT_OUT:,} more")
    note("Keeps  what the command writes to $RUNGWAY_OUTPUT_DIR")
    if command.secrets:
        note(f"Secret {', '.join(command.secrets)}")
    if (command.gpus or command.image) and any("gpu_order" not in entry for entry in config.compute):
        warn("--gpu and --image apply to rented machines. On your own, the command runs on the machine as it is.")
