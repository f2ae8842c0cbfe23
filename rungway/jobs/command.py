"""The user's own command: alone, or for each unit of a series."""

import json
import os
import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from rungway.errors import ConfigError, JobError
from rungway.events import inform, warn
from rungway.failures import how_it_ended
from rungway.jobs.data_sources import parse_sources, read_source, require_nothing_added
from rungway.jobs.demand import Compute, Demand, costs_money
from rungway.jobs.large_inputs import data_of, hashed, left_in_place, require_unchanged, save_inputs, stamp_of
from rungway.jobs.record import Command
from rungway.jobs.run import Run
from rungway.jobs.transfer_limits import refuse_hopeless_upload, upload_problem, with_data
from rungway.jobs.upload import Upload, choose_files
from rungway.jobs.work import Results, Target, Work
from rungway.leasing.manifest import Manifest
from rungway.ledger.errors import BudgetError
from rungway.ledger.leases import NOT_STARTED, Lease
from rungway.ledger.money import usd
from rungway.providers.job import GpuCheck, Job, files_under
from rungway.providers.machine import in_place, layout, terminal
from rungway.providers.pipes import terminal_arguments
from rungway.providers.protocol import Offer, Provider
from rungway.providers.registry import CLOUDS
from rungway.providers.staging import Data
from rungway.settings.validation import validated
from rungway.spelling import option
from rungway.trainer.gpus import row_for
from rungway.wording import duration, short

CODE_FOLDER = "code"
REQUIREMENTS_FILE = "requirements.txt"
SHELL_PATIENCE_S = 120
"""How long a machine that is rented for a shell waits for a terminal, at first and after one was cut off."""


def command_of(run: Run) -> Command:
    assert run.record.command is not None
    return run.record.command


class CommandDemand(Demand):
    """What the user's command asks of a machine: its GPUs and image, and room and time for its upload."""

    @property
    def compute(self) -> Compute:
        return self.run.config.compute_for(local=False, gpus=command_of(self.run).gpus, image=self.image)

    @property
    def image(self) -> str | None:
        return command_of(self.run).image

    def offers_of(self, provider: Provider) -> list[Offer]:
        return with_data(self.run, provider, provider.offers())

    def unfit(self, offer: Offer) -> str | None:
        return upload_problem(self.run, command_of(self.run).upload_bytes, offer)

    def check_offers(self, offers: list[tuple[str, Offer]]) -> None:
        refuse_hopeless_upload(self.run, command_of(self.run).upload_bytes, offers)


class CommandWork(Work, Target, CommandDemand):
    flow = "run-command"
    name = "command"
    shows_output = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._command = command_of(run)
        self.resumable = self._command.resumable

    @classmethod
    def draft(cls, run: Run, asked: dict[str, Any]) -> Self:
        draft_command(run, asked)
        run.before_saving.append(partial(run.outputs(cls.name).mkdir, parents=True, exist_ok=True))
        return cls(run)

    def demands(self) -> list[Self]:
        """A command that cannot be started again needs a new machine only to read what its last one stored."""
        started = [lease for lease in self.leases() if lease.outcome not in NOT_STARTED]
        has_results_to_recover = any(not lease.collected and lease.provider in CLOUDS for lease in started)
        may_start = self.resumable or not started
        return [self] if has_results_to_recover or (may_start and self.unfinished()) else []

    def unfinished(self) -> list[str]:
        return [] if any(lease.outcome == "completed" for lease in self.leases()) else [self.name]

    def is_done(self) -> bool:
        return not self.unfinished()

    def spare_files(self) -> dict[str, list[Path]]:
        return {"its copy of the project": [self.run.path / CODE_FOLDER]}

    @property
    def kind(self) -> str:
        return "shell" if self._command.is_shell else "exec"

    @property
    def subject(self) -> str:
        return shlex.join(self._command.argv)

    def job(self, offer: Offer, earlier: list[Lease]) -> Job:
        started = [lease for lease in earlier if lease.outcome not in NOT_STARTED]
        if started and not self.resumable:
            raise self._cannot_restart(started[-1])
        job = command_job(self.run, offer)
        return replace(job, files=job.files | files_under(self.run.checkpoints(self.name), "checkpoints"))

    def judge(self, lease: Lease, manifest: Manifest, log: str) -> None:
        judge_command(manifest, log)

    def results(self) -> Results:
        return super().results() | {"outputs": self.run.outputs(self.name)}

    def closing_words(self, results: Results) -> list[str]:
        if not results["seconds"]:
            return []
        took = f"{duration(results['seconds'])} and {usd(results['cost_usd'])}"
        return [f"Run {self.run.run_id}: {results['status']}, after {took}.", f"Outputs  {short(results['outputs'])}"]

    def _cannot_restart(self, last: Lease) -> Exception:
        if self._command.is_shell:
            subject = "shell"
            advice = "`rungway shell --cap USD` rents another machine."
        else:
            subject = "command"
            advice = "Only a command started with --resumable is run again."
        lasted_s = (last.deadline - last.created_at).total_seconds()
        if last.outcome == "expired" and lasted_s < self.run.config.max_runtime_hours * 3600 - 1:
            return BudgetError(f"The {subject} was stopped when its reservation ran out. {advice}")
        what = {
            "expired": "was stopped at max_runtime_hours",
            "stalled": "was stopped because it made no progress",
            "lost": "lost its machine",
            "cancelled": "was cancelled",
        }.get(str(last.outcome), "failed")
        return JobError(f"The {subject} {what}. {advice} Its log: `rungway logs {last.run_id}`.")


