"""A sweep or a map, and what it has come to. Only the very same request goes on with an earlier run."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from rungway.data.files import write_table, writer_for
from rungway.data.table import Table as Sheet
from rungway.errors import ConfigError
from rungway.events import inform, warn
from rungway.jobs.command import CODE_FOLDER, draft_command
from rungway.jobs.events import Table
from rungway.jobs.large_inputs import data_of
from rungway.jobs.record import Series
from rungway.jobs.run import RESULT_FILE, Run
from rungway.jobs.series.batch import BatchTarget, Undealt
from rungway.jobs.series.relatives import Code, code_to_upload, is_same_request, relatives_of, trains_alike
from rungway.jobs.series.store import LOGS_FOLDER, OUTPUTS_FOLDER, Store, UnitResult
from rungway.jobs.series.units import Units, digest, is_range, items_of, names_in, recipe_for, trials_of
from rungway.jobs.work import Results, Work
from rungway.ladder.fixed import contradiction
from rungway.ladder.training_data import draft_training
from rungway.ledger.balance import Charge, total
from rungway.ledger.money import usd
from rungway.settings.loading import Layer
from rungway.settings.validation import validated
from rungway.trainer.recipe import Recipe
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.spec import METRICS_FILE, cell_folder
from rungway.wording import METRIC_NAMES, counted, duration, short

TABLE_FILE = "units.csv"
SERIES_FILES = [RESULT_FILE, TABLE_FILE, OUTPUTS_FOLDER, LOGS_FOLDER]
LISTED_FAILURES = 100
FORMER_ATTENTION = "flash_attention_2"
"""The default of earlier releases."""
UNITS_ARE = {"sweep": "trials", "map": "items"}
STATUSES = ("completed", "failed", "unfinished")


class SeriesWork(Work):
    page_section = "series.html"

    def __init__(self, run: Run, drafted: Units | None = None) -> None:
        self.run, self.store = run, Store(run, drafted)
        self.flow = self.store.series.kind
        self.units_are = UNITS_ARE[self.flow]

    @classmethod
    def draft_recipe_sweep(cls, run: Run, *, fresh: bool = False) -> Self:
        sweep, units = run.config.sweep, trials_of(run.config.sweep)
        lengths = {recipe_for(run.config.recipe, values).max_length for values in units.values()}
        for name in sweep.values:
            if sweep.rung not in (rungs := [rung.name for rung in RUNGS.values() if name.startswith(rung.settings)]):
                raise ConfigError(
                    f"sweep: {name} changes nothing in {sweep.rung}. It is for --rung {' or '.join(rungs)}."
                )
        draft_training(run, run.config.experiment(rungs=[sweep.rung]), lengths)
        training, experiment = run.training, run.training.experiment.model_dump(mode="json")
        ours, *former = (
            digest((experiment | {"recipe": recipe}, training.data_sha256, training.model))
            for recipe in _as_each_release_wrote(experiment["recipe"])
        )
        series = validated(Series, {"kind": "sweep", "identity": ours, "machines": sweep.max_parallel})
        return cls._draft(run, series, units, fresh, former_identities=former)

    @classmethod
    def draft_command_sweep(cls, run: Run, asked: dict[str, Any], *, fresh: bool, **ranking: Any) -> Self:
        sweep, units = run.config.sweep, trials_of(run.config.sweep)
        if not ranking["metric"]:
            where = "$RUNGWAY_OUTPUT_DIR/metrics.json"
            raise ConfigError(f"Say what to rank by: --metric KEY, which the command writes to {where}.")
        _check_placeholders(asked["argv"], list(sweep.values))
        command, upload = draft_command(run, asked)
        identity = digest("sweep", command.argv, command.workdir, *_contents_of(run))
        series = validated(Series, {"kind": "sweep", "identity": identity, "machines": sweep.max_parallel, **ranking})
        return cls._draft(run, series, units, fresh, code=code_to_upload(run, upload))

    @classmethod
    def draft_map(cls, run: Run, asked: dict[str, Any], items: str, *, fresh: bool, **shape: Any) -> Self:
        units = items_of(items, asked["argv"], run.config.data.encoding)
        _check_placeholders(asked["argv"], list(next(iter(units.values()))))
        command, upload = draft_command(run, asked)
        source = "range" if is_range(items) else items if items.startswith("hf://") else Path(items).name
        identity = digest("map", command.argv, command.workdir, source, *_contents_of(run))
        series = validated(Series, {"kind": "map", "identity": identity, **shape})
        return cls._draft(run, series, units, fresh, code=code_to_upload(run, upload, items))

    @classmethod
    def _draft(
        cls,
        run: Run,
        series: Series,
        units: Units,
        fresh: bool,
        code: Code | None = None,
        former_identities: Iterable[str] = (),
    ) -> Self:
        run.define(series=series)
        inform(f"{UNITS_ARE[series.kind].title():6} {len(units):,}, on up to {counted(series.machines, 'machine')}")
        relatives = [] if fresh else relatives_of(run, {series.identity, *former_identities}, code)
        if same := next((store for store in relatives if is_same_request(store, series, units)), None):
            command = run.record.command
            run.go_on_as(same.run)
            run.define(series=series, command=command)
            work, done = cls(run, units), len(same.finished())
            inform(f"Again  run {run.run_id} has done {done:,} of them, and its spend counts. --fresh starts anew.")
        else:
            work = cls(run, units)
            for earlier in (store for store in relatives if trains_alike(store.run, run)):
                if count := work.store.take_over(earlier):
                    inform(f"Reuse  {count:,} of them from run {earlier.run.run_id}, for free. --fresh does not.")
        run.before_saving.append(work.store.save_draft)
        if code:
            run.before_saving.append(partial(code.save, run))
        return work

    def admit(self, flags: Layer) -> None:
        super().admit(flags)
        run, asked = self.run, flags.get("sweep", {})
        if "rung" in asked and (not run.record.training or [asked["rung"]] != run.training.experiment.rungs):
            raise contradiction(run, "rung", "that is not the rung that it varies")
        varied = [key for key in ("values", "samples") if key in asked]
        if varied and trials_of(run.config.sweep).keys() != self.store.units().keys():
            raise contradiction(run, varied[0], "it has other trials, and a new sweep reuses those that it finished")
        if "max_parallel" in asked:
            run.define(series=self.store.series.model_copy(update={"machines": asked["max_parallel"]}))

    def demands(self) -> list[Undealt]:
        """A rung's own cap is for the ladder; a sweep has one cap for all its trials."""
        done = self.store.finished()
        return [Undealt(self.store, [unit for unit in self.store.units() if unit not in done])]

    def is_done(self) -> bool:
        return len(self.store.finished()) == len(self.store.units())

    def spare_files(self) -> dict[str, list[Path]]:
        if not self.run.record.training:
            return {"its copy of the project": [self.run.path / CODE_FOLDER]}
        best = self.results().get("best")
        others = (unit for unit in self.store.units() if best and unit != best)
        return {"the models of all but the best trial": [self.store.outputs(unit) / "model" for unit in others]}

    def take_stock(self) -> None:
        for batch in self.store.batches():
            BatchTarget(self.store, batch).score()
        self.conclude()

    def conclude(self) -> None:
        """Its paths are relative to the run's folder."""
        run, store, series = self.run, self.store, self.store.series
        latest, charges = store.latest(), run.charges()
        costs = _costs(store, charges)
        units = [_unit(unit, values, latest.get(unit), costs[unit]) for unit, values in store.units().items()]
        summary: dict[str, Any] = {
            "run_id": run.run_id,
            "cost_usd": float(total(charges)),
            **{status: sum(unit["status"] == status for unit in units) for status in STATUSES},
            "outputs": OUTPUTS_FOLDER,
            "table": TABLE_FILE,
        }
        if series.kind == "sweep":
            for unit in units:
                unit["score"] = _score(store, unit["id"]) if unit["status"] == "completed" else None
            sign = 1 if series.minimise else -1
            units.sort(key=lambda unit: math.inf if unit["score"] is None else sign * unit["score"])
            metric = run.training.experiment.metric if run.record.training else series.metric
            summary |= {
                "metric": metric,
                "best": units[0]["id"] if units[0]["score"] is not None else None,
                "trials": units,
            }
        else:
            summary["failures"] = [unit for unit in units if unit["status"] == "failed"][:LISTED_FAILURES]
        _write_table(run.path / TABLE_FILE, units)
        run.write_json(RESULT_FILE, summary, indent=2)

    def shortfall(self) -> str | None:
        summary = self.results()
        if not (summary["failed"] or summary["unfinished"]):
            return None
        first = next((unit for unit in summary.get("trials") or summary["failures"] if unit["error"]), None)
        failure = (
            f"\n{_described(first)} failed: {first['error']}. See {LOGS_FOLDER}/{first['id']}.log." if first else ""
        )
        return f"{_verdict(summary)}{failure}\nThe same command again skips those that are done."

    def results(self) -> Results:
        return self.stored_results("outputs", "table") or super().results()

    def table(self, results: Results) -> Table | None:
        if "table" not in results:
            return None
        rows, best = _table(results), 0 if results.get("best") else None
        return Table(subject="results", rows=rows, number_columns=(len(rows[0]) - 2, len(rows[0]) - 1), best_row=best)

    def closing_words(self, results: Results) -> list[str]:
        if "table" not in results:
            return []
        cost = [f"Cost     {usd(results['cost_usd'])} in all"] if "trials" in results else []
        if cost and results["completed"] and not results["best"]:
            warn(f"No trial wrote a number under {results['metric']!r} to $RUNGWAY_OUTPUT_DIR/metrics.json.")
        outputs, best = results["outputs"], results.get("best")
        where = f"Best     {short(outputs / best)}" if best else f"Outputs  {short(outputs)}"
        return ["", *cost, where, f"Table    {short(results['table'])}", *self._loss_of_best(results)]

    def whereabouts(self, results: Results) -> list[str]:
        if "table" not in results:
            return []
        lines, best = [_verdict(results)], results.get("best")
        if best:
            metric = METRIC_NAMES.get(results["metric"], results["metric"])
            where = " on validation" if self.run.record.training else ""
            lines.append(f"It scores {results['trials'][0]['score']:.4g} {metric}{where}.")
        if best and self.run.record.training:
            place = f"Model: {self.store.outputs(best) / 'model'}"
        else:
            place = f"Outputs: {results['outputs'] / (best or '')}"
        places = self._loss_of_best(results) or [place]
        return [*lines, self.cost_in_words(results), *places, f"Table: {results['table']}"]

    def _loss_of_best(self, results: Results) -> list[str]:
        if not (best := results.get("best")) or self.store.is_whole(best):
            return []
        what = "model" if self.run.record.training else "outputs"
        return [f"The best trial no longer has its {what}. Give the sweep again with --fresh to run its trials anew."]

    def review(self, charges: list[Charge]) -> Results | None:
        stored = self.stored_results()
        return stored and stored | {"verdict": _verdict(stored)}

    @property
    def subject(self) -> str:
        return f"{self.flow}: {super().subject}"


