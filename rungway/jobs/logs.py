"""Reads the events and the output of a run's jobs. Output comes from the machine for as long as that has it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rungway.events import Event
from rungway.jobs.ending import CANCELLED, ending_of
from rungway.jobs.run import CONTROLLER_LOG, Run
from rungway.leasing.controller import Controller
from rungway.leasing.events import parse_job_event
from rungway.leasing.rental import RunFolder
from rungway.ledger.leases import Lease
from rungway.providers.errors import ProviderError
from rungway.providers.machine import layout
from rungway.settings.paths import is_path

POLL_S = 0.3
CHUNK_BYTES = 1 << 20


def job_events(folder: RunFolder, lease: Lease, *kinds: type[Event]) -> list[Any]:
    """Gives the downloaded events of those kinds. Of consecutive training steps it gives only the first."""
    events = []
    follows_a_step = False
    with suppress(OSError), (folder.logs(lease.name) / layout.EVENTS).open("rb") as file:
        for line in file:
            is_a_step = b'"training"' in line  # a day's job has 300,000 of those, which are too many to parse
            if not (is_a_step and follows_a_step):
                event = parse_job_event(line)
                if isinstance(event, kinds):
                    events.append(event)
            follows_a_step = is_a_step
    return events


def job_output(controller: Controller, given: str | None, *, follow: bool) -> Iterator[tuple[bool, str]]:
    """Gives each line of a run or a lease, and whether it is a job's own output and not a word about it."""
    named = _lease_named(controller, given or "")
    run = Run.open(controller.books.root, named.run_id if named else given)
    offsets: dict[str, int] = {}
    while True:
        # These are asked before reading, so that the last lines are never missed.
        is_driven = follow and not named and run.has_controller
        machines = [lease for lease in run.leases() if not lease.calls]
        leases = [lease for lease in machines if named is None or lease.name == named.name]
        running = {lease.name for lease in leases if follow and _is_running(controller, lease)}
        for lease in leases:
            if lease.name not in offsets:
                offsets[lease.name] = 0
                yield False, f"--- {lease.target} on {lease.name}"
            chunks = _read(controller, run, lease, offsets[lease.name])
            for line in _lines(chunks, finished=lease.name not in running):
                offsets[lease.name] += len(line)
                yield True, line.decode(errors="replace").removesuffix("\n")
        if not (is_driven or running):
            break
        controller.clock.sleep(POLL_S)
    if (run.path / CONTROLLER_LOG).exists():  # a detached run has had nowhere to say why it failed
        ending = ending_of(run)
        if ending and ending.message and ending.status != CANCELLED:
            yield False, f"--- its controller ended with: {ending.message}"
        elif ending is None and not run.has_controller:
            yield False, f"--- what its detached controller printed is in {run.path / CONTROLLER_LOG}"


def _lease_named(controller: Controller, given: str) -> Lease | None:
    """A lease is given by its name, or by the folder of its logs."""
    for lease in controller.books.select(key=Path(given).name):
        logs = RunFolder(controller.books.folder, lease.run_id).logs(lease.name)
        if not is_path(given) or logs.resolve() == Path(given).resolve():
            return lease
    return None


def _is_running(controller: Controller, lease: Lease) -> bool:
    try:
        return lease.is_open and controller.provider(lease.compute).machine(lease.name).state == "running"
    except ProviderError:
        return controller.clock.now() < lease.deadline


def _lines(chunks: Iterator[bytes], finished: bool) -> Iterator[bytes]:
    """A line that never ends comes in parts."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line + b"\n" for line in lines)
        if len(rest) > CHUNK_BYTES:
            yield rest
            rest = b""
    if rest and finished:
        yield rest


def _read(controller: Controller, folder: RunFolder, lease: Lease, offset: int) -> Iterator[bytes]:
    if not lease.collected:
        with suppress(ProviderError, FileNotFoundError):
            for chunk in controller.provider(lease.compute).read(lease.name, layout.LOG, offset):
                offset += len(chunk)
                yield chunk
    with suppress(FileNotFoundError), (folder.logs(lease.name) / layout.LOG).open("rb") as file:
        file.seek(offset)
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")
