"""Keeps our copies of a job's log and events up to date, without holding either in memory."""

import os
from collections.abc import Callable
from contextlib import suppress

from rungway.events import Event
from rungway.leasing.events import GpuSeen, Output, parse_job_event
from rungway.leasing.rental import Rental
from rungway.providers.machine import layout

SHOWN_BYTES = 1 << 20
"""At most this much of what arrives at one time is shown. The rest is only stored."""


def download_logs(rental: Rental, go_on: Callable[[], bool], *, relay: bool = True) -> None:
    """What `go_on` cuts short comes with the next call."""
    notify = rental.controller.notify if relay else lambda event: None
    _download_events(rental, go_on, notify)
    _download_output(rental, go_on, notify)


def _download_events(rental: Rental, go_on: Callable[[], bool], notify: Callable[[Event], None]) -> None:
    start = _append_new(rental, layout.EVENTS, go_on, whole_lines=True)
    with suppress(FileNotFoundError), (rental.logs / layout.EVENTS).open("rb") as file:
        file.seek(start)
        for line in file:
            event = parse_job_event(line.rstrip(b"\n"))
            if isinstance(event, GpuSeen):
                rental.record(gpu_seen=event.gpu)
            notify(event)


def _download_output(rental: Rental, go_on: Callable[[], bool], notify: Callable[[Event], None]) -> None:
    start = _append_new(rental, layout.LOG, go_on, whole_lines=False)
    with suppress(FileNotFoundError), (rental.logs / layout.LOG).open("rb") as file:
        new_bytes = file.seek(0, os.SEEK_END) - start
        hidden_bytes = max(new_bytes - SHOWN_BYTES, 0)
        if hidden_bytes:
            notify(Output(text=f"\n[{hidden_bytes:,} bytes are not shown here; `rungway logs` has them]\n"))
        file.seek(start + hidden_bytes)
        text = rental.decoder.decode(file.read())  # The decoder holds back a character that has come only in part.
        if text:
            notify(Output(text=text))


def _append_new(rental: Rental, name: str, go_on: Callable[[], bool], whole_lines: bool) -> int:
    """Gives the size that our copy had before."""
    copy = rental.logs / name
    start = copy.stat().st_size if copy.exists() else 0
    unfinished_line = b""
    with suppress(FileNotFoundError):
        for chunk in filter(None, rental.provider.read(rental.name, name, start)):
            data = unfinished_line + chunk
            end = data.rfind(b"\n") + 1 if whole_lines else len(data)
            unfinished_line = data[end:]
            if end:
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("ab") as file:
                    file.write(data[:end])
            if not go_on():
                break
    return start