def _as_each_release_wrote(recipe: dict[str, Any]) -> list[dict[str, Any]]:
    """Today's form comes first. A sweep that an earlier release began is known by that release's form."""
    filled = {name: getattr(Recipe, name) if value is None else value for name, value in recipe.items()}
    forms = [recipe, filled]  # the first release filled in what the user had not set
    if recipe["attention"] == Recipe.attention:
        forms += [form | {"attention": FORMER_ATTENTION} for form in forms]
    return forms


def _contents_of(run: Run) -> list[tuple[str, str]]:
    """Units that saw other data do not belong in one table, and data that has only moved is the same."""
    return sorted((name, folder.digest) for name, folder in data_of(run).items())


def _check_placeholders(argv: list[str], names: list[str]) -> None:
    """Braces also belong to shells and to Python, so a strange name is an error only if no known one is used."""
    strange = [name for word in argv for name in re.findall(r"(?<!\$)\{(\w[\w -]*)\}", word) if name not in names]
    known, used = ", ".join(f"{{{name}}}" for name in names[:10]), names_in(argv) & set(names)
    if strange and not used:
        raise ConfigError(f"The command has {{{strange[0]}}}, and the names to choose from are {known}.")
    if strange:
        warn(f"{{{strange[0]}}} is none of {known}, and is passed on as it stands.")
    elif not used:
        warn(f"The command has none of {known}, so it sees its values only in $RUNGWAY_VALUES.")


