"""A run as the pages show it."""

from collections import Counter
from pathlib import Path

from rungway.errors import ConfigError
from rungway.jobs.run import Run
from rungway.jobs.work import Results, Work
from rungway.ladder.entrants import UNREADABLE, encoders_of
from rungway.ladder.kinds import work_of
from rungway.ladder.record import Training, training_if_any
from rungway.ledger.balance import Charge, total
from rungway.ledger.leases import Lease
from rungway.reports.stops import Stop, stop_of
from rungway.wording import METRIC_NAMES


class Review:
    """A run that cannot be read has a `problem`, and hides no other."""

    def __init__(self, project: Path, run_id: str, leases: list[Lease], charges: list[Charge]) -> None:
        self.run = Run(project, run_id)
        self.leases = [lease for lease in leases if lease.run_id == run_id]
        charges = [charge for charge in charges if charge.run_id == run_id]
        self.cost_usd = total(charges)
        self.work: Work | None = None
        self.training: Training | None = None
        self.result: Results | None = None
        self.stop: Stop | None = None
        self.problem: str | None = None
        try:
            self.work = work_of(self.run.load())
            self.training = training_if_any(self.run)
            self.result = self.work.review(charges)
            self.stop = stop_of(self.work, self.result, self.leases)
        except ConfigError as error:
            self.problem = str(error)
        except UNREADABLE as error:
            self.problem = f"Its results cannot be read ({error})."
        if self.work is None:  # nothing may read further in a damaged record
            self.run = Run(project, run_id)
        self.encoders = encoders_of(self.run)

    @property
    def recommended(self) -> str | None:
        return self.result.get("recommended") if self.result else None

    @property
    def subject(self) -> str:
        if self.work:
            return self.work.subject
        return ", ".join(dict.fromkeys(lease.target for lease in self.leases))

    @property
    def verdict(self) -> str:
        if self.problem:
            return self.problem
        return self.result["verdict"] if self.result else self._lease_outcomes()

    @property
    def verdict_in_brief(self) -> str:
        """A ladder's is its model and its score, and any other run's is one sentence."""
        result = self.result
        if not (result and self.recommended):
            return self.verdict.partition("\n")[0]
        model = result.get("ship") or next(rung for rung in result["rungs"] if rung["rung"] == self.recommended)
        what = f"Ship {model['name']}" if result.get("ship") else f"Use {model['rung']}"
        score = (model.get("model_metrics") or model["metrics"])[result["metric"]]
        how = "in cross-validation" if result.get("cross_validated") else "on the test rows"
        if result.get("agreement"):
            how = "in agreement with its teacher"
        return f"{what}: {score:.3f} {METRIC_NAMES[result['metric']]} {how}."

    def _lease_outcomes(self) -> str:
        """Leases may run in turn or side by side, so no one of them speaks for the run."""
        outcomes = ["still open" if lease.is_open else lease.outcome or "unknown" for lease in self.leases]
        if not outcomes:
            return "Nothing was rented."
        if len(outcomes) == 1:
            return f"{outcomes[0].capitalize()}."
        counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).most_common())
        return f"{len(outcomes)} leases: {counts}."
