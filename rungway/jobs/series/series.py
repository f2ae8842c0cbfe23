"""A sweep or a map, and what it has come to. Only the very same request goes on with an earlier run."""

import json
import math
import re
import shlex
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
from rungway.jobs.command import CODE_FOLDER, command_of, draft_command
from rungway.jobs.events import Table
from rungway.jobs.large_inputs import data_of
from rungway.jobs.record import Series
from rungway.jobs.run import RESULT_FILE, Run
from rungway.jobs.series.batch import CommandBatch, SeriesTarget
from rungway.jobs.series.relatives import Code, code_to_upload, is_same_request, relatives_of
from rungway.jobs.series.store import LOGS_FOLDER, OUTPUTS_FOLDER, Batch, Store, UnitResult
from rungway.jobs.series.units import Units, Values, digest, is_range, items_of, names_in, trials_of
from rungway.jobs.work import Results, Work, contradiction
from rungway.ledger.balance import Charge, total
from rungway.ledger.money import usd
from rungway.settings.loading import Layer
from rungway.settings.validation import validated
from rungway.spelling import option
from rungway.wording import METRIC_NAMES, counted, duration, short, significant

TABLE_FILE = "units.csv"
METRICS_FILE = "metrics.json"
SERIES_FILES = [RESULT_FILE, TABLE_FILE, OUTPUTS_FOLDER, LOGS_FOLDER]
LISTED_FAILURES = 100
UNITS_ARE = {"sweep": "trials", "map": "items"}
UNIT_STATUSES = ("completed", "failed", "unfinished")

UnitRow = dict[str, Any]
"""A unit as `result.json` and the table have it."""


