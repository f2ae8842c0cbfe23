"""A rung's model card: what the model is, and how it scored."""

from collections.abc import Iterator, Sequence
from typing import Any

from .rungs.table import RUNGS
from .runtime.model_spec import MULTI_LABEL, ModelSpec

CARD = """\
# Text classifier: {rung}

{what} Its {classes} labels are listed in `classifier.json`.{habits}

| Test rows | {first_metric} | Macro F1 | Calibration error |
|---|---|---|---|
| {rows:,} | {first_score:.4f} | {macro_f1:.4f} | {calibration_error:.4f} |

These are the scores of cell `{cell}`, which trained this model on {train:,} rows; its validation and test rows were
held out. They say little about text unlike that data. Data SHA-256: `{data}`.
"""


def model_card(spec: ModelSpec, record: dict[str, Any], test: dict[str, Any]) -> str:
    return CARD.format(
        **test,
        rung=spec.rung,
        what=what_it_is(spec),
        habits="".join(f"\n\n{sentence}" for sentence in habits(spec)),
        first_metric="Micro F1" if "micro_f1" in test else "Accuracy",
        first_score=test.get("micro_f1", test["accuracy"]),
        classes=len(spec.labels),
        cell=record["cell"],
        train=record["rows"]["train"],
        data=record.get("data_sha256"),
    )


def what_it_is(spec: ModelSpec) -> str:
    return RUNGS[spec.rung].about.format(name=spec.encoder.model.name if spec.encoder else None)


def habits(spec: ModelSpec) -> Iterator[str]:
    columns, pair_column = spec.inputs.text_columns, spec.inputs.pair_column
    if len(columns) > 1:
        yield f"Its text is the columns {quoted(columns)}, in that order, one on each line, less any that is empty."
    if pair_column is not None:
        yield f"It takes pairs, whose second text was in the column {quoted([pair_column])}."
    if spec.task == MULTI_LABEL:
        yield "A text gets every label whose probability reaches its threshold, which was chosen on held-out rows."
    elif spec.thresholds:
        yield "Its answer favours the rare labels: it is the likeliest once each probability is divided by its divisor."


def quoted(names: Sequence[str]) -> str:
    """Writes them as code, so that no name is read as Markdown or HTML."""
    return ", ".join(f"`{' '.join(name.replace('`', ' ').split())}`" for name in names)
