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

    def __init__(self, first_words: str = "starting Prefect") -> None:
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
        self._task = self._bar.add_task(first_words, total=None, tail="")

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
            note(", ".join([description, *parts]))


class PhaseView(View):
    """It shows work that is done in this process."""

    def listen(self, event: Event, target: str) -> None:
        if isinstance(event, Progress):
            self._show(event.phase, event.done / event.total, [f"{event.done:,} of {event.total:,}"])
        elif isinstance(event, Phase):
            self._show(event.phase, None, [])


class SeriesView(View):
    """Its events come from the threads of several batches."""

    def __init__(self, units_are: str) -> None:
        super().__init__()
        self._units_are = units_are
        self._lock = threading.Lock()
        self._rounds: list[RoundStarted] = []
        self._began: float | None = None
        self._lease_of: dict[str, str] = {}
        self._done: dict[str, int] = {}
        self._usd: dict[str, Decimal] = {}

    def listen(self, event: Event, target: str) -> None:
        with self._lock:
            if isinstance(event, RoundStarted):
                self._rounds.append(event)
                self._done.clear()
                self._usd.clear()
            elif isinstance(event, LeaseStarted):
                self._lease_of[target] = event.lease.name
                self._began = self._began or time.monotonic()
            elif isinstance(event, Progress):
                self._done[self._lease_of[target]] = event.done
            elif isinstance(event, Tick | LeaseEnded) and self._rounds:  # a smoke run may come before the first
                self._usd[self._lease_of.get(target, "")] = event.lease_usd
                self._draw(self._rounds[0], self._rounds[-1])
            if isinstance(event, LeaseEnded) and event.lease.outcome != "completed":
                note(f"{target}: {_ending(event)}")

    def _draw(self, first: RoundStarted, latest: RoundStarted) -> None:
        done = min(latest.done + sum(self._done.values()), latest.total)  # a lost machine's units count twice
        spent = latest.run_usd + sum(self._usd.values())
        parts = [f"{usd(spent)} so far"]
        newly_done = done - first.done
        if newly_done > 0 and self._began:
            pace = newly_done / (time.monotonic() - self._began) * 60
            projected = spent + (spent - first.run_usd) * (latest.total - done) / newly_done
            parts = [f"{pace:,.1f} a minute", *parts, f"{usd(projected)} projected"]
        self._show(f"{done:,} of {latest.total:,} {self._units_are}", done / latest.total, parts)


class JobView(View):
    def __init__(self, *, shows_output: bool) -> None:
        super().__init__()
        self._shows_output = shows_output
        self._lease_began = time.monotonic()
        self._target = self._phase = self._unit = self._partial_line = ""
        self._units: list[str] = []
        self._progress: list[Progress] = []
        """The first and the latest report of the present phase."""
        self._steps: dict[str, int] = {}
        """How many steps each cell of the lease has taken."""
        self._earlier_usd = self._lease_usd = Decimal(0)

    def listen(self, event: Event, target: str) -> None:
        self._target = target or self._target
        match event:
            case AttentionFallback() if event.gpu not in ("CPU", "MPS"):  # on those it is no news
                warn(str(event))
            case Resumed():
                note(f"{target}: resumed {event.cell} from step {event.step}")
                self._steps[event.cell] = event.step
                self._progress = []
            case Output() if self._shows_output:
                self._echo(event.text)
            case Renting():
                self._enter(Phase(phase="finding a machine"))
            case LeaseStarted():
                self._begin_lease(event, target)
            case LeaseEnded():
                self._end_lease(event, target)
            case UnitStarted():
                self._unit = event.unit
            case Progress() if event.cell:  # cells train side by side, and each takes about as many steps
                self._steps[event.cell] = event.done
                done = sum(self._steps.values())
                total = max(event.total * len(self._units), done)
                self._enter(event.model_copy(update={"done": done, "total": total}))
            case Phase():
                self._enter(event)
            case Tick():
                self._lease_usd = event.lease_usd
                self._draw()

    def _begin_lease(self, event: LeaseStarted, target: str) -> None:
        self._units = event.units
        self._steps = {}
        self._earlier_usd = event.run_usd
        self._lease_usd = Decimal(0)
        self._lease_began = time.monotonic()
        self._enter(Phase(phase="running" if self._shows_output else "starting"))
        if event.reattached:
            note(f"{target}: reattached to {event.lease.name}")

    def _end_lease(self, event: LeaseEnded, target: str) -> None:
        self._echo("\n" if self._partial_line else "")
        took = duration(time.monotonic() - self._lease_began)
        note(f"{target}: {_ending(event)} after {took}, {usd(self._earlier_usd + event.lease_usd)} so far")
        self._bar.update(self._task, description="booking", tail="")

    def _echo(self, text: str) -> None:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        self._partial_line = self._partial_line[-LONGEST_LINE:]
        if lines:
            note("\n".join(map(log_line, lines)))
        self._phase = log_line(self._partial_line)[:50] or "running"  # a progress bar never ends its line

    def _enter(self, event: Phase) -> None:
        earlier = self._progress[0] if self._progress and event.phase == self._phase else None
        self._phase = event.phase
        self._progress = []
        if isinstance(event, Progress) and event.total:
            first = earlier if earlier and earlier.done <= event.done else event
            self._progress = [first, event]
        self._draw()

    def _draw(self) -> None:
        fraction = None
        parts = []
        if self._progress:
            first, latest = self._progress
            fraction = latest.done / latest.total
            parts.append(f"{fraction:.0%}")
            if latest.done > first.done:
                seconds_a_step = (latest.time - first.time) / (latest.done - first.done)
                parts.append(f"{duration((latest.total - latest.done) * seconds_a_step)} left")
        parts.append(f"{usd(self._earlier_usd + self._lease_usd)} so far")
        cell = ""
        if len(self._units) > 1 and self._unit in self._units:
            cell = f" cell {self._units.index(self._unit) + 1}/{len(self._units)}"
        self._show(f"{self._target}{cell}: {self._phase}", fraction, parts, also_as_line=not self._shows_output)


def _ending(event: LeaseEnded) -> str:
    return event.lease.outcome or "gone with its results not downloaded"
