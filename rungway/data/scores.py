"""Labels that are scores: stars, grades and similarities."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rungway.data.errors import Problems
from rungway.spelling import option
from rungway.trainer.runtime.model_spec import Scale

if TYPE_CHECKING:
    from rungway.data.rows import Row

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
POINTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
UNIT = re.compile(r"(?<=[\d\s])(%|/\s*\d+)$")
SLIPS = 0.03
"""If under this share of the commas are plainly decimal marks, those are slips, and the others mark thousands."""
LARGEST = 1e15
"""A model works in single precision, in which the square of a larger number would be near overflowing."""
MOST_GRADES = 101
"""Whole numbers on a longer scale than that of percentages are counts, and not grades."""
MANY_VALUES = 8
VALUES_OF_A_MEASURE = 20
STRAY_FROM = 10
"""A score is a stray if it is this many times as far from the median as nineteen in twenty are."""


def numbers_in(names: Iterable[str]) -> dict[str, float]:
    """Reads those of a column's cells that are numbers. All its commas mean the same, and so does any unit."""
    written = _without_their_unit(set(names))
    with_a_comma = [cell for cell in written.values() if DECIMAL_COMMA.fullmatch(cell)]
    plainly_decimal = sum(not THOUSANDS.fullmatch(cell) for cell in with_a_comma)
    numbers = {}
    for name, cell in written.items():
        if plainly_decimal > SLIPS * len(with_a_comma):
            plain = cell.replace(",", ".")
        else:
            plain = cell.replace(",", "") if THOUSANDS.fullmatch(cell) else cell
        if NUMBER.fullmatch(plain) and abs(float(plain)) < LARGEST:
            numbers[name] = float(plain)
    return numbers


def _without_their_unit(names: set[str]) -> dict[str, str]:
    """Takes off the `%` or the `/5` that most of them end with."""
    units = Counter(match[1] if (match := UNIT.search(name)) else "" for name in sorted(names))
    unit = max(units, key=units.__getitem__, default="")
    return {name: name.removesuffix(unit).strip().replace("\N{MINUS SIGN}", "-") for name in names}


def read_scores(*sides: list["Row"]) -> None:
    """Turns the rows' labels into numbers, in place."""
    problems = Problems()
    for rows in sides:
        numbers = numbers_in(row.label for row in rows)
        if _may_have_points_for_thousands(numbers):
            row = next(row for row in rows if row.label in numbers and "." in row.label)
            problems.add(f"{row.origin}: the point in {row.label!r} may mark thousands. Save the scores without such.")
        for row in rows:
            if row.label not in numbers:
                advice = f"Correct it, or leave out the rows that have it with {option('--skip-label')}."
                problems.add(f"{row.origin}: the score {row.label[:40]!r} is not a number. {advice}")
        rows[:] = [row._replace(label=numbers.get(row.label)) for row in rows]
    problems.raise_any()


def _may_have_points_for_thousands(numbers: dict[str, float]) -> bool:
    """So it looks if every point has three digits after it, and several numbers in the hundreds have none."""
    with_a_point = [name for name in numbers if "." in name]
    in_the_hundreds = [name for name, number in numbers.items() if "." not in name and 100 <= abs(number) < 1000]
    return bool(with_a_point) and all(map(POINTED_THOUSANDS.fullmatch, with_a_point)) and len(in_the_hundreds) >= 3


def outside_notes(scale: Scale, scores: Sequence[float], which: str) -> Iterator[str]:
    slack = (scale.highest - scale.lowest) / 10
    if outside := sum(not scale.lowest - slack <= score <= scale.highest + slack for score in scores):
        yield (
            f"{which} with a score well outside the model's scale, which runs from {scale.lowest:g} to "
            f"{scale.highest:g}: {outside:,}. No prediction can come near them."
        )


def scale_of(scores: Sequence[float]) -> Scale:
    values = np.array(scores, dtype=float)
    is_whole = bool((values == values.round()).all() and np.ptp(values) < MOST_GRADES)
    return Scale(float(values.min()), float(values.max()), float(values.mean()), float(values.std()) or 1.0, is_whole)


def are_continuous(labels: Sequence[str], rows: int) -> bool:
    """Whole numbers are taken for the codes of classes, unless nearly every row has one of its own."""
    by_label = numbers_in(labels)
    numbers, words = set(by_label.values()), len(labels) - len(by_label)
    if words > len(labels) / 10:  # a few, such as "n/a", do not make the others classes
        return False
    with_a_fraction = sum(number != math.floor(number) for number in numbers)
    if len(numbers) >= MANY_VALUES and with_a_fraction >= len(numbers) / 4:
        return True
    return len(numbers) >= VALUES_OF_A_MEASURE and len(numbers) > 0.75 * rows


def stray_notes(rows: Sequence["Row"]) -> Iterator[str]:
    """A code such as -999 for "no answer" would otherwise pull every prediction towards it."""
    scores = np.array([row.label for row in rows])
    distances = abs(scores - np.median(scores))
    of_the_others = distances[scores != scores[distances.argmax()]]  # a code may be common
    usual_distance = np.quantile(of_the_others, 0.95) if len(of_the_others) else 0
    strays = np.flatnonzero(distances > STRAY_FROM * usual_distance)
    if usual_distance and len(strays):
        first = rows[strays[0]]
        yield (
            f"Scores that lie far from the others, and so weigh heavily: {len(strays):,}, first {first.label:g} at "
            f"{first.origin}. If that is a typo or a code, fix it or use {option('--skip-label')}={first.label:g}."
        )
