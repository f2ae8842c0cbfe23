"""A sweep or a map. The same command again goes on with the run that it began earlier."""

import re
from pathlib import Path
from typing import Any, Self

from ledger.balance import Charge
from ledger.money import usd
from rungway_core.config.validation import validated
from rungway_core.errors import ConfigError
from rungway_core.events import Table, inform, warn
from rungway_core.runs.record import Series
from rungway_core.runs.run import Run, readable_runs
from rungway_core.runs.training_data import draft_training
from rungway_core.wording import short
from rungway_core.work.base import Results, Work
from rungway_core.work.command import draft_command
from rungway_core.work.series import summary
from rungway_core.work.series.batch import Undealt
from rungway_core.work.series.store import Store
from rungway_core.work.series.units import Units, digest, is_range, items_of, names_in, recipe_for, trials_of
from trainer.rungs.table import RUNGS


class SeriesWork(Work):
    page_section = "series.html"

    def __init__(self, run: Run, drafted: Units | None = None) -> None:
        self.run, self.store = run, Store(run, drafted)
        self.flow = self.store.series.kind
        self.units_are = "trials" if self.flow == "sweep" else "items"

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
        same = run.training.experiment.model_dump(mode="json"), run.training.data_sha256, run.training.model
        return cls._draft(run, units, fresh, kind="sweep", identity=digest(same), machines=sweep.max_parallel)

    @classmethod
    def draft_command_sweep(cls, run: Run, asked: dict[str, Any], *, fresh: bool, **ranking: Any) -> Self:
        sweep, units = run.config.sweep, trials_of(run.config.sweep)
        if not ranking["metric"]:
            where = "$RUNGWAY_OUTPUT_DIR/metrics.json"
            raise ConfigError(f"Say what to rank by: --metric KEY, which the command writes to {where}.")
        _check_placeholders(asked["argv"], list(sweep.values))
        command = draft_command(run, asked)
        identity = digest("sweep", command.argv, command.workdir)
        return cls._draft(run, units, fresh, kind="sweep", identity=identity, machines=sweep.max_parallel, **ranking)

    @classmethod
    def draft_map(cls, run: Run, asked: dict[str, Any], items: str, *, fresh: bool, **shape: int) -> Self:
        units = items_of(items, asked["argv"], run.config.data.encoding)
        _check_placeholders(asked["argv"], list(next(iter(units.values()))))
        command = draft_command(run, asked)
        source = "range" if is_range(items) else items if items.startswith("hf://") else Path(items).name
        identity = digest("map", command.argv, command.workdir, source)
        return cls._draft(run, units, fresh, kind="map", identity=identity, **shape)

    @classmethod
    def _draft(cls, run: Run, units: Units, fresh: bool, **fields: Any) -> Self:
        """An earlier run takes on today's units, code and settings, and keeps what it has finished."""
        series, command = validated(Series, fields), run.record.command
        others = [] if fresh else readable_runs(run.project)
        same = (each for each in others if each.record.series and each.record.series.identity == series.identity)
        if earlier := next(same, None):
            with earlier.locked("dealer", wait_s=0.1), earlier.locked("controller", wait_s=0.1):
                run.run_id, run.record = earlier.run_id, earlier.record
        run.define(series=series, command=command)
        work = cls(run, units)
        run.before_saving.append(work.store.save_units)
        machines = f"{series.machines} machine{'s' * (series.machines > 1)}"
        inform(f"{str(work.units_are).title():6} {len(units):,}, on up to {machines}")
        if earlier:
            done = len(work.store.finished())
            inform(f"Again  run {run.run_id} has done {done:,} of them, and its spend counts. --fresh starts anew.")
        return work

    def demands(self) -> list[Undealt]:
        """A rung's own cap is for the ladder; a sweep has one cap for all its trials."""
        done = self.store.finished()
        return [Undealt(self.store, [unit for unit in self.store.units() if unit not in done])]

    def conclude(self) -> None:
        summary.summarise_series(self.store)

    def shortfall(self) -> str | None:
        return summary.shortfall(self.results())

    def results(self) -> Results:
        return self.stored_results("outputs", "table") or super().results()

    def table(self, results: Results) -> Table | None:
        if "table" not in results:
            return None
        rows, best = summary.series_table(results), 0 if results.get("best") else None
        return Table(subject="results", rows=rows, number_columns=(len(rows[0]) - 2, len(rows[0]) - 1), best_row=best)

    def closing_words(self, results: Results) -> list[str]:
        if "table" not in results:
            return []
        cost = [f"Cost     {usd(results['cost_usd'])} in all"] if "trials" in results else []
        if cost and results["completed"] and not results["best"]:
            warn(f"No trial wrote a number under {results['metric']!r} to $RUNGWAY_OUTPUT_DIR/metrics.json.")
        outputs, best = results["outputs"], results.get("best")
        where = f"Best     {short(outputs / best)}" if best else f"Outputs  {short(outputs)}"
        return ["", *cost, where, f"Table    {short(results['table'])}"]

    def review(self, charges: list[Charge]) -> Results | None:
        stored = self.stored_results()
        return stored and stored | {"verdict": summary.series_verdict(stored)}

    @property
    def subject(self) -> str:
        return f"{self.flow}: {super().subject}"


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
