"""A ladder: one job for the trainer for each rung, and a verdict."""

from collections.abc import Callable
from contextlib import suppress
from typing import Self

from leasing.manifest import Manifest
from ledger.balance import Charge, total
from ledger.leases import Lease
from ledger.money import usd
from providers.job import Files, Job, files_under
from providers.protocol import Offer
from rungway_core.errors import ConfigError
from rungway_core.events import Table
from rungway_core.planning.estimates import Estimate, estimate
from rungway_core.runs.cells import cells_without, finished_rungs
from rungway_core.runs.run import DATA_FOLDER, REPORT_FILE, RESULT_FILE, Run
from rungway_core.runs.training_data import draft_training
from rungway_core.verdict.recommendation import summarise
from rungway_core.wording import METRIC_NAMES, duration, short
from rungway_core.work.base import Results, Target, Work
from rungway_core.work.trainer_job import judge_trainer, spec_for, trainer_job
from trainer.rungs.table import RUNGS, Rung
from trainer.spec import EMBEDDINGS_FILE, HEADS_FOLDER, METRICS_FILE, RECORD_FILE, SPEC_FILE, Cell

NO_VERDICT = "No rung finished."


class RungTarget(Target):
    rung: Rung

    def __init__(self, run: Run, name: str) -> None:
        if name not in run.training.experiment.rungs:
            raise ConfigError(f"Run {run.run_id} has no {name} rung. Start a new run for it.")
        self.run, self.name, self.rung = run, name, RUNGS[name]

    def unfinished(self) -> list[str]:
        return [cell.name for cell in self._untrained()]

    def job(self, offer: Offer, earlier: list[Lease]) -> Job:
        spec = spec_for(self.run, self.name, cells=self._untrained(), embed_only=self.rung.only_embeds)
        files = files_under(self.run.checkpoints(self.name), "checkpoints") | self._heads()
        return trainer_job(self.run, offer, spec.model, self.unfinished(), {SPEC_FILE: spec}, files)

    def judge(self, lease: Lease, manifest: Manifest, log: str) -> None:
        judge_trainer(self.name, manifest, log)

    def score(self, go_on: Callable[[], bool] = lambda: True) -> None:
        run, outputs = self.run, self.run.outputs(self.name)
        if outputs.exists() and (cells := cells_without(run, self.name, METRICS_FILE)):
            from trainer.scoring import score_cells  # scikit-learn, which a command's run never needs

            score_cells(spec_for(run, self.name, cells=cells), run.path / DATA_FOLDER, outputs, go_on)

    def estimate(self, offer: Offer) -> Estimate:
        training = self.run.training
        first_with_encoder = next((rung for rung in training.experiment.rungs if not RUNGS[rung].local), None)
        embeds = self.name == first_with_encoder and len(self._heads()) < len(training.cells)
        recipe = training.experiment.recipe
        return estimate(training, self.rung, recipe, offer, self.history, len(self._untrained()), embeds)

    def _untrained(self) -> list[Cell]:
        """The cells that need a machine. The probe needs none once the texts are embedded."""
        embedded = (self.run.outputs(self.name) / EMBEDDINGS_FILE).exists()
        return [] if embedded else cells_without(self.run, self.name, RECORD_FILE)

    def _heads(self) -> Files:
        """The probe's solutions, from whichever rung fitted them, so that no other embeds the texts again."""
        found: Files = {}
        for rung in reversed(RUNGS):
            found |= files_under(self.run.outputs(rung) / HEADS_FOLDER, f"inputs/{HEADS_FOLDER}", "*.safetensors")
        return found


class LadderWork(Work):
    flow, page_section, page_when_done = "ladder", "ladder.html", True
    failed_rung: str | None = None
    reason_to_stop: str | None = None

    @classmethod
    def draft(cls, run: Run) -> Self:
        draft_training(run, run.config.experiment())
        return cls(run)

    def demands(self) -> list[RungTarget]:
        targets = (RungTarget(self.run, rung) for rung in self.run.training.experiment.rungs)
        return [target for target in targets if target.unfinished()]

    def conclude(self) -> None:
        summary = summarise(self.run, self.failed_rung, self.reason_to_stop)
        self.run.write_json(RESULT_FILE, {**summary, "report": REPORT_FILE}, indent=2)

    def shortfall(self) -> str | None:
        left = [rung for rung in self.run.training.experiment.rungs if rung not in finished_rungs(self.run)]
        return f"Not trained yet: {', '.join(left)}." if left else None

    def results(self) -> Results:
        if (results := self.stored_results("report")) is None:
            return super().results() | {"recommended": None, "report": None, "rungs": []}
        for rung in results["rungs"]:
            rung["model_dir"] = rung["model_dir"] and self.run.path / rung["model_dir"]
        return results

    def table(self, results: Results) -> Table | None:
        if not results["recommended"]:
            return None
        metric, best = results["metric"], [rung["rung"] for rung in results["rungs"]].index(results["recommended"])
        # Multi-label data is scored both over its labels and over all their decisions.
        beside = [name for name in ("macro_f1", "micro_f1") if name != metric] * self.run.training.objective.multi_label
        names = [f"Test {METRIC_NAMES[metric]} (95%)", *(METRIC_NAMES[name].replace("m", "M", 1) for name in beside)]
        rows = [["Rung", *names, "Gain (95%)", "Time", "Cost"]]
        for rung in results["rungs"]:
            quality, gain = [rung["status"], *[""] * len(beside)], ""
            if scores := rung["metrics"]:
                own = "{:.3f} ({:.3f}-{:.3f})".format(scores[metric], *rung["intervals"][metric])
                quality = [own, *(f"{scores[name]:.3f}" for name in beside)]
            if rung["gain"]:
                gain = "{:+.3f} ({:+.3f},{:+.3f})".format(rung["gain"]["value"], *rung["gain"]["interval"])
            spent = [duration(rung["seconds"]), usd(rung["cost_usd"])] if rung["seconds"] else ["", ""]
            rows.append([rung["rung"], *quality, gain, *spent])
        amounts = len(rows[0]) - 2, len(rows[0]) - 1
        return Table(subject="results", rows=rows, headline=results["verdict"], number_columns=amounts, best_row=best)

    def closing_words(self, results: Results) -> list[str]:
        if not results["recommended"]:
            return []
        stopped = [f"The ladder stopped early: {reason}"] if (reason := results["rungs"][-1]["reason"]) else []
        model = self.run.outputs(results["recommended"]) / "model"
        return [*stopped, f"Model   {short(model)}", f"Report  {short(results['report'])}"]

    def review(self, charges: list[Charge]) -> Results:
        """The stored result knows why a rung did not finish, so it stands until more has been trained."""
        done = finished_rungs(self.run)
        with suppress(ConfigError, KeyError, TypeError):
            stored = self.run.read_json(RESULT_FILE)
            if [rung["rung"] for rung in stored["rungs"] if rung["metrics"]] == done:
                rungs = [rung | {"cost_usd": float(total(charges, target=rung["rung"]))} for rung in stored["rungs"]]
                return stored | {"rungs": rungs, "verdict": stored["verdict"] or NO_VERDICT}
        endings = {lease.target: lease.outcome for lease in self.run.leases() if lease.target not in done}
        failed = (rung for rung, outcome in endings.items() if outcome in ("failed", "out-of-memory"))
        summary = summarise(self.run, next(failed, None))
        return summary | {"verdict": summary["verdict"] or NO_VERDICT}
