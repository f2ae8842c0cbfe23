"""Shows a run as it goes: what it is doing, the time left and the dollars so far."""

import threading
import time
from contextlib import suppress
from decimal import Decimal
from typing import Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from leasing.controller import Event
from ledger.money import usd
from rungway.cli.terminal import err, log_line, note, printable, warn
from rungway_core.runs.run import RunRecord
from rungway_core.verdict.scoreboard import duration

LINE_EVERY_S = 15
"""Without a terminal there is no bar, only a line now and then."""
NOTES = ("warning", "waiting_for_budget", "failover", "retrying", "budget_level", "recovering")


class View:
    """One line at the foot of the terminal, under the notes."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self._last_line = run_id, time.monotonic()
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[tail]}", markup=False),
            console=err,
            transient=True,
            disable=not err.is_terminal,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("starting Prefect", total=None, tail="")

    def __enter__(self) -> Self:
        note(f"Run    {self._run_id}")
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._bar.stop()

    def __call__(self, event: Event) -> None:
        if event["event"] in NOTES and event.get("level") != "hard-cap":  # that one is the error
            warn(event["message"])
        elif event["event"] == "copied":
            note(event["message"])

    def _show(self, description: str, fraction: float | None, parts: list[str], *, also_as_line: bool = True) -> None:
        self._bar.tasks[0].total = None if fraction is None else 1
        self._bar.update(self._task, description=printable(description), completed=fraction or 0, tail=", ".join(parts))
        self._bar.tasks[0].finished_time = None  # a full bar is the end of a phase, and the spinner goes on
        if also_as_line and not err.is_terminal and time.monotonic() - self._last_line >= LINE_EVERY_S:
            self._last_line = time.monotonic()
            note(f"{description}, {', '.join(parts)}")


class SeriesView(View):
    """Its events come from the threads of several batches."""

    def __init__(self, run_id: str, word: str) -> None:
        super().__init__(run_id)
        self._word, self._lock = word, threading.Lock()
        self._total = self._done_before = 0
        self._done_at_start: int | None = None
        self._usd_before = self._usd_at_start = Decimal(0)
        self._began: float | None = None
        self._lease_of: dict[str, str] = {}
        self._done: dict[str, int] = {}
        self._usd: dict[str, Decimal] = {}

    def __call__(self, event: Event) -> None:
        super().__call__(event)
        kind = event["event"]
        with self._lock:
            if kind == "round":
                self._total, self._done_before, self._usd_before = event["total"], event["done"], event["run_usd"]
                self._done, self._usd = {}, {}
                if self._done_at_start is None:
                    self._done_at_start, self._usd_at_start = self._done_before, Decimal(self._usd_before)
            elif kind == "lease_started":
                self._lease_of[event["target"]], self._began = event["lease"], self._began or time.monotonic()
            elif kind == "progress":
                self._done[self._lease_of[event["target"]]] = event["done"]
            elif kind in ("tick", "lease_ended"):
                self._usd[self._lease_of[event["target"]]] = event["lease_usd"]
                self._draw()
            if kind == "lease_ended" and event["outcome"] != "completed":
                note(f"{event['target']}: {event['outcome']}")

    def _draw(self) -> None:
        done = min(self._done_before + sum(self._done.values()), self._total)  # a lost machine's are counted twice
        spent, parts = self._usd_before + sum(self._usd.values()), []
        if (new := done - (self._done_at_start or 0)) > 0 and self._began:
            projected = spent + (spent - self._usd_at_start) * (self._total - done) / new
            parts = [f"{new / (time.monotonic() - self._began) * 60:,.1f} a minute", f"{usd(projected)} projected"]
        parts.insert(len(parts) // 2, f"{usd(spent)} so far")
        self._show(f"{done:,} of {self._total:,} {self._word}", done / self._total, parts)


class JobView(View):
    def __init__(self, run_id: str, *, show_output: bool) -> None:
        super().__init__(run_id)
        self._show_output = show_output
        self._partial_line = ""
        self._target = self._phase = self._unit = ""
        self._units: list[str] = []
        self._first: tuple[float, int] | None = None
        self._fraction: float | None = None
        self._seconds_left: float | None = None
        self._earlier_usd = self._lease_usd = Decimal(0)
        self._lease_began = time.monotonic()

    def __call__(self, event: Event) -> None:
        super().__call__(event)
        kind = event["event"]
        if kind == "flash_attn_fallback" and event["gpu"] not in ("CPU", "MPS"):  # where it is no news
            warn(f"{event['gpu']} uses {event['attention']} attention ({event['reason']}).")
        elif kind == "resumed":
            note(f"{self._target}: resumed {event['cell']} from step {event['step']}")
        elif kind == "output" and self._show_output:
            self._echo(event["text"])
        elif kind in ("lease_started", "lease_ended"):
            self._on_lease(event)
        elif kind == "renting":
            self._target = event["target"]
            self._on_progress({"phase": "finding a machine"})
        elif kind == "unit_started":
            self._unit = event["unit"]
        elif kind in ("phase", "progress"):
            self._on_progress(event)
        elif kind == "tick":
            self._lease_usd = event["lease_usd"]
            self._draw()

    def _echo(self, text: str) -> None:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        if lines := [log_line(line) for line in lines]:
            note("\n".join(lines))
        self._phase = log_line(self._partial_line)[:50] or "running"  # a progress bar never ends its line

    def _on_lease(self, event: Event) -> None:
        if event["event"] == "lease_started":
            self._target, self._units, self._earlier_usd = event["target"], event["units"], event["run_usd"]
            self._lease_usd, self._lease_began = Decimal(0), time.monotonic()
            self._on_progress({"phase": "running" if self._show_output else "starting"})
            if event["reattached"]:
                note(f"{self._target}: reattached to {event['lease']}")
            return
        if self._partial_line:
            self._echo("\n")
        took = duration(time.monotonic() - self._lease_began)
        note(f"{self._target}: {event['outcome']} after {took}, {usd(self._earlier_usd + event['lease_usd'])} so far")
        self._bar.update(self._task, description="booking", tail="")

    def _on_progress(self, event: Event) -> None:
        if event["phase"] != self._phase or event.get("done", 0) < (self._first or (0, 0))[1]:
            self._phase, self._first, self._fraction, self._seconds_left = event["phase"], None, None, None
        if total := event.get("total"):
            done = event["done"]
            self._first = self._first or (event["time"], done)
            self._fraction = done / total
            if done > self._first[1]:
                # The cells after this one take about as many steps; embedding is done once for all of them.
                later = len(self._units) - self._units.index(self._unit) - 1 if self._unit in self._units else 0
                left = total - done + (later * total if self._phase == "training" else 0)
                self._seconds_left = left * (event["time"] - self._first[0]) / (done - self._first[1])
        self._draw()

    def _draw(self) -> None:
        several = len(self._units) > 1 and self._unit in self._units
        cell = f" cell {self._units.index(self._unit) + 1}/{len(self._units)}" if several else ""
        parts = [
            *([] if self._fraction is None else [f"{self._fraction:.0%}"]),
            *([] if self._seconds_left is None else [f"{duration(self._seconds_left)} left"]),
            f"{usd(self._earlier_usd + self._lease_usd)} so far",
        ]
        self._show(f"{self._target}{cell}: {self._phase}", self._fraction, parts, also_as_line=not self._show_output)


def view_for(record: RunRecord) -> View:
    if record.series:
        return SeriesView(record.run_id, "trials" if record.kind == "sweep" else "items")
    return JobView(record.run_id, show_output=record.kind == "command")
