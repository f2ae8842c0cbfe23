"""A run as the pages show it."""

from collections import Counter
from pathlib import Path

from rungway.errors import ConfigError
from rungway.jobs.run import Run
from rungway.jobs.work import Results, Work
from rungway.ladder.entrants import UNREADABLE, encoders_of
from rungway.ladder.kinds import work_of
from rungway.ledger.balance import Charge, total
from rungway.ledger.leases import Lease
from rungway.reports.stops import Stop, stop_of


class Review:
    """A run that cannot be read has a `problem`, and hides no other."""

    work: Work | None = None
    result: Results | None = None
    problem: str | None = None
    stop: Stop | None = None

    def __init__(self, project: Path, run_id: str, leases: list[Lease], charges: list[Charge]) -> None:
        self.run, self.leases = Run(project, run_id), [lease for lease in leases if lease.run_id == run_id]
        self.cost_usd = total(charges := [charge for charge in charges if charge.run_id == run_id])
        try:
            self.work = work_of(self.run.load())
            self.result = self.work.review(charges)
            self.stop = stop_of(self.work, self.result, self.leases)
        except ConfigError as error:
            self.problem = str(error)
        except UNREADABLE as error:
            self.problem = f"Its results cannot be read ({error})."
        self.training, self.recommended = self.run.record.training, self.result and self.result.get("recommended")
        self.encoders = encoders_of(self.run)
        self.subject = self.work.subject if self.work else ", ".join(dict.fromkeys(each.target for each in self.leases))
        self.verdict = self.problem or (self.result["verdict"] if self.result else self._outcomes())

    def _outcomes(self) -> str:
        """Leases may run in turn or side by side, so no one of them speaks for the run."""
        endings = Counter("still open" if lease.is_open else lease.outcome or "unknown" for lease in self.leases)
        if len(self.leases) < 2:
            return f"{next(iter(endings), 'nothing was rented').capitalize()}."
        return f"{len(self.leases)} leases: {', '.join(f'{count} {name}' for name, count in endings.most_common())}."
