"""The user's own command, as a job."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from leasing.folders import RunFolder
from leasing.manifest import Manifest
from ledger.errors import BudgetError
from ledger.leases import Lease
from providers.job import Job, files_under
from providers.protocol import Offer
from rungway_core.config.settings import Command, Execution
from rungway_core.errors import ConfigError, JobError, how_it_ended
from rungway_core.work.base import Work
from rungway_core.work.upload import Upload
from trainer.gpus import row_for

TARGET = "command"
CODE_FOLDER = "code"
REQUIREMENTS_FILE = "requirements.txt"
NOT_STARTED = ("never-started", "no-capacity")


def read_secrets(command: Command) -> dict[str, str]:
    if missing := [name for name in command.secrets if name not in os.environ]:
        # Only what precedes "=" is shown, in case someone typed the value too.
        names = ", ".join(name.partition("=")[0] for name in missing)
        raise ConfigError(f"--secret takes the name of an environment variable that is set. Not set: {names}.")
    return {name: os.environ[name] for name in command.secrets}


def store_code(folder: RunFolder, command: Command, upload: Upload) -> None:
    """Copies the files, so that every lease of the run starts the same code whatever is edited meanwhile."""
    shutil.rmtree(folder.path / CODE_FOLDER, ignore_errors=True)
    copies = {folder.path / CODE_FOLDER / name: path for name, path in upload.files.items()}
    if command.requirements:
        copies[folder.path / REQUIREMENTS_FILE] = Path(command.requirements)
    for copy, original in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original, copy)


def command_job(folder: RunFolder, command: Command, execution: Execution, offer: Offer) -> Job:
    row, _ = row_for(offer.gpu or "CPU", execution.batch_table, rented=offer.rented)
    return Job(
        units=[TARGET],
        command=command.argv,
        requirements=folder.path / REQUIREMENTS_FILE if command.requirements else None,
        workdir=f"code/{command.workdir}",
        files=files_under(folder.path / CODE_FOLDER, "code"),
        env={
            "RUNGWAY_RUN_ID": folder.run_id,
            "RUNGWAY_GPU": offer.gpu or "",
            "RUNGWAY_PER_DEVICE_BATCH": str(row.per_device),
            "RUNGWAY_GRAD_ACCUM": str(row.grad_accum),
        },
        secrets=read_secrets(command),
        no_progress_s=command.no_progress_minutes and command.no_progress_minutes * 60,
        image=command.image,
    )


def command_failure(manifest: Manifest, log: str) -> Exception | None:
    if manifest.outcome == "out-of-memory":
        return JobError(f"The command ran out of memory and was killed by the system. Its log: {log}")
    if manifest.outcome != "failed":
        return None
    if manifest.exit_code is None and manifest.error:
        return JobError(manifest.error.message)
    return JobError(f"The command {how_it_ended(manifest.exit_code)}. Its log: {log}")


class CommandWork(Work):
    target = TARGET

    def __init__(self, folder: RunFolder, command: Command, execution: Execution) -> None:
        self._folder, self._command, self._execution = folder, command, execution
        self.resumable, self.image = command.resumable, command.image

    def prepare(self) -> None:
        self._folder.outputs(TARGET).mkdir(exist_ok=True)

    def unfinished(self, leases: list[Lease]) -> list[str]:
        return [] if any(lease.outcome == "completed" for lease in leases) else [TARGET]

    def job(self, offer: Offer, leases: list[Lease]) -> Job:
        if not self.resumable and (started := [lease for lease in leases if lease.outcome not in NOT_STARTED]):
            raise self._cannot_restart(started[-1])
        job = command_job(self._folder, self._command, self._execution, offer)
        checkpoints = files_under(self._folder.checkpoints(TARGET), "checkpoints")
        return replace(job, files=job.files | checkpoints, keep_stray_files=True)

    def failure(self, manifest: Manifest, log: str) -> Exception | None:
        return command_failure(manifest, log)

    def _cannot_restart(self, last: Lease) -> Exception:
        advice = "Only a command started with --resumable is run again."
        lasted_s = (last.deadline - last.created_at).total_seconds()
        if last.outcome == "expired" and lasted_s < self._execution.max_runtime_hours * 3600 - 1:
            return BudgetError(f"The command was stopped when its reservation ran out. {advice}")
        what = {
            "expired": "was stopped at max_runtime_hours",
            "stalled": "was stopped because it made no progress",
            "lost": "lost its machine",
            "cancelled": "was cancelled",
        }.get(str(last.outcome), "failed")
        return JobError(f"The command {what}. {advice} Its log: `rungway logs {last.run_id}`.")