def _table(summary: dict[str, Any]) -> list[list[str]]:
    if "trials" not in summary:
        counts = [f"{summary[status]:,}" for status in STATUSES]
        return [["Completed", "Failed", "Unfinished", "Cost"], [*counts, usd(summary["cost_usd"])]]
    names, metric = list(summary["trials"][0]["values"]), summary["metric"]
    score = f"Validation {METRIC_NAMES[metric]}" if metric in METRIC_NAMES else metric or "Status"
    rows = [["Trial", *names, score, "Time", "Cost"]]
    for trial in summary["trials"]:
        spent = [duration(trial["seconds"]), usd(trial["cost_usd"])] if trial["seconds"] is not None else ["", ""]
        quality = (
            trial["status"].replace("completed", "no score") if trial["score"] is None else f"{trial['score']:.4g}"
        )
        rows.append([trial["id"], *trial["values"].values(), quality, *spent])
    return rows


def _verdict(summary: dict[str, Any]) -> str:
    count = sum(summary[status] for status in STATUSES)
    others = "".join(f", {summary[status]:,} {status}" for status in STATUSES[1:] if summary[status])
    counts = f"{summary['completed']:,} of {count:,} {'trials' if 'trials' in summary else 'items'} completed{others}."
    return f"{counts} The best is {_described(summary['trials'][0])}." if summary.get("best") else counts


