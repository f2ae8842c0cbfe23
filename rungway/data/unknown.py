"""The rows that belong to no class. No model learns from them: they show whether it turns such texts away."""

from collections.abc import Callable
from itertools import compress

import numpy as np

from rungway.data.errors import DataError
from rungway.data.labels import spelling_key
from rungway.data.near_copies import Numbers
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.spelling import option


def take_unknown(
    source: str,
    settings: DataSettings,
    train: list[Row],
    held: dict[str, list[Row]],
    families_in: Callable[[list[Row]], Numbers],
) -> dict[str, list[Row]]:
    """Removes the unknown rows from `train` and `held`, in place, and gives them by side.

    Those that were picked can show nothing, and are a side of their own.
    """
    label = settings.unknown_label
    if label is None:
        return {}
    sides = {"train": train, **held}
    unknown = {side: [row for row in rows if row.label == label] for side, rows in sides.items()}
    if not any(unknown.values()):
        labels = {row.label for rows in sides.values() for row in rows}
        alike = sorted(other for other in labels if spelling_key(other) == spelling_key(label))
        hint = "".join(f" There is {other!r}." for other in alike)
        raise DataError(f"{source}: no row has the label {label!r}, which {option('--unknown-label')} names.{hint}")

    has_own_test = bool(held["test"])
    for side, rows in sides.items():
        rows[:] = [row for row in rows if row.label != label]
        if unknown[side] and not rows and side != "validation":
            raise DataError(f"{source}: every {side} row has the unknown label, {label!r}. Add other rows.")

    of_the_file = [row for row in unknown["train"] if not row.only_trains]
    picked = [row for row in unknown["train"] if row.only_trains]
    families = families_in(of_the_file)
    has_test_rows_to_carve = not (has_own_test or settings.group_column)
    shuffled = np.random.default_rng(settings.split_seed).permutation(np.unique(families))
    test_count = round(settings.test_fraction * len(shuffled)) if has_test_rows_to_carve else 0
    is_tested = np.isin(families, shuffled[:test_count])
    return {
        "train": list(compress(of_the_file, ~is_tested)),
        "validation": unknown["validation"],
        "test": [*compress(of_the_file, is_tested), *unknown["test"]],
        **({"picked": picked} if picked else {}),
    }
