"""The rows that belong to no class. No model learns from them: they show whether it turns such texts away."""

import numpy as np

from rungway.data.errors import DataError
from rungway.data.labels import spelling_key
from rungway.data.rows import Row
from rungway.data.settings import DataSettings
from rungway.spelling import option


def take_unknown(
    source: str, settings: DataSettings, train: list[Row], held: dict[str, list[Row]]
) -> dict[str, list[Row]]:
    """Removes the unknown rows from `train` and `held`, in place, and gives them by side."""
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

    texts = list(dict.fromkeys(row.input for row in unknown["train"]))
    test_count = 0 if has_own_test else round(settings.test_fraction * len(texts))
    order = np.random.default_rng(settings.split_seed).permutation(len(texts))
    test_texts = {texts[position] for position in order[:test_count]}
    return {
        "train": [row for row in unknown["train"] if row.input not in test_texts],
        "validation": unknown["validation"],
        "test": [row for row in unknown["train"] if row.input in test_texts] + unknown["test"],
    }
