"""The values that a sweep tries, and the grid or the seeded sample over them."""

import itertools
import math
import random
import re
from collections.abc import Mapping

MOST_TRIALS = 1000
RANGE = re.compile(r"(log:)?\s*([-+]?[\d.]+?(?:e[-+]?\d+)?)\s*\.\.\s*([-+]?\d[\d.]*(?:e[-+]?\d+)?)", re.IGNORECASE)

Trial = dict[str, str]


def choose_trials(values: Mapping[str, list[str]], samples: int | None, seed: int) -> list[Trial]:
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