def draft_command(run: Run, asked: dict[str, Any]) -> tuple[Command, Upload]:
    """`asked` has the fields of a `Command`, with paths as they were typed in the current folder."""
    if costs_money(run.config.compute) and run.config.budget.run_cap_usd is None:
        raise ConfigError(f"A command reserves its whole cap, so say what that is: {option('--cap', 'USD')}.")
    command = _located_command(run.project, asked)
    if command.requirements and not Path(command.requirements).is_file():
        raise ConfigError(f"--requirements {command.requirements}: no such file.")
    read_secrets(command)
    upload = choose_files(run.project, command.include, set(command.data.values()))
    _check_data(run, command, upload)
    _check_named_files(command, upload)
    command = command.model_copy(update={"upload_bytes": sum(upload.sizes.values())})
    run.define(command=command)
    run.before_saving.append(partial(_store_code, run, command, upload))

    if not command.is_shell:
        inform(f"Start  {shlex.join(command.argv)}")
    for line in upload.describe():
        inform(line)
    run.data = {name: read_source(run, name, source) for name, source in command.data.items()}
    inform("Keeps  what the command writes to $RUNGWAY_OUTPUT_DIR")
    if command.secrets:
        inform(f"Secret {', '.join(command.secrets)}")
    if (command.gpus or command.image) and any("gpu_order" not in entry for entry in run.config.compute):
        warn("--gpu and --image apply to rented machines. On your own, the command runs on the machine as it is.")
    return command, upload


def _located_command(project: Path, asked: dict[str, Any]) -> Command:
    here = Path.cwd().resolve()
    if not here.is_relative_to(project):
        here = project
    paths = {
        "include": [_inside(project, here, pattern) for pattern in asked["include"]],
        "workdir": here.relative_to(project).as_posix(),
        "data": parse_sources(asked.get("data", [])),
    }
    return validated(Command, asked | paths)


def _check_named_files(command: Command, upload: Upload) -> None:
    """A script that stays behind for a line that looks like a key would fail only on the rented machine."""
    for word in command.argv:
        name = os.path.normpath(Path(command.workdir, word))
        if name in upload.suspected:
            raise ConfigError(f"The command names {word}, which {upload.left_out[name]}. To pass a key, use --secret.")


def _check_data(run: Run, command: Command, upload: Upload) -> None:
    for name, source in command.data.items():
        if run.project.is_relative_to(source):
            raise ConfigError(f"--data {name}: {source} holds the project and its runs. Name the data's own folder.")
        link = Path(command.workdir, name)
        if any(Path(path).is_relative_to(link) for path in upload.files):
            raise ConfigError(f"--data {name}: the project has its own {link}, which is uploaded. Choose another name.")


