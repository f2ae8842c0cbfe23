"""The charts, as SVG to place in a page. Users' labels and texts stay out of them: a browser sets those better."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, timedelta
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from rungway.ladder.comparison import Comparison
from rungway.reports.ladder import Curve
from rungway.reports.money import Spend
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.model_spec import SHIP
from rungway.wording import METRIC_NAMES, RATE_NAMES

INK, MUTED, RULE, ACCENT = "#1d2530", "#5c6673", "#e3e6ea", "#17695f"
# Each rung has a shape as well as a colour, for grey print and colour-blind readers.
COLOURS = dict(zip(RUNGS, cycle(("#6b7683", "#2f74b5", "#17856f", "#c9741a", "#8a4fa8", "#b3365f")))) | {SHIP: INK}
MARKERS = dict(zip(RUNGS, cycle("osD^vPX"))) | {SHIP: "*"}
THRESHOLD_COLOURS = ("#8a7414", "#b8620f", "#b3362b")
CURVE_AXES = {
    "coverage": ("coverage", "precision"),
    "roc": ("fpr", "recall"),
    "precision_recall": ("recall", "precision"),
}
BOUND_STYLE: dict[str, Any] = {"color": MUTED, "linewidth": 1, "linestyle": (0, (4, 3))}
LOWEST_POWER_OF_TEN = -4  # the labels of any more powers would run into each other
SIZE_INCHES = (4.8, 3.0)  # as wide as a phone, so that the text is legible without a second layout
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # or two dollar signs would make a formula
    "font.size": 10,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#b9c0c8",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "xtick.color": "#b9c0c8",
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.left": False,
}


@dataclass(frozen=True)
class QualityPoint:
    rung: str
    cost_usd: float
    seconds: float
    score: float
    interval: list[float]
    is_ringed: bool


def quality_chart(
    rungs: list[dict[str, Any]], metric: str, recommended: str | None = None, rows: str = "Test"
) -> Markup:
    points = [
        QualityPoint(
            rung["rung"],
            rung["cost_usd"],
            rung["seconds"],
            rung["metrics"][metric],
            rung["intervals"][metric],
            is_ringed=rung["rung"] == recommended,
        )
        for rung in rungs
    ]
    return _quality_against_cost(points, metric, rows)


def comparison_chart(comparison: Comparison) -> Markup:
    points = [
        QualityPoint(
            placed.model.rung,
            placed.model.cost_usd,
            placed.model.seconds,
            placed.test.value,
            placed.test.interval,
            is_ringed=placed is comparison.best,
        )
        for placed in comparison.placed
    ]
    return _quality_against_cost(points, comparison.metric)


def _quality_against_cost(points: list[QualityPoint], metric: str, rows: str = "Test") -> Markup:
    """The cost is in dollars, or in time if every model was free."""
    are_free = not any(point.cost_usd for point in points)
    unit, seconds_a_unit = _unit_of_time(max(point.seconds for point in points))

    def cost_of(point: QualityPoint) -> float:
        return point.seconds / seconds_a_unit if are_free else point.cost_usd

    def draw(axes: Axes) -> None:
        for point in sorted(points, key=lambda point: list(COLOURS).index(point.rung)):
            cost, colour = cost_of(point), COLOURS[point.rung]
            # A bootstrap interval need not contain its estimate, which `errorbar` would refuse.
            axes.plot([cost, cost], point.interval, color=colour, marker="_", linewidth=1.2)
            size = 11 if point.rung == SHIP else 7
            axes.plot(cost, point.score, MARKERS[point.rung], color=colour, markersize=size, label=point.rung)
            if point.is_ringed:
                axes.plot(cost, point.score, "o", markersize=16, markerfacecolor="none", color=INK, markeredgewidth=0.8)
        widest = max(map(cost_of, points)) or 1
        axes.set_xlim(-0.05 * widest, 1.1 * widest)
        axes.margins(y=0.12)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        if not are_free:
            axes.xaxis.set_major_formatter(FuncFormatter(_dollars))
        axes.set(xlabel=f"Time, in {unit}" if are_free else "Cost", ylabel=f"{rows} {METRIC_NAMES[metric]}")
        _score_ticks(axes)
        _legend(axes)

    return _svg(f"{rows} {METRIC_NAMES[metric]} against {'time' if are_free else 'dollars'}, with 95% intervals", draw)


def _unit_of_time(longest_seconds: float) -> tuple[str, int]:
    if longest_seconds > 3 * 3600:
        return "hours", 3600
    if longest_seconds > 3 * 60:
        return "minutes", 60
    return "seconds", 1


def epoch_chart(lines: dict[str, list[Curve]], quantity: str, *, scores: bool) -> Markup:
    """Draws a line for each cell of each rung."""

    def draw(axes: Axes) -> None:
        for rung, cells in lines.items():
            style: dict[str, Any] = {"color": COLOURS[rung], "linewidth": 1.4, "alpha": max(0.3, len(cells) ** -0.5)}
            style |= {"marker": MARKERS[rung], "markersize": 5, "markevery": 1 if scores else [-1]}
            for epochs, values in cells:
                axes.plot(epochs, values, label=rung, **style)
        axes.set(xlabel="Epoch", ylabel=quantity)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if scores:
            axes.margins(y=0.2)
            _score_ticks(axes)
        else:
            axes.set_ylim(bottom=0)
        _legend(axes)

    return _svg(f"{quantity} by epoch", draw)


def learning_chart(more_labels: dict[str, Any], metric: str, rows_are: str) -> Markup:
    rows = [point["rows"] for point in more_labels["curve"]]
    scores = [point["score"] for point in more_labels["curve"]]

    def draw(axes: Axes) -> None:
        if more_labels["gain"] is not None:
            rows_ahead = [rows[-1], more_labels["rows"]]
            scores_ahead = [scores[-1], more_labels["held_out_score"]]
            axes.plot(rows_ahead, scores_ahead, "o--", color=ACCENT, markerfacecolor="white", label="expected")
        axes.plot(rows, scores, "o-", color=ACCENT, label="measured")
        axes.set(xlabel="Training rows of a fold", ylabel=f"{rows_are} {METRIC_NAMES[metric]}")
        axes.set_xlim(left=0)
        axes.margins(y=0.15)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        _score_ticks(axes)
        _legend(axes)

    return _svg(f"The linear rungs' held-out {METRIC_NAMES[metric]} by training rows", draw)


def scores_chart(points: list[list[float]], are_grades: bool) -> Markup:
    true, predicted = np.array(points)
    if are_grades:  # or each grade's points would hide each other on one line
        true = true + np.random.default_rng(0).uniform(-0.15, 0.15, len(true))

    def draw(axes: Axes) -> None:
        ends = [min(map(min, points)), max(map(max, points))]
        axes.plot(ends, ends, **BOUND_STYLE)
        axes.plot(true, predicted, "o", color=ACCENT, markersize=3, markeredgewidth=0, alpha=0.45)
        axes.set(xlabel="True score", ylabel="Predicted score")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=are_grades))

    return _svg("Predicted scores against the true ones", draw)


def rule_chart(name: str, points: list[list[float]], rule: dict[str, Any] | None) -> Markup:
    """Draws one of a model's curves, with a dot where its rule puts it and a dashed line at what was asked."""
    rule = rule or {}
    rates = rule.get("metrics", {})
    # A rule that abstains is about whole answers, and any other is about labels. Each has its own curves.
    is_about_this_curve = ("coverage" in rates) == (name == "coverage")
    across, up = CURVE_AXES[name]
    x_name = RATE_NAMES[across]
    y_name = "Accuracy of the answers" if name == "coverage" else RATE_NAMES[up]

    def draw(axes: Axes) -> None:
        axes.plot(*points, color=ACCENT, linewidth=1.6, clip_on=False)
        if across in rates and up in rates:
            axes.plot(rates[across], rates[up], "o", color=INK, clip_on=False, zorder=3)
        if is_about_this_curve:
            _mark_bounds(axes, across, up, rule)
        axes.set(xlabel=x_name, ylabel=y_name, xlim=(0, 1))
        if across == "fpr":
            _spread_low_rates(axes, [*points[0], rates.get("fpr"), rule.get("max_fpr")])
            axes.set(xlabel=f"{x_name}, on a logarithmic scale", ylim=(0, 1))
        _score_ticks(axes)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(100 * share, 4):g}%"))

    return _svg(f"{y_name} against {x_name.lower()}", draw)


