"""One lease's Sandbox: what the controller knows of it, and how it is found, read and ended."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from rungway.ledger.money import rounded_up
from rungway.providers.errors import AccountError, ProviderError
from rungway.providers.machine import layout, mirror
from rungway.providers.machine.sandbox_entry import TOO_LATE, unframe
from rungway.providers.modal.account import ModalAccount, call, stream, translating_errors
from rungway.providers.modal.prices import BILLED_AFTER_DELETION_HOURS, storage_hourly_usd
from rungway.providers.modal.settings import ModalSettings
from rungway.providers.modal.volume import Volume
from rungway.providers.notes import NoteKeeper
from rungway.providers.pipes import CLOSE_WITHIN_S, terminal_arguments
from rungway.providers.protocol import Machine, Pipe, ProviderContext

BUILD_LIMIT_S = 1800
OUT_OF_MEMORY = ("memory_limit", "memory_thrashing")
JOBS = "jobs"
LABEL = "label"
KEPT_BYTES = 16 << 20


class SandboxNotes(BaseModel):
    workspace: str | None = None
    volume_id: str | None = None
    build_hourly_usd: Decimal = Decimal(0)
    build_began_at: float | None = None
    build_ended_at: float | None = None
    stored_bytes: int | None = None
    """The size of its folder on the Volume. It is None until the upload begins."""
    measured: bool = False
    """Whether `stored_bytes` includes the job's results."""
    create_sent_at: float | None = None
    """It is set back to None once it is certain that the request created no Sandbox. Zero means an unknown time."""
    timeout_s: int = 0
    sandbox_id: str | None = None
    queued_at: float | None = None
    """When it was last seen waiting, and so not yet billing."""
    gone_at: float | None = None
    reason: str | None = None
    exit_code: int | None = None
    discarded_at: float | None = None


ASSUMED = SandboxNotes(create_sent_at=0, stored_bytes=0)


def project_tag(name: str) -> dict[str, str]:
    """Gives the tag that all of a project's Sandboxes have. A lease's name, or its prefix, begins rungway-PROJECT-."""
    return {"rungway": name.split("-")[1]}


