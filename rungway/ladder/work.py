"""A ladder: one job for the trainer for each rung, the model to ship, and a verdict."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from rungway.errors import ConfigError, PromiseError
from rungway.events import warn
from rungway.jobs.demand import Estimate
from rungway.jobs.ending import COMPLETED, ending_of, note_ending
from rungway.jobs.events import Table, VerdictEntry
from rungway.jobs.run import DATA_FOLDER, REPORT_FILE, RESULT_FILE, Run
from rungway.jobs.work import Results, Target, Work
from rungway.ladder.cells import cells_without, finished_rungs, shipped
from rungway.ladder.commands import RunCommands
from rungway.ladder.estimates import estimate
from rungway.ladder.fixed import require_same_experiment, rungs_in
from rungway.ladder.record import training_of
from rungway.ladder.summary import summarise
from rungway.ladder.trainer_job import TrainerDemand, judge_trainer, spec_for, trainer_job
from rungway.ladder.training_data import draft_more_rungs, draft_training
from rungway.leasing.manifest import Manifest
from rungway.ledger.balance import Charge, total
from rungway.ledger.leases import Lease
from rungway.ledger.money import usd
from rungway.models.evidence import shortfall_of
from rungway.providers.job import Files, Job, files_under
from rungway.providers.protocol import Offer
from rungway.settings.loading import Layer
from rungway.spelling import document_at_the_terminal, option, resume
from rungway.trainer.errors import SetupError
from rungway.trainer.rungs.table import RUNGS, Rung
from rungway.trainer.runtime.model_spec import SHIP
from rungway.trainer.spec import EMBEDDINGS_FILE, HEADS_FOLDER, METRICS_FILE, RECORD_FILE, SPEC_FILE, TUNED_FILE, Cell
from rungway.wording import METRIC_NAMES, RATE_NAMES, duration, metric_heading, metrics_beside, short, span

NO_VERDICT = "No rung finished."


class RungTarget(Target, TrainerDemand):
    rung: Rung

    def __init__(self, run: Run, name: str) -> None:
        if name not in training_of(run).experiment.rungs:
            raise ConfigError(f"Run {run.run_id} has no {name} rung. Start a new run for it.")
        self.run = run
        self.name = name
        self.rung = RUNGS[name]

    def unfinished(self) -> list[str]:
        return [cell.name for cell in self._untrained()]

    def job(self, offer: Offer, earlier: list[Lease]) -> Job:
        cells, may_ship = self._untrained(), self.run.config.ship
        spec = spec_for(self.run, self.name, cells=cells, embed_only=self.rung.only_embeds, may_ship=may_ship)
        files = files_under(self.run.checkpoints(self.name), "checkpoints") | self._heads()
        return trainer_job(self.run, offer, spec.model, self.unfinished(), {SPEC_FILE: spec}, files)

    def judge(self, lease: Lease, manifest: Manifest, log: str) -> None:
        judge_trainer(self.name, manifest, log)

    def score(self, go_on: Callable[[], bool] = lambda: True) -> None:
        run = self.run
        outputs = run.outputs(self.name)
        cells = cells_without(run, self.name, METRICS_FILE) if outputs.exists() else []
        if cells:
            from rungway.trainer.scoring import score_cells  # safetensors, which a command's run never needs

            score_cells(spec_for(run, self.name, cells=cells), run.path / DATA_FOLDER, outputs, go_on)

    def estimate(self, offer: Offer) -> Estimate:
        training = training_of(self.run)
        first_with_encoder = next((rung for rung in training.experiment.rungs if not RUNGS[rung].local), None)
        embeds = self.name == first_with_encoder and len(self._heads()) < len(training.cells)
        recipe = training.recipe_of(self.name)
        return estimate(training, self.rung, recipe, offer, self.history, len(self._untrained()), embeds)

    def _untrained(self) -> list[Cell]:
        """Lists the cells that need a machine. The probe needs none once the texts are embedded."""
        embedded = (self.run.outputs(self.name) / EMBEDDINGS_FILE).exists()
        return [] if embedded else cells_without(self.run, self.name, RECORD_FILE)

    def _heads(self) -> Files:
        """Gives the probe's solutions, from whichever rung fitted them, so that no other embeds the texts again."""
        found: Files = {}
        for rung in reversed(RUNGS):
            found |= files_under(self.run.outputs(rung) / HEADS_FOLDER, f"inputs/{HEADS_FOLDER}", "*.safetensors")
        return found


