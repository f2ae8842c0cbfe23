"""What `local` and `ssh` have in common."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rungway.ledger.leases import WHOLE_NOTES, Lease
from rungway.providers.errors import OutOfSightError, TooFewGpusError
from rungway.providers.link import Link, lacking, read_file, skew_of, stage, upload
from rungway.providers.machine import layout, steady
from rungway.providers.notes import NoteKeeper
from rungway.providers.protocol import Launch, Machine, Offer, Provider, ProviderContext
from rungway.providers.staging import Data, DataFolder, Staged, Staging, distinct, keys_of


class JobNotes(BaseModel):
    launched: bool = False
    root: str | None = None
    """The folder of the machine's jobs, where the settings do not say."""
    skew_s: float | None = None
    """How far the host's clock was ahead of the lease's at the launch."""


class OwnMachine(Provider):
    """The user's own hardware. Its "machine" is the job's processes: terminating ends them and nothing else."""

    reads_in_place = False
    """Whether its jobs see the controller's own folders, which then need no staging."""

    def __init__(self, link: Link, context: ProviderContext, staging_name: str, staged_root: str) -> None:
        self.link, self.context, self.staging_name, self._staged_root = link, context, staging_name, staged_root
        self._jobs: dict[str, NoteKeeper[JobNotes]] = {}

    def launch(self, launch: Launch) -> None:
        job = self._job(launch.name)
        job.begin_notes()
        limited = replace(launch.job, gpu_limit=launch.offer.gpu_count if launch.offer.gpu_count > 1 else None)
        limited = limited.with_data_at(lambda folder: self._stage(folder, launch))
        files, skew_s = upload(self.link, launch.name, limited, launch.go_on), skew_of(self.link, steady.now)
        job.note_if_possible(launched=True, skew_s=skew_s, root=self._root(launch.name))
        self.link.call("launch", launch.name, launch.deadline.timestamp() + skew_s, launch.job.secrets, files)

    def machine(self, name: str) -> Machine:
        notes = self._job(name).notes
        state, ended = self._call("state", name)
        if state in ("missing", "stopped"):  # without its folder, a healthy job's processes look like a dead one's
            self._require_sight(name)
        if state == "missing":
            return Machine("gone" if notes.launched else "absent")
        if ended and notes.skew_s is None:
            ended -= skew_of(self.link, steady.now)
        return Machine(state, ended and datetime.fromtimestamp(ended - (notes.skew_s or 0), UTC))

    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        return read_file(self.link, name, path, offset, self._root(name))

    def stop(self, name: str) -> None:
        self.machine(name)  # a job that cannot be asked to stop is killed, which must not befall one out of sight
        self._call("stop", name)

    def terminate(self, name: str) -> None:
        self._call("terminate", name)

    def discard(self, name: str) -> None:
        self._call("discard", name)

    def with_data(self, offers: list[Offer], data: Data) -> list[Offer]:
        data = {name: folder for name, folder in data.items() if not (self.reads_in_place and folder.is_local)}
        missing = sum(folder.size(lacking(self.link, self._staged_root, folder)) for folder in distinct(data))
        return [replace(offer, staging=Staging(missing, keys_of(data), on_disk=True)) for offer in offers]

    def staged(self) -> list[Staged]:
        return [
            Staged(digest, digest, self.staging_name, size, datetime.fromtimestamp(since, UTC))
            for digest, size, since in self.link.call("folders", root=self._staged_root)
        ]

    def unstage(self, staged: Staged) -> None:
        self.link.call("discard", staged.handle, root=self._staged_root)

    def _stage(self, folder: DataFolder, launch: Launch) -> str:
        if self.reads_in_place and folder.is_local:
            return folder.address
        return stage(self.link, self._staged_root, folder, self.context.private, launch)

    def _gpu(self, machine: str) -> str | None:
        """Names the first GPU. One is the default count, so a machine with none is offered for that too."""
        names, wanted = self.link.call("gpus"), self.settings.gpus
        if wanted > max(len(names), 1):
            has = f"{len(names)} ({', '.join(dict.fromkeys(names))})" if names else "none"
            raise TooFewGpusError(f"{wanted} GPUs are asked for, and {machine} shows {has}")
        return next(iter(names), None)

    def _require_sight(self, name: str) -> None:
        """A missing folder is evidence only where the job would have put it."""
        lease = self.context.find_lease(name)
        if lease is None or self._looks_where_it_started(lease) or self._has_folder(name):
            return
        place = "the computer and state folder (XDG_STATE_HOME) from which it was started"
        if lease.origin:
            place = f"{lease.origin.host} with XDG_STATE_HOME={Path(lease.origin.path).parents[2]}"
        raise OutOfSightError(
            f"its job's folder cannot be seen from here. Run `rungway reap` on {place}. If that is gone for good, "
            f"`rungway reap --abandon {name}` closes the lease without its results"
        )

    def _looks_where_it_started(self, lease: Lease) -> bool:
        if lease.origin:
            return lease.origin.is_at(self.context.private)
        # Earlier releases did not record the origin. Only the journal there, and its team's, has the notes.
        notes = self.context.notebook.notes(lease.name)
        root = notes.get("root")
        return WHOLE_NOTES.items() <= notes.items() and (root is None or Path(root).parent == self.context.private)

    def _has_folder(self, name: str) -> bool:
        try:
            self.link.call("read", name, layout.SPEC, 0, 1, root=self._root(name))
        except FileNotFoundError:
            return False
        return True

    def _root(self, name: str) -> str | None:
        return None

    def _call(self, method: str, name: str) -> Any:
        return self.link.call(method, name, root=self._root(name))

    def _job(self, name: str) -> NoteKeeper[JobNotes]:
        if name not in self._jobs or not self._jobs[name].notes.launched:  # another process may be launching it
            self._jobs[name] = NoteKeeper(name, self.context.notebook, JobNotes(launched=True))
        return self._jobs[name]