class Sandbox(NoteKeeper[SandboxNotes]):
    def __init__(self, name: str, context: ProviderContext, account: ModalAccount, settings: ModalSettings) -> None:
        former_file = context.former / "modal" / f"{name}.json" if context.former else None
        super().__init__(name, context.notebook, ASSUMED, former_file)
        self.context = context
        self.account = account
        self.settings = settings
        self.now = account.clock.time
        self.folder = f"{JOBS}/{name}"
        self._handle: Any = None
        self._feed = Feed(lambda: stream(self._new_handle().stdout, limit_s=None))
        self._alive_at = 0.0
        self._committed = False

    def status(self) -> Any:
        """Gives Modal's status, or None if it has no such Sandbox. An end is noted, since Modal may forget it."""
        self._check_workspace()
        asked_at = 0.0
        with suppress(ProviderError):  # A Sandbox can be ended without knowing the time.
            asked_at = self.now()
        try:
            if self._handle is None:
                self._find_handle()
            status = call(self._handle.status.aio())
        except FileNotFoundError:
            return None
        if status.state.value == "terminated":
            gone_at = max(status.since.timestamp(), self._alive_at)
            self.note_if_possible(gone_at=gone_at, reason=status.termination_reason.value, exit_code=status.exit_code)
        else:
            self._alive_at = asked_at
            if status.state.value == "created":
                self.note_if_possible(queued_at=asked_at)
        return status

    def machine(self) -> Machine:
        if self.notes.create_sent_at is None:  # Another process may be launching it.
            self.read_notes()
        sent_at = self.notes.create_sent_at
        if sent_at is None:
            return self._with_other_costs(Machine("absent"))
        if self.notes.gone_at is None and self.status() is None:
            return self._unknown_to_modal(sent_at)
        # Asking for the status may have noted an end.
        if self.notes.gone_at is None:
            return Machine("running", started_at=self._started_at())
        ended = Machine(
            "gone",
            gone_at=datetime.fromtimestamp(self.notes.gone_at, UTC),
            started_at=self._started_at(),
            out_of_memory=self.notes.reason in OUT_OF_MEMORY,
        )
        return self._with_other_costs(ended)

    def _unknown_to_modal(self, sent_at: float) -> Machine:
        """Modal has either forgotten the Sandbox, or does not list it yet, or never created it."""
        if self.notes.sandbox_id or sent_at == 0:
            return self._with_other_costs(Machine("gone", started_at=self._started_at()))
        if self.now() < sent_at + self.settings.margin_seconds:
            raise ProviderError("Modal has not said whether it created the Sandbox")
        return self._with_other_costs(Machine("absent"))

    def read(self, path: str, offset: int) -> Iterator[bytes]:
        if self.notes.stored_bytes is None or self.notes.discarded_at:
            raise FileNotFoundError(path)
        self._check_volume()
        is_running = bool(self.notes.sandbox_id) and self.notes.gone_at is None
        if is_running and path in mirror.LOGS:
            fed = self._feed.read(path, offset)
            if fed is not None:
                yield fed
                return
        self._wait_for_last_commit()
        try:
            for block in stream(self.account.volume.read_file.aio(f"{self.folder}/{path}")):
                yield block[offset:]
                offset = max(offset - len(block), 0)
        except FileNotFoundError:
            # A job without a manifest is taken as lost, and its folder would be deleted.
            if path == layout.MANIFEST and self._ended_cleanly():
                raise ProviderError("the job has ended, but Modal does not show its last commit yet") from None
            raise

    def stop(self) -> None:
        status = self.status() if self._may_be_up() else None
        if status is None or status.state.value in ("terminating", "terminated"):
            return
        if status.state.value == "created":
            self.terminate()
        else:
            self._handle.stdin.write(b"stop\n")
            with suppress(ProviderError):  # It has just ended, or else the controller will terminate it.
                call(self._handle.stdin.drain.aio())

    def terminate(self) -> None:
        if self._may_be_up() and self.status() and self.notes.gone_at is None:
            with suppress(FileNotFoundError):
                call(self._handle.terminate.aio())

    def discard(self) -> None:
        if self.notes.stored_bytes is not None and not self.notes.discarded_at:
            self._check_volume()
            self._wait_for_last_commit()  # A later commit would bring the folder back.
            with suppress(FileNotFoundError):
                call(self.account.volume.remove_file.aio(self.folder, recursive=True))
            self.note_if_possible(discarded_at=self.now())

    def open_terminal(self) -> Pipe:
        if self.status() is None:
            raise ProviderError("Modal has no such Sandbox")
        return ExecPipe(call(self._handle.exec.aio("python3", *terminal_arguments(self.name), text=False)))

    def look_afresh(self) -> None:
        ended = dict.fromkeys(("sandbox_id", "gone_at", "reason", "exit_code", "discarded_at"))
        self.note_if_possible(**ended, create_sent_at=0, stored_bytes=self.notes.stored_bytes or 0)
        self._handle = None

    def other_usd(self) -> Decimal:
        """Gives the cost of the image's build, and of the days for which Modal may go on billing what is deleted."""
        notes = self.notes
        building_s = 0.0
        if notes.build_began_at:
            building_s = min((notes.build_ended_at or self.now()) - notes.build_began_at, BUILD_LIMIT_S)
        build_usd = notes.build_hourly_usd * Decimal(building_s) / 3600
        after_deletion_usd = storage_hourly_usd(notes.stored_bytes or 0) * BILLED_AFTER_DELETION_HOURS
        return rounded_up(build_usd + after_deletion_usd)

    def _may_be_up(self) -> bool:
        return self.notes.create_sent_at is not None and self.notes.gone_at is None

    def _with_other_costs(self, machine: Machine) -> Machine:
        if self.notes.gone_at and not (self.notes.measured or self.notes.discarded_at):
            with suppress(ProviderError):  # If the results cannot be measured, only the upload's size is booked.
                self._wait_for_last_commit()
                results = Volume(self.account, self.settings.volume).measure(self.folder)
                self.note_if_possible(stored_bytes=results.size + (self.notes.stored_bytes or 0), measured=True)
        rate = rounded_up(storage_hourly_usd(self.notes.stored_bytes or 0))
        return replace(machine, extra_usd=self.other_usd(), storage_hourly_usd=rate)

    def _started_at(self) -> datetime | None:
        """Modal tells only when a Sandbox entered its present state, so this is the latest of several lower bounds."""
        notes = self.notes
        settings = self.settings
        bounds = [notes.create_sent_at or 0, notes.queued_at or 0]
        if notes.gone_at and notes.reason == "scheduling_timeout":
            bounds.append(notes.gone_at)
        elif notes.gone_at and notes.exit_code == TOO_LATE:
            bounds.append(notes.gone_at - settings.boot_limit_minutes * 60)
        elif notes.gone_at and notes.timeout_s and notes.reason in ("exited", "timeout"):
            bounds.append(notes.gone_at - notes.timeout_s - settings.margin_seconds)
        latest = max(bounds)
        return datetime.fromtimestamp(latest, UTC) if latest else None

    def _ended_cleanly(self) -> bool:
        return self.notes.reason == "exited" and self.notes.exit_code == 0

    def _wait_for_last_commit(self) -> None:
        """A job that ended by itself wrote a manifest last. After any other end, there may never be one."""
        if self.notes.gone_at is None or self.notes.reason == "scheduling_timeout":
            return
        share_of_margin = 1 if self._ended_cleanly() else 0.1
        give_up_at = self.notes.gone_at + self.settings.margin_seconds * share_of_margin
        while self.now() < give_up_at and not self._committed:
            # The manifest is read and not listed, since listing has a rate limit.
            with suppress(FileNotFoundError):
                blocks = list(stream(self.account.volume.read_file.aio(f"{self.folder}/{layout.MANIFEST}")))
                self._committed = bool(blocks)
            if not self._committed:
                time.sleep(min(self.settings.poll_seconds, 0.5))

    def _check_workspace(self) -> None:
        """Another workspace would truthfully say that it has no such Sandbox."""
        if self.notes.workspace not in (None, self.account.workspace.name):
            raise AccountError(f"It is in the Modal workspace {self.notes.workspace}, and this login is for another.")

    def _check_volume(self) -> None:
        """Another environment has a Volume of the same name, without the results."""
        self._check_workspace()
        if self.notes.volume_id not in (None, self.account.volume.object_id):
            raise AccountError(f"Its results are on Volume {self.notes.volume_id}, in another Modal environment.")

    def _find_handle(self) -> None:
        import modal

        if self.notes.sandbox_id:
            self._handle = self._new_handle()
            return
        where = self.account.where
        self._handle = call(modal.Sandbox.from_name.aio(self.settings.app, self.name, include_terminated=True, **where))
        self.note_if_possible(sandbox_id=self._handle.object_id)

    def _new_handle(self) -> Any:
        import modal

        return modal.Sandbox.from_id(str(self.notes.sandbox_id), client=self.account.client)