class LadderWork(Work):
    flow = "ladder"
    page_section = "ladder.html"
    page_when_done = True
    slow_imports = "rungway.ladder.shipping", "matplotlib.figure"
    failed_rung: str | None = None
    cancelled_rung: str | None = None
    reason_to_stop: str | None = None

    @classmethod
    def draft(cls, run: Run) -> Self:
        draft_training(run, run.config.experiment())
        if run.config.rule():
            from rungway.ladder.shipping import rule_of
            from rungway.models.rules import foreseen_shortfall

            shortfall = foreseen_shortfall(rule_of(run), training_of(run).rows)
            if shortfall:
                warn(shortfall)
        return cls(run)

    def admit(self, flags: Layer) -> None:
        """Rungs that the run lacks are added to it."""
        run = self.run
        asked = rungs_in(flags)
        require_same_experiment(run, flags)
        if run.config.rule():
            from rungway.ladder.shipping import rule_of

            rule_of(run)  # it raises if the rule makes no sense for the run
        training = training_of(run)
        untrained = [rung for rung in asked if rung not in finished_rungs(run)]
        added = [rung for rung in asked if rung not in training.experiment.rungs]
        has_more_to_climb = added or (untrained and self.is_done())
        if not has_more_to_climb:
            return
        if not all((run.outputs(rung) / "model").exists() for rung in finished_rungs(run)):
            raise ConfigError(
                f"The rungs' own models of run {run.run_id} have been pruned, so {untrained[0]} could not be shipped "
                f"with them. Start a new run, with {option('--extends', run.run_id, quoted=True)} to keep the splits."
            )
        if training.model is None and "model" in flags:
            run.config = run.config.model_copy(update={"model": flags["model"]})
        draft_more_rungs(run, added)
        self.is_extended = True
        extended = training_of(run)
        run.define(training=extended.model_copy(update={"climbs_to": untrained[-1]}))

    def demands(self) -> list[RungTarget]:
        targets = (RungTarget(self.run, rung) for rung in training_of(self.run).experiment.rungs)
        return [target for target in targets if target.unfinished()]

    def is_done(self) -> bool:
        """A ladder that chose to stop early has shipped all the same."""
        if not self.shortfall():
            return True
        ending = ending_of(self.run)
        return ending is not None and ending.status == COMPLETED and self.run.outputs(SHIP).exists()

    def is_complete(self) -> bool:
        """The stored result gives a reason for each rung that the ladder chose to skip."""
        if self.is_done():
            return True
        with suppress(ConfigError, KeyError, TypeError):
            skipped = [rung["rung"] for rung in self.run.read_json(RESULT_FILE)["rungs"] if rung.get("reason")]
            return set(self._rungs_left()) <= set(skipped)
        return False

    @property
    def subject(self) -> str:
        return training_of(self.run).data_name

    def spare_files(self) -> dict[str, list[Path]]:
        """The shipped model has its own copy of its parts. Without one, the rungs' models are the product."""
        run = self.run
        evidence = None if self.shortfall() else shipped(run)
        is_shipped = evidence and evidence["basis"]["rungs"] == finished_rungs(run)
        if not (is_shipped and self._ship_is_whole()):
            return {}
        folders = [run.outputs(rung) for rung in finished_rungs(run)]
        return {
            "the rungs' own models": [folder / "model" for folder in folders],
            "embeddings and tokens": [
                *(folder / name for folder in folders for name in (EMBEDDINGS_FILE, TUNED_FILE)),
                *sorted((run.path / DATA_FOLDER).glob("known-*.safetensors")),
                *sorted((run.path / DATA_FOLDER).glob("tokens-*.safetensors")),
            ],
        }

    def _ship_is_whole(self) -> bool:
        from rungway.trainer.inference import SavedModel  # SciPy, which a command's run never needs

        try:
            SavedModel.open(self.run.outputs(SHIP)).check()
        except SetupError as error:
            warn(f"{error} The rungs' own models stay for that.")
            return False
        return True

    def ship(self) -> None:
        """Does nothing while a lease is open, since shipping takes minutes and would delay the warning about that."""
        from rungway.ladder.shipping import build_ship  # scikit-learn, which a command's run never needs

        if self.run.config.ship and not any(lease.has_machine for lease in self.run.leases()):
            build_ship(self.run)
            self._require_the_promise()

    def _require_the_promise(self) -> None:
        shortfall = shortfall_of(self.run.outputs(SHIP))
        if shortfall:
            raise PromiseError(
                f"{shortfall} The model is kept, with the nearest rule and no promise. "
                f"`{RunCommands(self.run).set_rule()}` takes another rule's flags, and trains nothing."
            )

    def change_rule(self) -> None:
        """Sets the configured decision rule, and keeps it for a later `resume`. A refused one changes nothing."""
        from rungway.ladder.shipping import build_ship

        run = self.run
        if not finished_rungs(run) or any(lease.has_machine for lease in run.leases()):
            raise ConfigError(f"Run {run.run_id} has not finished. Continue with {resume(run.run_id)} first.")
        if not run.config.ship:
            raise ConfigError("A decision rule is for the shipped model, and `ship` is false. Turn that on.")
        was_refused = bool(shortfall_of(run.outputs(SHIP)))
        build_ship(run, only_the_rule=True)
        run.save()
        if was_refused and self.is_complete():
            note_ending(run, COMPLETED)
        with suppress(ConfigError, KeyError):  # why a rung did not finish is known only from the stored result
            rungs = run.read_json(RESULT_FILE)["rungs"]
            self.failed_rung = next((rung["rung"] for rung in rungs if rung["status"] == "failed"), None)
            self.cancelled_rung = next((rung["rung"] for rung in rungs if rung["status"] == "cancelled"), None)
            self.reason_to_stop = rungs[-1]["reason"]
        self.conclude()

    def conclude(self) -> None:
        summary = summarise(self.run, self.failed_rung, self.reason_to_stop)
        for rung in summary["rungs"]:
            if rung["rung"] == self.cancelled_rung and not rung["metrics"]:
                rung["status"] = "cancelled"
        self.run.write_json(RESULT_FILE, document_at_the_terminal({**summary, "report": REPORT_FILE}), indent=2)

    def shortfall(self) -> str | None:
        left = self._rungs_left()
        return f"Not trained yet: {', '.join(left)}." if left else None

    def _rungs_left(self) -> list[str]:
        finished = finished_rungs(self.run)
        return [rung for rung in training_of(self.run).experiment.rungs if rung not in finished]

    def results(self) -> Results:
        results = self.stored_results("report")
        if results is None:
            results = super().results() | {"recommended": None, "report": None, "rungs": []}
        for key in ("ship", "baseline", "advice", "teacher"):
            results.setdefault(key, None)
        results.setdefault("entries", [])
        results.setdefault("cross_validated", False)
        results.setdefault("agreement", False)
        for model in filter(None, [*results["rungs"], results["ship"]]):
            folder = self.run.path / model["model_dir"] if model["model_dir"] else None
            model["model_dir"] = folder if folder and folder.exists() else None  # `prune` takes the rungs' own
        return results

    def table(self, results: Results) -> Table | None:
        if not results["recommended"]:
            return None
        metric = results["metric"]
        models = list(results["rungs"])
        training = training_of(self.run)
        cells = results["cells"]
        best_row = [rung["rung"] for rung in models].index(results["recommended"])
        # A score that is pooled over cells belongs to a recipe and to no model, so the two get no common column.
        if results["ship"] and (cells == 1 or results["cross_validated"]):
            compared_with = results["ship"]["gain"]["over"]
            name = SHIP if compared_with == models[-1]["rung"] else f"{SHIP}, against {compared_with}"
            best_row = len(models)
            is_that_rung = results["ship"]["name"] == compared_with and not results["ship"]["gain"]["value"]
            gain = None if is_that_rung else results["ship"]["gain"]
            models.append(results["ship"] | {"rung": name, "cost_usd": 0, "gain": gain})
        teacher = results["teacher"]
        if teacher and teacher["metrics"] and (cells == 1 or results["cross_validated"]):
            models.append(teacher | {"rung": _name_in_the_table(teacher), "seconds": 0})
        other_metrics = metrics_beside(metric, training.task.metrics)
        rows_are = "Held-out" if results["cross_validated"] else "Test"
        header = [
            "Rung" if cells == 1 else f"Rung, over {cells} cells",
            f"{'Agreement,' if results['agreement'] else rows_are} {METRIC_NAMES[metric]} (95%)",
            *(metric_heading(name) for name in other_metrics),
            "Gain (95%)",
            "Time",
            "Cost",
        ]
        return Table(
            subject="results",
            rows=[header, *(_table_row(model, metric, other_metrics) for model in models)],
            headline="" if results["entries"] else results["verdict"],
            verdict=[VerdictEntry(**entry) for entry in results["entries"]],
            number_columns=(len(header) - 2, len(header) - 1),
            best_row=best_row,
        )

    def breakdown(self, results: Results) -> Table | None:
        groups = results["ship"].get("groups") if results["ship"] else None
        if not groups:
            return None
        names = METRIC_NAMES | RATE_NAMES
        wanted = dict.fromkeys([results["metric"], "accuracy", "mae", "recall", "fpr"])
        columns = [name for name in wanted if any(name in group["metrics"] for group in groups)]
        rows = [["Held-out group", "Rows", *(names[name][0].upper() + names[name][1:] for name in columns)]]
        for group in groups:
            scores = [f"{group['metrics'][name]:.3f}" if name in group["metrics"] else "" for name in columns]
            rows.append([group["value"], f"{group['rows']:,}", *scores])
        return Table(subject="groups", rows=rows, number_columns=tuple(range(1, len(rows[0]))))

    def closing_words(self, results: Results) -> list[str]:
        if not results["recommended"]:
            return []
        lines = [""]
        reason = results["rungs"][-1]["reason"]
        if reason:
            lines.append(f"The ladder stopped early: {reason}")
        if self.run.config.ship and not results["ship"]:
            lines.append(f"No model is shipped yet. To make one: rungway resume {self.run.run_id}")
        model = self.run.outputs(SHIP if results["ship"] else f"{results['recommended']}/model")
        return [*lines, f"Model   {short(model)}", f"Report  {short(results['report'])}"]

    def whereabouts(self, results: Results) -> list[str]:
        report = [f"Report: {results['report']}"] if results["report"] else []
        if not results["recommended"]:
            return report
        ship = results["ship"]
        metric = results["metric"]
        model = ship or next(rung for rung in results["rungs"] if rung["rung"] == results["recommended"])
        # A rung's own score is pooled over its cells, and its folder holds the first cell's model.
        score = (model.get("model_metrics") or model["metrics"])[metric]
        name = f"The shipped model, {ship['name']}," if ship else f"The model of {model['rung']}"
        how = "in cross-validation" if results["cross_validated"] else "on test"
        if results["agreement"]:
            how += ", as agreement with its teacher"
        lines = [f"{name} scores {score:.3f} {METRIC_NAMES[metric]} {how}.", self.cost_in_words(results)]
        lines += [f"Model: {model['model_dir']}", *report]
        if self.run.config.ship and not ship:
            lines.append(f"To refit, calibrate and ship it: {resume(self.run.run_id, instruction=True)}.")
        return lines

    def review(self, charges: list[Charge]) -> Results:
        """The stored result knows why a rung did not finish, so it stands until more has been trained."""
        done = finished_rungs(self.run)
        with suppress(ConfigError, KeyError, TypeError):
            stored = self.run.read_json(RESULT_FILE)
            agrees_on_ship = bool(stored.get("ship")) == self.run.outputs(SHIP).exists()
            agrees_on_rungs = [rung["rung"] for rung in stored["rungs"] if rung["metrics"]] == done
            if agrees_on_ship and agrees_on_rungs:
                rungs = [rung | {"cost_usd": float(total(charges, target=rung["rung"]))} for rung in stored["rungs"]]
                return stored | {"rungs": rungs, "verdict": stored["verdict"] or NO_VERDICT}
        last_outcomes = {lease.target: lease.outcome for lease in self.run.leases() if lease.target not in done}
        failed = (rung for rung, outcome in last_outcomes.items() if outcome in ("failed", "out-of-memory"))
        summary = summarise(self.run, next(failed, None))
        return summary | {"verdict": summary["verdict"] or NO_VERDICT}


def _name_in_the_table(teacher: Results) -> str:
    return "teacher" if teacher["has_all_test_rows"] else f"teacher, on {teacher['test_rows']:,} rows"


def _table_row(model: Results, metric: str, other_metrics: list[str]) -> list[str]:
    scores = model["metrics"]
    if scores:
        quality = [f"{scores[metric]:.3f} ({span(model['intervals'][metric])})"]
        quality += [f"{scores[name]:.3f}" for name in other_metrics]
    else:
        quality = [model.get("status", ""), *("" for _ in other_metrics)]
    gain = ""
    if model["gain"]:
        low, high = model["gain"]["interval"]
        gain = f"{model['gain']['value']:+.3f} ({low:+.3f},{high:+.3f})"
    spent = [duration(model["seconds"]), usd(model["cost_usd"])] if model["seconds"] else ["", ""]
    if model.get("usd_per_1000_texts") is not None:
        spent[-1] = f"{usd(model['usd_per_1000_texts'])} per 1,000"
    return [model["rung"], *quality, gain, *spent]
