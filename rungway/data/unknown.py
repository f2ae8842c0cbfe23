"""The rows that belong to no class. No model learns from them: they show whether it turns such texts away."""

import numpy as np

from rungway.data.errors import DataError
from rungway.data.labels import spelling_key
from rungway.data.rows import Row
from rungway.data.settings import DataSettings


def take_unknown(settings: DataSettings, train: list[Row], held: dict[str, list[Row]]) -> dict[str, list[Row]]:
    """Takes them out of the sides, in place, and gives those of `train`, `validation` and `test`."""
    if (label := settings.unknown_label) is None:
        return {}
    sides = {"train": train, **held}
    found = {side: [row for row in rows if row.label == label] for side, rows in sides.items()}
    if not any(found.values()):
        alike = {row.label for rows in sides.values() for row in rows if spelling_key(row.label) == spelling_key(label)}
        hint = "".join(f" There is {each!r}." for each in sorted(alike))
        raise DataError(f"{settings.train}: no row has the label {label!r}, which --unknown-label names.{hint}")
    has_own_test = bool(held["test"])
    for side, rows in sides.items():
        rows[:] = (row for row in rows if row.label != label)
        if found[side] and not rows and side != "validation":
            raise DataError(f"{settings.train}: every {side} row has the unknown label, {label!r}. Add other rows.")
    texts = list(dict.fromkeys(row.input for row in found["train"]))
    count = 0 if has_own_test else round(settings.test_fraction * len(texts))
    tested = {texts[at] for at in np.random.default_rng(settings.split_seed).permutation(len(texts))[:count]}
    return {
        "train": [row for row in found["train"] if row.input not in tested],
        "validation": found["validation"],
        "test": [row for row in found["train"] if row.input in tested] + found["test"],
    }