def _mark_bounds(axes: Axes, across: str, up: str, rule: dict[str, Any]) -> None:
    if across == "fpr" and rule.get("max_fpr"):
        axes.axvline(rule["max_fpr"], **BOUND_STYLE)
    if across == "coverage" and rule.get("max_abstain"):
        axes.axvline(1 - rule["max_abstain"], **BOUND_STYLE)
    if up == "precision" and rule.get("min_precision"):
        axes.axhline(rule["min_precision"], **BOUND_STYLE)


def _spread_low_rates(axes: Axes, rates: list[float | None]) -> None:
    """A useful rule has few false positives. The axis is logarithmic from the lowest rate up, and still shows 0."""
    lowest = min([0.01, *(rate for rate in rates if rate)])
    first_power = max(math.floor(math.log10(lowest)), LOWEST_POWER_OF_TEN)
    axes.set_xscale("symlog", linthresh=10.0**first_power, linscale=0.6)
    axes.set_xticks([0, *(10.0**power for power in range(first_power, 1))])
    axes.xaxis.set_minor_locator(NullLocator())


def spend_chart(spend: Spend, run_id: str | None) -> Markup:
    def draw(axes: Axes) -> None:
        first, last = spend.charges[0].when, max(spend.charges[-1].when, spend.now)
        lead_in = max((last - first) / 20, timedelta(minutes=5))
        moments = [first - lead_in, *(charge.when for charge in spend.charges), last]
        days = date2num(moments)  # type: ignore[no-untyped-call]
        totals = [0.0, *(float(total) for total in spend.running_totals), float(spend.spent)]
        axes.step(days, totals, where="post", color=ACCENT, linewidth=1.8, clip_on=False, zorder=3)
        axes.fill_between(days, totals, step="post", color=ACCENT, alpha=0.1, linewidth=0)
        of_the_run = [index for index, charge in enumerate(spend.charges, start=1) if charge.run_id == run_id]
        if run_id and of_the_run:
            end = of_the_run[-1]
            axes.plot(days[end], totals[end], "o", color=ACCENT, clip_on=False, zorder=4, label="after this run")
            _legend(axes)
        for index, (name, amount) in enumerate(spend.thresholds.items()):
            colour = THRESHOLD_COLOURS[index]
            axes.axhline(float(amount), color=colour, linewidth=1, linestyle=(0, (4, 3)))
            axes.annotate(
                f"{name} {_dollars(float(amount))}",
                (0.01 + 0.33 * index, float(amount)),  # side by side, since thresholds may be equal
                xycoords=("axes fraction", "data"),
                xytext=(0, 4),
                textcoords="offset points",
                color=colour,
            )
        axes.grid(visible=False)
        axes.set_ylim(0, 1.12 * float(max(spend.spent, *spend.thresholds.values())))
        axes.margins(x=0.02)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(FuncFormatter(_dollars))
        locator = AutoDateLocator(tz=UTC, minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=UTC))  # type: ignore[no-untyped-call]

    return _svg("Cumulative spend against the three thresholds", draw)