class SeriesWork(Work):
    """A series of the user's own command. One whose units are something else overrides what a unit is."""

    page_section = "series.html"
    has_estimates = False
    """Whether it can tell how long its units will take."""
    product = "outputs"
    """What a unit is run for."""
    scored_on = ""
    """What follows a score, if it is known which rows it is of."""

    def __init__(self, run: Run, drafted: Units | None = None) -> None:
        super().__init__(run)
        self.store = Store(run, drafted)
        self.flow = self.store.series.kind
        self.units_are = UNITS_ARE[self.flow]

    @classmethod
    def draft_command_sweep(
        cls, run: Run, asked: dict[str, Any], *, fresh: bool, metric: str | None, minimise: bool = False
    ) -> Self:
        sweep = run.config.sweep
        units = trials_of(sweep)
        if not metric:
            where = f"$RUNGWAY_OUTPUT_DIR/{METRICS_FILE}"
            raise ConfigError(f"Say what to rank by: {option('--metric', 'KEY')}, which the command writes to {where}.")
        _check_placeholders(asked["argv"], list(sweep.values))
        command, upload = draft_command(run, asked)
        identity = digest("sweep", command.argv, command.workdir, *_contents_of(run))
        ranking = {"metric": metric, "minimise": minimise}
        series = validated(Series, {"kind": "sweep", "identity": identity, "machines": sweep.max_parallel, **ranking})
        return cls._draft(run, series, units, fresh, code=code_to_upload(run, upload))

    @classmethod
    def draft_map(
        cls, run: Run, asked: dict[str, Any], items: str, *, fresh: bool, machines: int = 1, at_a_time: int = 1
    ) -> Self:
        units = items_of(items, asked["argv"], run.config.data.encoding)
        first_item = next(iter(units.values()))
        _check_placeholders(asked["argv"], list(first_item))
        command, upload = draft_command(run, asked)
        identity = digest("map", command.argv, command.workdir, _name_of_source(items), *_contents_of(run))
        series = validated(Series, {"kind": "map", "identity": identity, "machines": machines, "at_a_time": at_a_time})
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
        relatives = [] if fresh else cls._relatives(run, {series.identity, *former_identities}, code)
        same = next((earlier for earlier in relatives if is_same_request(earlier.store, series, units)), None)
        if same:
            command = run.record.command
            run.go_on_as(same.run)
            run.define(series=series, command=command)
            work = cls(run, units)
            done = f"{len(same.store.finished()):,} of them"
            inform(
                f"Again  run {run.run_id} has done {done}, and its spend counts. {option('--fresh')} starts a new run."
            )
        else:
            work = cls(run, units)
            for earlier in relatives:
                work._reuse(earlier)
        run.before_saving.append(work.store.save_draft)
        if code:
            run.before_saving.append(partial(code.save, run))
        return work

    @classmethod
    def _relatives(cls, run: Run, identities: set[str], code: Code | None) -> list[Self]:
        relatives = []
        for store in relatives_of(run, identities, code):
            with suppress(ConfigError):  # a run whose record is damaged has nothing to give
                relatives.append(cls(store.run))
        return relatives

    def _reuse(self, earlier: "SeriesWork") -> None:
        if not self.may_reuse(earlier):
            return
        if count := self.store.take_over(earlier.store, earlier.is_whole):
            inform(f"Reuse  {count:,} of them from run {earlier.run.run_id}, for free. {option('--fresh')} does not.")

    # The methods from here to `subject` say what a unit is.

    def target(self, batch: Batch) -> SeriesTarget:
        return CommandBatch(self.store, batch)

    def undealt(self, units: list[str]) -> SeriesTarget:
        """Stands for some units before they are dealt into batches. It is planned, and never run."""
        return self.target(Batch(self.flow, units, side_by_side=1))

    def may_reuse(self, earlier: "SeriesWork") -> bool:
        """Whether the units of a run with the same identity and code are as good as its own."""
        return True

    def is_whole(self, unit: str) -> bool:
        """Whether all that a finished unit left is still there."""
        return self.store.outputs(unit).is_dir()

    @property
    def metric(self) -> str | None:
        return self.store.series.metric

    def read_score(self, unit: str) -> float:
        metrics = json.loads((self.store.outputs(unit) / METRICS_FILE).read_bytes())
        return float(metrics[self.metric])

    def product_of(self, unit: str) -> Path:
        return self.store.outputs(unit)

    def spare_files(self) -> dict[str, list[Path]]:
        return {"its copy of the project": [self.run.path / CODE_FOLDER]}

    @property
    def subject(self) -> str:
        return f"{self.flow}: {shlex.join(command_of(self.run).argv)}"

    def admit(self, flags: Layer) -> None:
        self.require_same_units(flags)
        asked = flags.get("sweep", {})
        varied = [key for key in ("values", "samples") if key in asked]
        if varied and trials_of(self.run.config.sweep).keys() != self.store.units().keys():
            fact = "it has other trials, and a new sweep reuses those that it finished"
            raise contradiction(self.run, varied[0], fact)
        if "max_parallel" in asked:
            self.run.define(series=self.store.series.model_copy(update={"machines": asked["max_parallel"]}))

    def require_same_units(self, flags: Layer) -> None:
        """Refuses a request that would change what each unit does."""
        super().admit(flags)
        if "rung" in flags.get("sweep", {}):
            raise contradiction(self.run, "rung", "that is not the rung that it varies")

    def demands(self) -> list[SeriesTarget]:
        """All the units are one demand, since a series has one cap for them all."""
        done = self.store.finished()
        return [self.undealt([unit for unit in self.store.units() if unit not in done])]

    def is_done(self) -> bool:
        return len(self.store.finished()) == len(self.store.units())

    def take_stock(self) -> None:
        for batch in self.store.batches():
            self.target(batch).score()
        self.conclude()

    def conclude(self) -> None:
        """The paths that it writes are relative to the run's folder."""
        latest = self.store.latest()
        charges = self.run.charges()
        costs = _costs(self.store, charges)
        units = [_row(unit, values, latest.get(unit), costs[unit]) for unit, values in self.store.units().items()]
        summary: Results = {
            "run_id": self.run.run_id,
            "cost_usd": float(total(charges)),
            **{status: sum(unit["status"] == status for unit in units) for status in UNIT_STATUSES},
            "outputs": OUTPUTS_FOLDER,
            "table": TABLE_FILE,
        }
        if self.flow == "sweep":
            units = self._ranked(units)
            best = units[0]["id"] if units[0]["score"] is not None else None
            summary |= {"metric": self.metric, "best": best, "trials": units}
        else:
            summary["failures"] = [unit for unit in units if unit["status"] == "failed"][:LISTED_FAILURES]
        _write_table(self.run.path / TABLE_FILE, units)
        self.run.write_json(RESULT_FILE, summary, indent=2)

    def _ranked(self, trials: list[UnitRow]) -> list[UnitRow]:
        """Gives them with their scores, best first."""
        scored = [trial | {"score": self._score(trial)} for trial in trials]
        sign = 1 if self.store.series.minimise else -1
        return sorted(scored, key=lambda trial: math.inf if trial["score"] is None else sign * trial["score"])

    def _score(self, trial: UnitRow) -> float | None:
        if trial["status"] != "completed":
            return None
        try:
            score = self.read_score(trial["id"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return score if math.isfinite(score) else None

    def shortfall(self) -> str | None:
        summary = self.results()
        if not (summary["failed"] or summary["unfinished"]):
            return None
        lines = [_verdict(summary)]
        listed = summary.get("trials") or summary["failures"]
        if first := next((unit for unit in listed if unit["error"]), None):
            lines.append(f"{_described(first)} failed: {first['error']}. See {LOGS_FOLDER}/{first['id']}.log.")
        return "\n".join([*lines, "The same command again skips those that are done."])

    def results(self) -> Results:
        return self.stored_results("outputs", "table") or super().results()

    def table(self, results: Results) -> Table | None:
        if "table" not in results:
            return None
        rows = _trials_table(results) if "trials" in results else _items_table(results)
        last_two = len(rows[0]) - 2, len(rows[0]) - 1
        return Table(subject="results", rows=rows, number_columns=last_two, best_row=0 if results.get("best") else None)

    def closing_words(self, results: Results) -> list[str]:
        if "table" not in results:
            return []
        lines = [""]
        best = results.get("best")
        if "trials" in results:
            lines.append(f"Cost     {usd(results['cost_usd'])} in all")
            if results["completed"] and not best:
                warn(f"No trial wrote a number under {results['metric']!r} to $RUNGWAY_OUTPUT_DIR/{METRICS_FILE}.")
        outputs = results["outputs"]
        lines.append(f"Best     {short(outputs / best)}" if best else f"Outputs  {short(outputs)}")
        lines.append(f"Table    {short(results['table'])}")
        if best and not self.is_whole(best):
            lines.append(self._best_is_lost())
        return lines

    def whereabouts(self, results: Results) -> list[str]:
        if "table" not in results:
            return []
        lines = [_verdict(results)]
        best = results.get("best")
        if best:
            metric = METRIC_NAMES.get(results["metric"], results["metric"])
            lines.append(f"It scores {significant(results['trials'][0]['score'], 4)} {metric}{self.scored_on}.")
        lines.append(self.cost_in_words(results))
        if not best:
            lines.append(f"Outputs: {results['outputs']}")
        elif self.is_whole(best):
            lines.append(f"{self.product.capitalize()}: {self.product_of(best)}")
        else:
            lines.append(self._best_is_lost())
        return [*lines, f"Table: {results['table']}"]

    def _best_is_lost(self) -> str:
        advice = f"Give the sweep again with {option('--fresh')} to run its trials again."
        return f"The best trial no longer has its {self.product}. {advice}"

    def review(self, charges: list[Charge]) -> Results | None:
        stored = self.stored_results()
        return stored | {"verdict": _verdict(stored)} if stored else None


def _name_of_source(items: str) -> str:
    """More items, or the same file in another folder, are still the same map."""
    if is_range(items):
        return "range"
    return items if items.startswith("hf://") else Path(items).name


def _contents_of(run: Run) -> list[tuple[str, str]]:
    """Units that saw other data do not belong in one table, and data that has only moved is the same."""
    return sorted((name, folder.digest) for name, folder in data_of(run).items())


def _check_placeholders(argv: list[str], names: list[str]) -> None:
    """Braces also belong to shells and to Python, so a strange name is an error only if no known one is used."""
    strange = [name for word in argv for name in re.findall(r"(?<!\$)\{(\w[\w -]*)\}", word) if name not in names]
    used = names_in(argv) & set(names)
    known = ", ".join(f"{{{name}}}" for name in names[:10])
    if strange and not used:
        raise ConfigError(f"The command has {{{strange[0]}}}, and the names to choose from are {known}.")
    if strange:
        warn(f"{{{strange[0]}}} is none of {known}, and is passed on as it stands.")
    elif not used:
        warn(f"The command has none of {known}, so it sees its values only in $RUNGWAY_VALUES.")


def _items_table(summary: Results) -> list[list[str]]:
    counts = [f"{summary[status]:,}" for status in UNIT_STATUSES]
    return [["Completed", "Failed", "Unfinished", "Cost"], [*counts, usd(summary["cost_usd"])]]


def _trials_table(summary: Results) -> list[list[str]]:
    metric = summary["metric"]
    score_title = f"Validation {METRIC_NAMES[metric]}" if metric in METRIC_NAMES else metric or "Status"
    rows = [["Trial", *summary["trials"][0]["values"], score_title, "Time", "Cost"]]
    for trial in summary["trials"]:
        if trial["score"] is not None:
            quality = significant(trial["score"], 4)
        else:
            quality = "no score" if trial["status"] == "completed" else trial["status"]
        spent = [duration(trial["seconds"]), usd(trial["cost_usd"])] if trial["seconds"] is not None else ["", ""]
        rows.append([trial["id"], *trial["values"].values(), quality, *spent])
    return rows


def _verdict(summary: Results) -> str:
    count = sum(summary[status] for status in UNIT_STATUSES)
    units_are = "trials" if "trials" in summary else "items"
    counts = [f"{summary['completed']:,} of {count:,} {units_are} completed"]
    counts += [f"{summary[status]:,} {status}" for status in ("failed", "unfinished") if summary[status]]
    verdict = f"{', '.join(counts)}."
    if summary.get("best"):
        verdict += f" The best is {_described(summary['trials'][0])}."
    return verdict


def _described(unit: UnitRow) -> str:
    return ", ".join(f"{name}={value}" for name, value in unit["values"].items())[:200]


def _row(unit: str, values: Values, result: UnitResult | None, cost_usd: float) -> UnitRow:
    row = {"id": unit, "values": values, "status": "unfinished", "seconds": None, "cost_usd": cost_usd, "error": None}
    if result is None:
        return row
    return row | {"status": "failed" if result.error else "completed", "seconds": result.seconds, "error": result.error}


def _costs(store: Store, charges: list[Charge]) -> dict[str, float]:
    """A batch's whole cost, boots and lost machines included, is shared among its units by their time."""
    costs: dict[str, float] = defaultdict(float)
    for batch in store.batches():
        times = {result.id: max(result.seconds, 1e-3) for result in store.results(batch.name)}
        times = times or dict.fromkeys(batch.units, 1.0)
        batch_s = sum(times.values())
        batch_usd = float(total(charges, target=batch.name))
        for unit, seconds in times.items():
            costs[unit] += batch_usd * seconds / batch_s
    return costs


def _write_table(path: Path, units: list[UnitRow]) -> None:
    ours = [name for name in units[0] if name != "values"]
    theirs = [f"input_{name}" if name in ours else name for name in units[0]["values"]]
    rows = [[*(unit[name] for name in ours), *unit["values"].values()] for unit in units]
    table = Sheet(TABLE_FILE, [*ours, *theirs], rows, list(range(len(rows))))
    write_table(writer_for(path), table.columns, [table], path)
