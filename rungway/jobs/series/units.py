"""The units of a series: a sweep's trials, or a map's items. A unit is known by its values, not by its position."""

import hashlib
import itertools
import json
import math
import random
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rungway.data.decoding import read_text
from rungway.data.reading import open_source
from rungway.data.table import ReadOptions, as_text
from rungway.errors import ConfigError
from rungway.settings.schema import Sweep
from rungway.trainer.recipe import AskedRecipe

MOST_ITEMS = 1_000_000
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

Values = dict[str, str]
Units = dict[str, Values]
"""Each unit's values by its id, in order."""
MOST_TRIALS = 1000
RANGE = re.compile(r"(log:)?\s*([-+]?[\d.]+?(?:e[-+]?\d+)?)\s*\.\.\s*([-+]?\d[\d.]*(?:e[-+]?\d+)?)", re.IGNORECASE)


def digest(*things: object) -> str:
    return hashlib.sha256(json.dumps(things, sort_keys=True, default=str).encode()).hexdigest()


def settings_in(line: str) -> list[str]:
    """Splits a line at its spaces, except for those beside a comma, an equals sign or a range's dots."""
    return re.sub(r"\s*(,|=|\.\.)\s*", r"\1", line).split()


def parse_values(settings: list[str]) -> dict[str, str] | None:
    """Reads settings written as `NAME=A,B`. None leaves the values to rungway.yaml."""
    pairs = [setting.partition("=") for setting in settings]
    if wrong := [name for name, found, choices in pairs if not (name and found and choices)]:
        raise ConfigError(f"sweep: {wrong[0]!r} should be written NAME=A,B or NAME=LOW..HIGH.")
    values = {name.strip().removeprefix("recipe."): choices for name, _, choices in pairs}
    if len(values) < len(pairs):
        raise ConfigError("sweep: a name is set twice. Give all of its values at once, as in NAME=A,B.")
    return values or None


def trials_of(sweep: Sweep) -> Units:
    if not sweep.values:
        raise ConfigError("A sweep needs values to try: --set NAME=A,B or sweep.values in rungway.yaml.")
    try:
        trials = choose_trials(sweep.values, sweep.samples, sweep.seed)
    except ValueError as error:
        raise ConfigError(f"sweep: {error}.") from None
    return {f"trial-{digest(trial)[:8]}": trial for trial in trials}


def recipe_for(base: AskedRecipe, values: Values) -> AskedRecipe:
    if unknown := [name for name in values if name not in asdict(base)]:
        raise ConfigError(f"sweep: {unknown[0]} is not a recipe setting. They are {', '.join(asdict(base))}.")
    try:
        return TypeAdapter(AskedRecipe).validate_python(asdict(base) | values)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ").partition(", unable to")[0]
        where = f"{problem['loc'][0]}={problem['input']}: " if problem["loc"] else ""
        raise ConfigError(f"sweep: {where}{cause}.") from None


def is_range(source: str) -> bool:
    return re.fullmatch(r"\d{1,15}(:\d{1,15}(:[1-9]\d{0,14})?)?", source) is not None


def items_of(source: str, argv: list[str], encoding: str | None) -> Units:
    """`N` or `START:STOP[:STEP]` as in Python's range, a .txt file with one item on each line, or a table."""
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
        seen[name := digest(row)[:16]] += 1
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
    grid = math.inf if ranged else math.prod(len(set(choices)) for choices in values.values())
    if (count := min(samples or grid, grid)) > MOST_TRIALS:
        raise ValueError(f"that is {count:,} trials, and a sweep takes at most {MOST_TRIALS:,}. Draw samples")
    if samples is None:
        choices = map(dict.fromkeys, values.values())
        return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*choices)]
    rng, trials = random.Random(seed), dict[tuple[str, ...], None]()
    for _ in range(100 * MOST_TRIALS):  # a short range of whole numbers may hold fewer than are asked for
        trials[tuple(_draw(rng.choice(values[name]), rng) for name in sorted(values))] = None
        if len(trials) == count:
            break
    return [{name: chosen[sorted(values).index(name)] for name in values} for chosen in trials]


def _draw(choice: str, rng: random.Random) -> str:
    if not (match := RANGE.fullmatch(choice)):
        return choice
    low, high = float(match[2]), float(match[3])
    if not (0 if match[1] else -math.inf) < low < high < math.inf:
        raise ValueError(f"the range {choice} must rise{', from above 0' if match[1] else ''}")
    whole = all(re.fullmatch(r"[-+]?\d+", end) for end in match.group(2, 3))
    if match[1]:
        drawn = math.exp(rng.uniform(math.log(low), math.log(high)))
        return str(round(drawn)) if whole else f"{drawn:.3g}"
    return str(rng.randint(int(low), int(high))) if whole else f"{rng.uniform(low, high):.3g}"