class ExecPipe:
    """The `Pipe` to a program that was started in a running Sandbox."""

    def __init__(self, process: Any) -> None:
        self._process = process

    def send(self, data: bytes) -> None:
        try:
            with translating_errors():
                self._process.stdin.write(data)
            call(self._process.stdin.drain.aio())
        except FileNotFoundError as error:
            raise ProviderError("the Sandbox has gone") from error

    def receive(self) -> Iterator[bytes]:
        with suppress(ProviderError, FileNotFoundError):
            yield from stream(self._process.stdout, limit_s=None)

    def close(self) -> int | None:
        with suppress(ProviderError, FileNotFoundError):
            self._process.stdin.write_eof()
            call(self._process.stdin.drain.aio(), CLOSE_WITHIN_S)
        with suppress(ProviderError, FileNotFoundError):
            return int(call(self._process.wait.aio(), CLOSE_WITHIN_S))
        return None


class Feed:
    """A running job's logs, from its Sandbox's output. The Volume has them too, but later, and only whole."""

    def __init__(self, open_lines: Callable[[], Iterator[str]]) -> None:
        self._open_lines = open_lines
        self._lock = threading.Lock()
        self._tails: dict[str, tuple[int, bytearray]] = {}
        """For each log, this has the offset in the file at which its latest unbroken bytes begin, and those bytes."""
        self._thread: threading.Thread | None = None
        self._caught_up: set[str] = set()

    def read(self, name: str, offset: int) -> bytes | None:
        """Gives None if the Volume must be asked: at first, since the replay takes time, and where lines are lost."""
        if self._thread is None or not self._thread.is_alive():
            self._caught_up.clear()
            self._thread = threading.Thread(target=self._follow, daemon=True)
            self._thread.start()
        if name not in self._caught_up:
            self._caught_up.add(name)
            return None
        with self._lock:
            start, tail = self._tails.get(name, (0, bytearray()))
            return bytes(tail[offset - start :]) if offset >= start else None

    def _follow(self) -> None:
        # RuntimeError is raised while the interpreter shuts down.
        with suppress(ProviderError, FileNotFoundError, RuntimeError):
            for line in self._open_lines():
                with suppress(ValueError):
                    self._add(*unframe(line))

    def _add(self, name: str, offset: int, data: bytes) -> None:
        with self._lock:
            start, tail = self._tails.get(name, (0, bytearray()))
            if offset > start + len(tail):
                start, tail = offset, bytearray()
            already_known = start + len(tail) - offset
            tail += data[already_known:]
            surplus = max(len(tail) - KEPT_BYTES, 0)
            del tail[:surplus]
            self._tails[name] = start + surplus, tail
