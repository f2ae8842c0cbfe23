"""Reads the output of a run's jobs, from the machine while it lives and from the run's folder afterwards."""

from collections.abc import Iterator
from contextlib import suppress

from leasing.controller import Desk
from leasing.folders import RunFolder
from ledger.leases import Lease
from providers.errors import ProviderError
from providers.machine import runner
from rungway.desks import desk_for
from rungway_core.config.project import Project
from rungway_core.runs.run import CONTROLLER_LOG, choose_run, controller_lock, leases_of, load_run

POLL_S = 0.3


def job_output(project: Project, given: str | None, *, follow: bool) -> Iterator[tuple[bool, str]]:
    """Each line, and whether it is a job's own output and not a word about it."""
    desk = desk_for(project.root)
    named = next((lease for lease in desk.books.readable_leases()[0] if lease.name == given), None)
    folder = choose_run(project.root, named.run_id if named else given)
    load_run(folder)
    offsets: dict[str, int] = {}
    while True:
        # Asked before reading, so that the last lines are never missed.
        driven = follow and not named and desk.books.is_locked(controller_lock(folder))
        leases = [lease for lease in leases_of(folder) if named is None or lease.name == named.name]
        running = {lease.name for lease in leases if follow and _is_running(desk, lease)}
        for lease in leases:
            if lease.name not in offsets:
                offsets[lease.name] = 0
                yield False, f"--- {lease.target} on {lease.name}"
            new = _read(desk, folder, lease, offsets[lease.name])
            if lease.name in running:
                new = new[: new.rfind(b"\n") + 1]
            offsets[lease.name] += len(new)
            for line in new.decode(errors="replace").removesuffix("\n").split("\n") if new else ():
                yield True, line
        if not (driven or running):
            break
        desk.clock.sleep(POLL_S)
    if (log := folder.path / CONTROLLER_LOG).exists():  # a detached run has nowhere else to say why it failed
        _, found, error = log.read_text(errors="replace").rpartition("\nError: ")
        if found:
            yield False, f"--- its detached controller ended with: {error.strip()}"


def _is_running(desk: Desk, lease: Lease) -> bool:
    try:
        return lease.is_open and desk.provider(lease.compute).machine(lease.name).state == "running"
    except ProviderError:
        return desk.clock.now() < lease.deadline


def _read(desk: Desk, folder: RunFolder, lease: Lease, offset: int) -> bytes:
    if not lease.collected:
        with suppress(ProviderError, FileNotFoundError):
            return b"".join(desk.provider(lease.compute).read(lease.name, runner.LOG, offset))
    try:
        with (folder.logs(lease.name) / runner.LOG).open("rb") as file:
            file.seek(offset)
            return file.read()
    except FileNotFoundError:
        return b""
