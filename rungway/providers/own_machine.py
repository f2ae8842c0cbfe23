"""What `local` and `ssh` have in common."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rungway.ledger.leases import Lease
from rungway.providers.errors import OutOfSightError, TooFewGpusError
from rungway.providers.link import HostLink, missing_files, read_file, skew_of, stage, upload
from rungway.providers.machine import layout, steady
from rungway.providers.notes import NoteKeeper, are_whole
from rungway.providers.protocol import Launch, Machine, Offer, Provider, ProviderContext
from rungway.providers.staging import Data, DataFolder, Staged, Staging, distinct_folders, keys_of


class JobNotes(BaseModel):
    launched: bool = False
    root: str | None = None
    """The folder that holds the machine's jobs, if the settings do not name it."""
    skew_s: float | None = None
    """How far the host's clock was ahead of the lease's at the launch."""


class OwnMachine(Provider):
    """The user's own hardware. Its "machine" is the job's processes: terminating ends them and nothing else.

    The runner is the only watchdog. If it is killed, the processes that the command started run until `reap`, and any
    that end unseen are booked only up to the runner's death. Work that the job hands to another service, such as a
    Docker daemon, is out of reach. On macOS, so is a process that detaches twice.
    """

    reads_in_place = False
    """Whether its jobs see the controller's own folders, which then need no staging."""

    def __init__(self, link: HostLink, context: ProviderContext, staging_name: str, staged_root: str) -> None:
        self.link = link
        self.context = context
        self.staging_name = staging_name
        self._staged_root = staged_root
        self._keepers: dict[str, NoteKeeper[JobNotes]] = {}

    def launch(self, launch: Launch) -> None:
        keeper = self._keeper(launch.name)
        keeper.begin_notes()
        gpu_count = launch.offer.gpu_count
        job = replace(launch.job, gpu_limit=gpu_count if gpu_count > 1 else None)
        job = job.with_data_at(lambda folder: self._stage(folder, launch))
        files = upload(self.link, launch.name, job, launch.go_on)
        skew_s = skew_of(self.link, steady.now)
        keeper.note_if_possible(launched=True, skew_s=skew_s, root=self._root(launch.name))
        self.link.call("launch", launch.name, launch.deadline.timestamp() + skew_s, launch.job.secrets, files)

    def machine(self, name: str) -> Machine:
        notes = self._keeper(name).notes
        state, ended_at = self._call("state", name)
        # Without its folder, a healthy job's processes look like a dead one's.
        if state in ("missing", "stopped"):
            self._require_sight(name)
        if state == "missing":
            return Machine("gone" if notes.launched else "absent")
        if not ended_at:
            return Machine(state)
        skew_s = notes.skew_s
        if skew_s is None:
            skew_s = skew_of(self.link, steady.now)
        return Machine(state, datetime.fromtimestamp(ended_at - skew_s, UTC))

    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        return read_file(self.link, name, path, offset, self._root(name))

    def stop(self, name: str) -> None:
        # The host kills a job that it cannot ask to stop. This raises first if the job is only out of sight.
        self.machine(name)
        self._call("stop", name)

    def terminate(self, name: str) -> None:
        self._call("terminate", name)

    def discard(self, name: str) -> None:
        self._call("discard", name)

    def with_data(self, offers: list[Offer], data: Data) -> list[Offer]:
        to_stage = {name: folder for name, folder in data.items() if not self._is_read_in_place(folder)}
        missing_bytes = sum(
            folder.size(missing_files(self.link, self._staged_root, folder)) for folder in distinct_folders(to_stage)
        )
        staging = Staging(missing_bytes, keys_of(to_stage), on_disk=True)
        return [replace(offer, staging=staging) for offer in offers]

    def staged(self) -> list[Staged]:
        return [
            Staged(digest, digest, self.staging_name, size, datetime.fromtimestamp(since, UTC))
            for digest, size, since in self.link.call("folders", root=self._staged_root)
        ]

    def unstage(self, staged: Staged) -> None:
        self.link.call("discard", staged.handle, root=self._staged_root)

    def _is_read_in_place(self, folder: DataFolder) -> bool:
        return self.reads_in_place and folder.is_local

    def _stage(self, folder: DataFolder, launch: Launch) -> str:
        if self._is_read_in_place(folder):
            return folder.address
        return stage(self.link, self._staged_root, folder, self.context.private, launch)

    def _first_gpu(self, machine: str) -> str | None:
        """Raises if the machine has too few GPUs. One is the default count, so a machine with none passes for it."""
        names = self.link.call("gpus")
        wanted = self.settings.gpus
        if wanted > max(len(names), 1):
            shown = f"{len(names)} ({', '.join(dict.fromkeys(names))})" if names else "none"
            raise TooFewGpusError(f"{wanted} GPUs are asked for, and {machine} shows {shown}")
        return names[0] if names else None

    def _require_sight(self, name: str) -> None:
        """Raises unless we look where the job was started, since a missing folder is evidence only there."""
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
        # A lease of an earlier release has no origin. Its notes are whole only in the journal of the computer that
        # started it, or in the team's.
        notes = self.context.notebook.notes(lease.name)
        root = notes.get("root")
        return are_whole(notes) and (root is None or Path(root).parent == self.context.private)

    def _has_folder(self, name: str) -> bool:
        try:
            self.link.call("read", name, layout.SPEC, 0, 1, root=self._root(name))
        except FileNotFoundError:
            return False
        return True

    def _root(self, name: str) -> str | None:
        """Gives the folder that holds this lease's job, or None for the link's default."""
        return None

    def _call(self, method: str, name: str) -> Any:
        return self.link.call(method, name, root=self._root(name))

    def _keeper(self, name: str) -> NoteKeeper[JobNotes]:
        # Until the job is launched the notes are read afresh, since another process may be launching it.
        if name not in self._keepers or not self._keepers[name].notes.launched:
            self._keepers[name] = NoteKeeper(name, self.context.notebook, JobNotes(launched=True))
        return self._keepers[name]
