"""A `Work` is a kind of run. A `Target` is the part of it that goes through the steps, on one machine at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rungway.errors import ConfigError
from rungway.jobs.demand import CallsPlan, Demand
from rungway.jobs.events import Table
from rungway.jobs.run import FORMATS, RESULT_FILE, Run
from rungway.leasing.controller import Controller
from rungway.leasing.manifest import Manifest
from rungway.ledger.balance import Charge, total
from rungway.ledger.leases import Lease
from rungway.ledger.money import usd
from rungway.providers.job import Job
from rungway.providers.protocol import Offer
from rungway.settings.loading import Layer

Results = dict[str, Any]


class Target(Demand, ABC):
    resumable = True
    """Whether it may go on with a new lease."""
    longest_s = math.inf
    side_by_side = 1
    """How many such jobs share the run's cap at once."""
    copied = True
    """Whether its own folder goes to `copy_to`."""

    def leases(self) -> list[Lease]:
        return [lease for lease in self.run.leases() if lease.target == self.name]

    @abstractmethod
    def unfinished(self) -> list[str]:
        """Names the units that still need a machine."""

    @abstractmethod
    def job(self, offer: Offer, earlier: list[Lease]) -> Job:
        """Makes a job of the unfinished units and their checkpoints. Raises if they may not be started again."""

    @abstractmethod
    def judge(self, lease: Lease, manifest: Manifest, log: str) -> None:
        """Raises the error that a job's end amounts to, unless the job is done or goes on with a new lease."""

    def score(self, go_on: Callable[[], bool] = lambda: True) -> None:
        """Does the part that needs no machine, once that is gone. It may be called again, and after a failure."""


class Work(ABC):
    """Each kind has a `draft`, which checks all that can be checked for free and fills in a new `Run`."""

    flow: str
    resumable = True
    units_are: str | None = None
    """What the terminal counts, if it follows many machines and not one job."""
    shows_output = False
    """Whether the terminal echoes what the job prints."""
    page_section: str | None = None
    """The template that shows its results in a report."""
    page_when_done = False
    """Whether its flow ends by writing the report."""
    slow_imports: tuple[str, ...] = ()
    """Its steps will import these modules, which a command does for them while it waits for its server."""
    is_extended = False
    """Whether the request in hand adds to a stored run, which must stay as it is if that cannot be paid for."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @staticmethod
    def cap_flags(cap: object) -> dict[str, Any]:
        """Gives the flags that `--cap` stands for."""
        return {"cap": cap}

    def admit(self, flags: Layer) -> None:
        """Takes on a request to go on with the stored run, or refuses it. Either way, nothing is written yet."""
        if "rungs" in flags:
            raise self.refusal_to_grow()

    def refusal_to_grow(self) -> ConfigError:
        return ConfigError(f"Only a ladder takes more rungs, and run {self.run.run_id} is a {self.kind} run.")

    @abstractmethod
    def demands(self) -> Sequence[Demand]:
        """Lists the jobs that machines may still be rented for."""

    def calls_plan(self, controller: Controller) -> CallsPlan | None:
        """Says what is still to be asked of a paid API."""
        return None

    def check_key(self, controller: Controller) -> None:  # noqa: B027
        """Raises if that API's key is plainly missing."""

    @abstractmethod
    def is_done(self) -> bool:
        """Whether nothing is left for a `resume` to do."""

    def is_complete(self) -> bool:
        """Whether its files show that it got to its end, for a run that has no record of how it ended."""
        return self.is_done()

    def spare_files(self) -> dict[str, list[Path]]:
        """Lists what `prune` may delete once the run is done, under words that describe it. None is its product."""
        return {}

    @property
    def kind(self) -> str:
        return self.flow

    def conclude(self) -> None:  # noqa: B027
        """Writes down the results so far."""

    def take_stock(self) -> None:
        """Concludes without a flow, for results that were collected after the controller had died."""
        self.conclude()

    def shortfall(self) -> str | None:
        """Says what is left to do, where the steps' own errors do not."""
        return None

    def results(self) -> Results:
        """Gives the document of `--json`."""
        seconds = sum(lease.seconds(datetime.now(UTC)) for lease in self.run.leases())
        return {"run_id": self.run.run_id, "cost_usd": float(total(self.run.charges())), "seconds": seconds}

    def stored_results(self, *paths: str) -> Results | None:
        """Gives what `conclude` wrote, with the keys that hold `paths` made absolute."""
        if not (self.run.path / RESULT_FILE).exists():
            return None
        stored = FORMATS[RESULT_FILE].stamped(self.run.read_json(RESULT_FILE))
        return stored | {key: self.run.path / stored[key] for key in paths}

    def table(self, results: Results) -> Table | None:
        return None

    def breakdown(self, results: Results) -> Table | None:
        """Gives a table that says what the results are made of."""
        return None

    def closing_words(self, results: Results) -> list[str]:
        return []

    def whereabouts(self, results: Results) -> list[str]:
        """Says what came of the run and where that is, with absolute paths, for someone who is not in its folder."""
        return []

    @staticmethod
    def cost_in_words(results: Results) -> str:
        return f"The run cost {usd(results['cost_usd'])} in all."

    def review(self, charges: list[Charge]) -> Results | None:
        """Gives the results for a report, at today's costs and with a `verdict`. None leaves that to the leases."""
        return None

    @property
    @abstractmethod
    def subject(self) -> str:
        """Names the data or the command. A report gets passed on, so it names no folders."""


def contradiction(run: Run, parameter: str, fact: str) -> ConfigError:
    advice = "Leave it out to continue this run, or start a new one."
    return ConfigError(f"`{parameter}` contradicts run {run.run_id}: {fact}. {advice}")
