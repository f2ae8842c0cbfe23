"""The units of a series: a sweep's trials, or a map's items. A unit is known by its values, not by its position."""

import itertools
import math
import random
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from rungway.data.decoding import read_text
from rungway.data.reading import open_source
from rungway.data.table import ReadOptions, as_text
from rungway.errors import ConfigError
from rungway.jobs.large_inputs import digest_of
from rungway.settings.schema import Sweep
from rungway.spelling import option

MOST_ITEMS = 1_000_000
MOST_TRIALS = 1000
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
RANGE = re.compile(r"(log:)?\s*([-+]?[\d.]+?(?:e[-+]?\d+)?)\s*\.\.\s*([-+]?\d[\d.]*(?:e[-+]?\d+)?)", re.IGNORECASE)

Values = dict[str, str]
Units = dict[str, Values]
"""Each unit's values by its id, in order."""


def digest(*things: object) -> str:
    return digest_of(things)


def settings_in(line: str) -> list[str]:
    """Splits a line at its spaces, except for those beside a comma, an equals sign or a range's dots."""
    return re.sub(r"\s*(,|=|\.\.)\s*", r"\1", line).split()


def parse_values(settings: list[str]) -> dict[str, str] | None:
    """Reads settings written as `NAME=A,B`. None leaves the values to rungway.yaml."""
    values = {}
    for setting in settings:
        name, _, choices = setting.partition("=")
        if not (name and choices):
            raise ConfigError(f"sweep: {name!r} should be written NAME=A,B or NAME=LOW..HIGH.")
        values[name.strip().removeprefix("recipe.")] = choices
    if len(values) < len(settings):
        raise ConfigError("sweep: a name is set twice. Give all of its values at once, as in NAME=A,B.")
    return values or None


def trials_of(sweep: Sweep) -> Units:
    if not sweep.values:
        raise ConfigError(
            f"A sweep needs values to try: {option('--set', 'NAME=A,B')} or sweep.values in rungway.yaml."
        )
    try:
        trials = choose_trials(sweep.values, sweep.samples, sweep.seed)
    except ValueError as error:
        raise ConfigError(f"sweep: {error}.") from None
    return {f"trial-{digest(trial)[:8]}": trial for trial in trials}


def is_range(source: str) -> bool:
    return re.fullmatch(r"\d{1,15}(:\d{1,15}(:[1-9]\d{0,14})?)?", source) is not None


def items_of(source: str, argv: list[str], encoding: str | None) -> Units:
    """Takes `N` or `START:STOP[:STEP]` as in Python's range, a .txt file with one item on each line, or a table."""
    if is_range(source):
        numbers = range(*map(int, source.split(":")))
        _check_count(len(numbers), source)
        return {str(number): {"item": str(number)} for number in numbers}
    if re.fullmatch(r"\d+(\.\.|-)\d+", source):
        raise ConfigError(f"--items {source}: write a range as START:STOP, which leaves out STOP.")
    rows = _rows_of(source, names_in(argv), encoding)
    _check_count(len(rows), source)
    units: Units = {}
    seen: Counter[str] = Counter()
    for row in rows:
        name = digest(row)[:16]
        seen[name] += 1
        units[name if seen[name] == 1 else f"{name}-{seen[name]}"] = row
    return units


def fill_in(argv: list[str], values: Values) -> list[str]:
    """Only known names are replaced, and each word stays one argument whatever the value holds."""
    return [PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word) for word in argv]


def names_in(argv: list[str]) -> set[str]:
    return {name for word in argv for name in PLACEHOLDER.findall(word)}


def _rows_of(source: str, names: set[str], encoding: str | None) -> list[Values]:
    if source.lower().endswith(".txt"):
        lines = re.split(r"\r\n|\r|\n", read_text(Path(source)))
        return [{"item": line} for line in lines if line.strip()]
    shards = open_source(source, ReadOptions(names, encoding=encoding)).tables("train")
    parts = (part for shard in shards for part in shard.parts())
    return [
        {name.strip(): as_text(cell) for name, cell in zip(part.columns, row, strict=True)}
        for part in parts
        for row in part.rows
    ]


def _check_count(count: int, source: str) -> None:
    if not 0 < count <= MOST_ITEMS:
        raise ConfigError(f"{source} has {count:,} items, and a map takes 1 to {MOST_ITEMS:,}.")


def choose_trials(values: Mapping[str, list[str]], samples: int | None, seed: int) -> list[Values]:
    """More samples with the same seed begin with the same trials. Raises ValueError."""
    ranged = [name for name, choices in values.items() if any(map(RANGE.fullmatch, choices))]
    if ranged and samples is None:
        raise ValueError(f"{ranged[0]} is a range, which has no grid. Say how many samples to draw")
    grid_size = math.inf if ranged else math.prod(len(set(choices)) for choices in values.values())
    count = min(samples or grid_size, grid_size)
    if count > MOST_TRIALS:
        raise ValueError(f"that is {count:,} trials, and a sweep takes at most {MOST_TRIALS:,}. Draw samples")
    if samples is None:
        distinct_choices = [dict.fromkeys(choices) for choices in values.values()]
        return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*distinct_choices)]
    return _sample(values, int(count), random.Random(seed))


def _sample(values: Mapping[str, list[str]], count: int, rng: random.Random) -> list[Values]:
    trials: dict[tuple[str, ...], Values] = {}
    for _ in range(100 * MOST_TRIALS):  # a short range of whole numbers may hold fewer than are asked for
        # The draws go by sorted names, so that the order in which they were typed changes no trial.
        drawn = {name: _draw(rng.choice(values[name]), rng) for name in sorted(values)}
        trials[tuple(drawn.values())] = {name: drawn[name] for name in values}
        if len(trials) == count:
            break
    return list(trials.values())


def _draw(choice: str, rng: random.Random) -> str:
    match = RANGE.fullmatch(choice)
    if match is None:
        return choice
    is_log = bool(match[1])
    low, high = float(match[2]), float(match[3])
    floor = 0 if is_log else -math.inf
    if not floor < low < high < math.inf:
        raise ValueError(f"the range {choice} must rise{', from above 0' if is_log else ''}")
    is_whole = all(re.fullmatch(r"[-+]?\d+", end) for end in match.group(2, 3))
    if is_log:
        drawn = math.exp(rng.uniform(math.log(low), math.log(high)))
        return str(round(drawn)) if is_whole else f"{drawn:.3g}"
    return str(rng.randint(int(low), int(high))) if is_whole else f"{rng.uniform(low, high):.3g}"