def _dollars(amount: float, _: object = None) -> str:
    whole, _, places = f"{abs(amount):,.7f}".rstrip("0").partition(".")
    return f"${whole}.{places:0<2}" if places else f"${whole}"


def _score_ticks(axes: Axes) -> None:
    """The margins may reach past 1, where no score can be, so they get no tick there. A correlation may be negative."""
    low, high = axes.get_ylim()
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    axes.set_yticks(
        [tick for tick in ticks if (low if axes.dataLim.y0 < 0 else max(low, 0)) <= round(tick, 9) <= min(high, 1)]
    )


def _legend(axes: Axes) -> None:
    handles, names = axes.get_legend_handles_labels()
    by_name = dict(zip(names, handles, strict=True))  # a rung has a line for each cell, and is named only once
    spacing = {"handlelength": 1.2, "handletextpad": 0.3, "columnspacing": 0.9, "borderaxespad": 0}
    axes.figure.legend(by_name.values(), by_name.keys(), loc="outside upper right", ncols=4, frameon=False, **spacing)


def _svg(description: str, draw: Callable[[Axes], None]) -> Markup:
    output = io.StringIO()
    with matplotlib.style.context(["default", STYLE]):  # whatever the user's own matplotlibrc says
        figure = Figure(figsize=SIZE_INCHES, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(output, format="svg", transparent=True)
    width, height = (72 * inches for inches in SIZE_INCHES)
    drawing = output.getvalue().partition("</metadata>")[2]
    drawing = re.sub(r'<g id="\w+"', "<g", drawing)  # the ids would repeat from chart to chart
    opening = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">').format(width, height, description)
    return opening + Markup(drawing)