def _described(unit: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in unit["values"].items())[:200]


def _unit(unit: str, values: dict[str, str], result: UnitResult | None, cost: float) -> dict[str, Any]:
    status = "unfinished" if result is None else "failed" if result.error else "completed"
    seconds, error = (result.seconds, result.error) if result else (None, None)
    return {"id": unit, "values": values, "status": status, "seconds": seconds, "cost_usd": cost, "error": error}


def _costs(store: Store, charges: list[Charge]) -> dict[str, float]:
    """A batch's whole cost, boots and lost machines included, is shared among its units by their time."""
    costs: dict[str, float] = defaultdict(float)
    for batch in store.batches():
        times = {each.id: max(each.seconds, 1e-3) for each in store.results(batch.name)}
        times = times or dict.fromkeys(batch.units, 1.0)
        whole, spent = sum(times.values()), float(total(charges, target=batch.name))
        for unit, seconds in times.items():
            costs[unit] += spent * seconds / whole
    return costs


def _score(store: Store, unit: str) -> float | None:
    """A recipe's score is its mean over the cells, on validation."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if training := store.run.record.training:
            paths = [cell_folder(store.outputs(unit), cell.name) / METRICS_FILE for cell in training.cells]
            scores = [json.loads(path.read_bytes())["validation"][training.experiment.metric] for path in paths]
        else:
            scores = [json.loads((store.outputs(unit) / METRICS_FILE).read_bytes())[store.series.metric]]
        score = sum(map(float, scores)) / len(scores)
        return score if math.isfinite(score) else None
    return None


def _write_table(path: Path, units: list[dict[str, Any]]) -> None:
    own = [name for name in units[0] if name != "values"]
    theirs = [f"input_{name}" if name in own else name for name in units[0]["values"]]
    rows = [[*(unit[name] for name in own), *unit["values"].values()] for unit in units]
    table = Sheet(TABLE_FILE, [*own, *theirs], rows, list(range(len(rows))))
    write_table(writer_for(path), table.columns, [table], path)
