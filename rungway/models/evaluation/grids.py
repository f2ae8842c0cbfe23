"""An evaluation's figures in rows and columns, for the terminal and the page alike."""

from dataclasses import dataclass
from typing import NamedTuple

from rungway.models.evaluation.words import Document, leaves_rows_out
from rungway.wording import METRIC_NAMES, RATE_NAMES, metric_heading, percent, span

BLANK = "(blank)"


class Figure(NamedTuple):
    value: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


class Line(NamedTuple):
    name: str
    figures: list[Figure | None]
    """A figure is None where the rows do not define it."""


@dataclass(frozen=True)
class Grid:
    title: str
    headings: list[str]
    lines: list[Line]


def scores_grid(document: Document) -> Grid:
    """It has a column for each model on the unseen rows, and if some were seen, another on all rows."""
    models = {"This model": document}
    if document["against"]:
        models["Old model"] = document["against"]
    columns: dict[str, Document] = {}
    if not leaves_rows_out(document):
        columns |= models
    elif not document["rows"]:
        columns["All rows (optimistic)"] = document["all_rows"]
    elif len(models) == 1:
        columns |= {"Unseen rows": document, "All rows": document["all_rows"]}
    else:
        columns |= {f"{name}, unseen rows": model for name, model in models.items()}
        columns |= {f"{name}, all rows": model["all_rows"] for name, model in models.items()}

    by_column = [_figures(figures, list(METRIC_NAMES)) for figures in columns.values()]
    lines = [Line(name, [figures.get(name) for figures in by_column]) for name in _names_in(by_column)]
    return Grid("", list(columns), lines)


def slice_grids(document: Document) -> list[Grid]:
    """Gives a grid for the unseen rows, and if some were seen, another for all rows."""
    slices, by = document["slices"], document["by"]
    if not slices:
        return []
    metrics = list(dict.fromkeys([document["metric"], "accuracy", "mae"]))
    on_all_rows = {part["value"]: part["all_rows"] for part in slices}
    if not leaves_rows_out(document):
        return [_grid_of_slices(by, on_all_rows, metrics)]
    if not document["rows"]:
        return [_grid_of_slices(f"{by}, on all rows (optimistic)", on_all_rows, metrics)]
    on_unseen_rows = {part["value"]: part for part in slices}
    return [
        _grid_of_slices(f"{by}, on unseen rows", on_unseen_rows, metrics),
        _grid_of_slices(f"{by}, on all rows", on_all_rows, metrics),
    ]


def _grid_of_slices(title: str, slices: dict[str, Document], metrics: list[str]) -> Grid:
    by_value = {value: _figures(figures, metrics) for value, figures in slices.items()}
    names = _names_in(list(by_value.values()))
    lines = [Line(value or BLANK, [figures.get(name) for name in names]) for value, figures in by_value.items()]
    return Grid(title, names, lines)


def _figures(figures: Document, metrics: list[str]) -> dict[str, Figure]:
    named = {"Rows": Figure(f"{figures['rows']:,}")}
    if figures["unknown_rows"]:
        named["Rows without a class"] = Figure(f"{figures['unknown_rows']:,}")
    for metric in metrics:
        if metric in figures["metrics"]:
            interval = span(figures["intervals"][metric], " to ")
            named[metric_heading(metric)] = Figure(f"{figures['metrics'][metric]:.3f}", interval)
    rule = figures["rule"]
    if rule:
        for rate, share in rule["metrics"].items():
            named[RATE_NAMES[rate]] = Figure(percent(share), " to ".join(map(percent, rule["intervals"][rate])))
    return named


def _names_in(figures: list[dict[str, Figure]]) -> list[str]:
    """Gives the names that any of them has, in their usual order."""
    usual_order = ["Rows", "Rows without a class", *map(metric_heading, METRIC_NAMES), *RATE_NAMES.values()]
    return [name for name in usual_order if any(name in named for named in figures)]