def read_secrets(command: Command) -> dict[str, str]:
    if missing := [name for name in command.secrets if name not in os.environ]:
        # Only what precedes "=" is shown, in case someone typed the value too.
        names = ", ".join(name.partition("=")[0] for name in missing)
        raise ConfigError(f"--secret takes the name of an environment variable that is set. Not set: {names}.")
    return {name: os.environ[name] for name in command.secrets}


def command_job(run: Run, offer: Offer) -> Job:
    command = command_of(run)
    batch_row, _ = row_for(offer.gpu or "CPU", run.config.batch_table, rented=offer.rented)
    gpu_count = offer.gpu_count if offer.gpu else 0
    data = data_of(run)
    large_files = left_in_place(run)
    # The fingerprints are taken before the data is checked, so that no edit can fall between the two.
    fingerprints = {} if offer.remote or command.is_shell else _fingerprints(data)
    require_unchanged(run, large_files)
    is_staged_already = offer.remote and offer.staging and not offer.staging.missing_bytes
    if not is_staged_already:
        for folder in data.values():
            require_unchanged(run, folder)
    if fingerprints:
        for folder in data.values():
            require_nothing_added(folder)

    files = files_under(run.path / CODE_FOLDER, "code")
    files |= {f"code/{name}": run.project / name for name in large_files.files}
    job = Job(
        units=[CommandWork.name],
        command=command.argv,
        requirements=run.path / REQUIREMENTS_FILE if command.requirements else None,
        workdir=f"code/{command.workdir}",
        files=files,
        in_place=large_files,
        data=data,
        env={
            "RUNGWAY_RUN_ID": run.run_id,
            "RUNGWAY_GPU": offer.gpu or "",
            "RUNGWAY_GPU_COUNT": str(gpu_count),
            "RUNGWAY_PER_DEVICE_BATCH": str(batch_row.per_device),
            "RUNGWAY_GRAD_ACCUM": str(batch_row.grad_accum),
            in_place.VARIABLE: json.dumps(fingerprints),
        },
        secrets=read_secrets(command),
        no_progress_s=command.no_progress_minutes * 60 if command.no_progress_minutes else None,
        image=command.image,
        keep_stray_files=True,
        gpu_check=GpuCheck(gpu_count, offer.rented, run.config.allow_cpu),
        typed_command=command.argv,
    )
    if command.is_shell:
        keeper = terminal_arguments(terminal.KEEP, str(SHELL_PATIENCE_S))
        return replace(job, command=keeper, in_python=True, env=job.env | {terminal.KEEPER_VARIABLE: "1"})
    return job


def _fingerprints(data: Data) -> dict[str, str]:
    paths = (str(Path(folder.address, folder.only)) for folder in data.values() if folder.is_local)
    return {path: in_place.fingerprint(path) for path in paths}


def judge_command(manifest: Manifest, log: str) -> None:
    if manifest.outcome == "out-of-memory":
        raise JobError(f"The command ran out of memory and was killed by the system. Its log: {log}")
    if manifest.outcome != "failed":
        return
    if manifest.error and not manifest.exit_code:
        raise JobError(manifest.error.message)
    if manifest.error and manifest.error.kind == layout.NOT_STARTED:
        raise JobError(f"{manifest.error.message} Its log: {log}")
    raise JobError(f"The command {how_it_ended(manifest.exit_code)}. Its log: {log}")


def _inside(project: Path, here: Path, pattern: str) -> str:
    path = Path(os.path.normpath(here / pattern))
    return path.relative_to(project).as_posix() if path.is_relative_to(project) else pattern


def _store_code(run: Run, command: Command, upload: Upload) -> None:
    """Every lease of the run must start the same files. Small ones are copied, and large ones are known by hash."""
    large = {name: stamp_of(upload.files[name]) for name in upload.too_large_to_copy()}
    save_inputs(run, data_of(run), hashed(run, str(run.project), large))
    shutil.rmtree(run.path / CODE_FOLDER, ignore_errors=True)
    copies = {run.path / CODE_FOLDER / name: path for name, path in upload.files.items() if name not in large}
    if command.requirements:
        copies[run.path / REQUIREMENTS_FILE] = Path(command.requirements)
    for copy, original in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.is_dir():
            copy.mkdir(exist_ok=True)
        else:
            shutil.copy(original, copy)
