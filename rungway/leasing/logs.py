"""Keeps our copies of a job's log and events level with the machine's, in memory that does not grow with them."""

from collections.abc import Callable
from contextlib import suppress

from rungway.leasing.events import GpuSeen, Output, parse_job_event
from rungway.leasing.rental import Rental
from rungway.providers.machine import layout

SHOWN_BYTES = 1 << 20
"""Of what arrives at one look. The rest is only stored."""


def pull_logs(rental: Rental, go_on: Callable[[], bool], *, relay: bool = True) -> None:
    """What `go_on` cuts short comes with the next call."""
    notify = rental.controller.notify if relay else lambda event: None
    start = _append_new(rental, layout.EVENTS, go_on, whole_lines=True)
    with suppress(FileNotFoundError), (rental.logs / layout.EVENTS).open("rb") as file:
        file.seek(start)
        for event in (parse_job_event(line.rstrip(b"\n")) for line in file):
            if isinstance(event, GpuSeen):
                rental.record(gpu_seen=event.gpu)
            notify(event)
    start = _append_new(rental, layout.LOG, go_on, whole_lines=False)
    with suppress(FileNotFoundError), (rental.logs / layout.LOG).open("rb") as file:
        if (passed_over := file.seek(0, 2) - start - SHOWN_BYTES) > 0:
            notify(Output(text=f"\n[{passed_over:,} bytes are not shown here; `rungway logs` has them]\n"))
        file.seek(start + max(passed_over, 0))
        if text := rental.decoder.decode(file.read()):  # it holds back a character that has come only in part
            notify(Output(text=text))


def _append_new(rental: Rental, name: str, go_on: Callable[[], bool], whole_lines: bool) -> int:
    """Gives the size that our copy had before."""
    copy, waiting = rental.logs / name, b""
    start = copy.stat().st_size if copy.exists() else 0
    with suppress(FileNotFoundError):
        for chunk in filter(None, rental.provider.read(rental.name, name, start)):
            data = waiting + chunk
            cut = data.rfind(b"\n") + 1 if whole_lines else len(data)
            waiting = data[cut:]
            if cut:
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("ab") as file:
                    file.write(data[:cut])
            if not go_on():
                break
    return start
