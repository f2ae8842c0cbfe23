"""Labels that are scores: stars, grades and similarities."""

import math
import re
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
LARGEST = 1e15
"""A model works in single precision, in which the square of a larger number would be near overflowing."""
MOST_GRADES = 101
"""Whole numbers on a longer scale than that of percentages are counts, and not grades."""
MANY_VALUES = 8
VALUES_OF_A_MEASURE = 20
STRAY_FROM = 10
"""A score is a stray if it is this many times as far from the median as nineteen in twenty are."""


def numbers_in(names: Iterable[str]) -> dict[str, float]:
    """Reads those of a column's cells that are numbers. One plain decimal comma shows that all its commas are such."""
    distinct = set(names)
    has_decimal_commas = any(DECIMAL_COMMA.fullmatch(name) and not THOUSANDS.fullmatch(name) for name in distinct)
    numbers = {}
    for name in distinct:
        plain = name.replace("\N{MINUS SIGN}", "-")
        if has_decimal_commas:
            plain = plain.replace(",", ".")
        elif THOUSANDS.fullmatch(plain):
            plain = plain.replace(",", "")
        if NUMBER.fullmatch(plain) and abs(float(plain)) < LARGEST:
            numbers[name] = float(plain)
    return numbers


def read_scores(*sides: list["Row"]) -> None:
    """Turns the rows' labels into numbers, in place."""
    problems = Problems()
    for rows in sides:
        numbers = numbers_in(row.label for row in rows)
        for row in rows:
            if row.label not in numbers:
                advice = f"{option('--skip-label')} leaves out the rows that have it"
                problems.add(f"{row.origin}: the score {row.label[:40]!r} is not a number; {advice}.")
        rows[:] = [row._replace(label=numbers.get(row.label)) for row in rows]
    problems.raise_any()


def scale_of(scores: Sequence[float]) -> Scale:
    values = np.array(scores, dtype=float)
    is_whole = bool((values == values.round()).all() and np.ptp(values) < MOST_GRADES)
    return Scale(float(values.min()), float(values.max()), float(values.mean()), float(values.std()) or 1.0, is_whole)


def are_continuous(labels: Sequence[str], rows: int) -> bool:
    """Whole numbers are taken for the codes of classes, unless nearly every row has one of its own."""
    numbers = set(numbers_in(labels).values())
    words = len(labels) - len(numbers_in(labels))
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
            f"{first.origin}. If that is a slip or a code, fix it or use {option('--skip-label')}={first.label:g}."
        )
