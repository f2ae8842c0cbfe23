"""Shows a run as it goes: what it is doing, the time left and the dollars so far."""

import threading
import time
from contextlib import suppress
from decimal import Decimal

from rich import progress

from rungway.cli.terminal import err, log_line, note, warn
from rungway.events import Event, Phase, Progress
from rungway.jobs.events import LeaseEnded, LeaseStarted, Renting, RoundStarted
from rungway.leasing.events import AttentionFallback, Output, Resumed, Tick, UnitStarted
from rungway.ledger.money import usd
from rungway.wording import duration, printable

LONGEST_LINE = 1 << 20
LINE_EVERY_S = 15
"""Without a terminal there is no bar, only a line now and then."""


class View:
    """One line at the foot of the terminal, under the notes."""

    def __init__(self) -> None:
        self._last_line = time.monotonic()
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.fields[tail]}", markup=False),
            console=err,
            transient=True,
            disable=not err.is_terminal,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("starting Prefect", total=None, tail="")

    def __enter__(self) -> None:
        self._bar.start()

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._bar.stop()

    def _show(self, description: str, fraction: float | None, parts: list[str], *, also_as_line: bool = True) -> None:
        self._bar.tasks[0].total = None if fraction is None else 1
        self._bar.update(self._task, description=printable(description), completed=fraction or 0, tail=", ".join(parts))
        self._bar.tasks[0].finished_time = None  # a full bar is the end of a phase, and the spinner goes on
        if also_as_line and not err.is_terminal and time.monotonic() - self._last_line >= LINE_EVERY_S:
            self._last_line = time.monotonic()
            note(f"{description}, {', '.join(parts)}")


class SeriesView(View):
    """Its events come from the threads of several batches."""

    def __init__(self, units_are: str) -> None:
        super().__init__()
        self._units_are, self._lock = units_are, threading.Lock()
        self._rounds: list[RoundStarted] = []
        self._began: float | None = None
        self._lease_of: dict[str, str] = {}
        self._done: dict[str, int] = {}
        self._usd: dict[str, Decimal] = {}

    def listen(self, event: Event, target: str) -> None:
        with self._lock:
            if isinstance(event, RoundStarted):
                self._rounds, self._done, self._usd = [*self._rounds, event], {}, {}
            elif isinstance(event, LeaseStarted):
                self._lease_of[target], self._began = event.lease.name, self._began or time.monotonic()
            elif isinstance(event, Progress):
                self._done[self._lease_of[target]] = event.done
            elif isinstance(event, Tick | LeaseEnded) and self._rounds:  # a smoke run may come before the first
                self._usd[self._lease_of.get(target, "")] = event.lease_usd
                self._draw(self._rounds[0], self._rounds[-1])
            if isinstance(event, LeaseEnded) and event.lease.outcome != "completed":
                note(f"{target}: {_ending(event)}")

    def _draw(self, first: RoundStarted, latest: RoundStarted) -> None:
        done = min(latest.done + sum(self._done.values()), latest.total)  # a lost machine's are counted twice
        spent, parts = latest.run_usd + sum(self._usd.values()), []
        if (new := done - first.done) > 0 and self._began:
            projected = spent + (spent - first.run_usd) * (latest.total - done) / new
            parts = [f"{new / (time.monotonic() - self._began) * 60:,.1f} a minute", f"{usd(projected)} projected"]
        parts.insert(len(parts) // 2, f"{usd(spent)} so far")
        self._show(f"{done:,} of {latest.total:,} {self._units_are}", done / latest.total, parts)


class JobView(View):
    def __init__(self, *, shows_output: bool) -> None:
        super().__init__()
        self._shows_output, self._lease_began = shows_output, time.monotonic()
        self._target = self._phase = self._unit = self._partial_line = ""
        self._units: list[str] = []
        self._progress: list[Progress] = []
        """The first and the latest of the present phase."""
        self._steps: dict[str, int] = {}
        """Those that each cell of the lease has taken."""
        self._earlier_usd = self._lease_usd = Decimal(0)

    def listen(self, event: Event, target: str) -> None:
        self._target = target or self._target
        match event:
            case AttentionFallback() if event.gpu not in ("CPU", "MPS"):  # where it is no news
                warn(str(event))
            case Resumed():
                note(f"{target}: resumed {event.cell} from step {event.step}")
                self._steps[event.cell], self._progress = event.step, []
            case Output() if self._shows_output:
                self._echo(event.text)
            case Renting():
                self._enter(Phase(phase="finding a machine"))
            case LeaseStarted():
                self._units, self._earlier_usd, self._steps = event.units, event.run_usd, {}
                self._lease_usd, self._lease_began = Decimal(0), time.monotonic()
                self._enter(Phase(phase="running" if self._shows_output else "starting"))
                if event.reattached:
                    note(f"{target}: reattached to {event.lease.name}")
            case LeaseEnded():
                self._echo("\n" if self._partial_line else "")
                took, spent = duration(time.monotonic() - self._lease_began), usd(self._earlier_usd + event.lease_usd)
                note(f"{target}: {_ending(event)} after {took}, {spent} so far")
                self._bar.update(self._task, description="booking", tail="")
            case UnitStarted():
                self._unit = event.unit
            case Progress() if event.cell:  # cells train side by side, and each takes about as many steps
                self._steps[event.cell] = event.done
                total = max(event.total * len(self._units), done := sum(self._steps.values()))
                self._enter(event.model_copy(update={"done": done, "total": total}))
            case Phase():
                self._enter(event)
            case Tick():
                self._lease_usd = event.lease_usd
                self._draw()

    def _echo(self, text: str) -> None:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        self._partial_line = self._partial_line[-LONGEST_LINE:]
        if lines:
            note("\n".join(map(log_line, lines)))
        self._phase = log_line(self._partial_line)[:50] or "running"  # a progress bar never ends its line

    def _enter(self, event: Phase) -> None:
        first = self._progress[:1] if event.phase == self._phase else []
        self._phase, self._progress = event.phase, []
        if isinstance(event, Progress) and event.total:
            self._progress = [first[0] if first and first[0].done <= event.done else event, event]
        self._draw()

    def _draw(self) -> None:
        number = self._units.index(self._unit) + 1 if self._unit in self._units else None
        fraction, parts = None, [f"{usd(self._earlier_usd + self._lease_usd)} so far"]
        if self._progress:
            first, latest = self._progress
            parts.insert(0, f"{(fraction := latest.done / latest.total):.0%}")
            if latest.done > first.done:
                left = latest.total - latest.done
                parts.insert(1, f"{duration(left * (latest.time - first.time) / (latest.done - first.done))} left")
        cell = f" cell {number}/{len(self._units)}" if number and len(self._units) > 1 else ""
        self._show(f"{self._target}{cell}: {self._phase}", fraction, parts, also_as_line=not self._shows_output)


def _ending(event: LeaseEnded) -> str:
    return event.lease.outcome or "gone with its results uncollected"
