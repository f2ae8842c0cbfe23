"""What a model's folder holds for its readers: the card, and a script that loads the model without Rungway."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .bundle import bundle
from .model_files import CARD_FILE, MODEL_FILE, SCRIPT_FILE
from .rungs.table import RUNGS
from .runtime.inputs import Inputs
from .runtime.model_spec import MULTI_LABEL, ModelSpec

SCRIPT_MODULE = f"{__package__}.standalone.predict"

RUNG_CARD = """\
# {title}: {rung}

{what} {what_it_gives}{remarks}

{scores}{on_the_labels} Data SHA-256: `{data}`.
"""
TESTED = """\
{table}

These are the scores of cell `{cell}`, which trained this model on {train:,} rows; its validation and test rows were
held out. They say little about text unlike that data."""
UNTESTED = "It was trained on all {train:,} rows, so it has no score of its own. Its run has a cross-validated one."

HEADINGS = {
    "accuracy": "Accuracy",
    "micro_f1": "Micro F1",
    "macro_f1": "Macro F1",
    "calibration_error": "Calibration error",
    "mae": "MAE",
    "spearman": "Spearman",
    "kappa": "Quadratic kappa",
}

WITHOUT_RUNGWAY = """
## Load it without Rungway

It needs Python 3.11 or newer. Run these from this folder.

```sh
pip install {packages}
{usage}
`predict.py` is a program, so run it only if you trust whoever gave you this folder. Rungway itself never runs it.
"""

SCRIPT_USAGE = """\
printf '{line}\\n' | python predict.py
```

`predict.py` reads a text a line, and prints a JSON object a line, with {keys}. For texts with
line breaks, add `--json` and write each as JSON. An empty line gets a `prediction` of null. So does a line that cannot
be read, with an `error`, and the exit code is then 1.

{flags}

```python
from predict import Model

model = Model()
print(model.answer({row}))  # `answers` takes a list, and is faster for each text
```
"""
"""It begins inside a block of shell commands, after the one that installs the packages."""


def write_rung_card(folder: Path, spec: ModelSpec, record: Mapping[str, Any], test: Mapping[str, Any] | None) -> None:
    train = record["rows"]["train"]
    if test:
        scores = TESTED.format(table=scores_table(test), cell=record["cell"], train=train)
    else:
        scores = UNTESTED.format(train=train)
    card = RUNG_CARD.format(
        title=title_of(spec),
        rung=spec.rung,
        what=what_it_is(spec),
        what_it_gives=what_it_gives(spec, MODEL_FILE),
        remarks=as_paragraphs(remarks_on(spec)),
        scores=scores,
        on_the_labels=on_model_labels(record.get("model_labels")),
        data=record.get("data_sha256"),
    )
    write_card_and_script(folder, card, spec, [spec.rung])


def on_model_labels(model_labels: Mapping[str, Any] | None) -> str:
    """Gives the sentences that follow a card's scores, after a space."""
    if not model_labels:
        return ""
    words = f" Of its data, {model_labels['rows']:,} rows are model-labelled, by {quoted([model_labels['teacher']])}."
    if model_labels["scores_are_agreement"]:
        return f"{words} Its scores are agreement with that teacher, and do not say how often either is right."
    return f"{words} The rows that score it are not."


def write_card_and_script(folder: Path, card: str, spec: ModelSpec, rungs: Iterable[str]) -> None:
    """Ends the card with how to use the script, which can load the parts that these rungs trained."""
    script = bundle([*(RUNGS[rung].standalone_module for rung in rungs), SCRIPT_MODULE])
    (folder / SCRIPT_FILE).write_text(script.code, encoding="utf-8")
    section = WITHOUT_RUNGWAY.format(packages=" ".join(script.packages), usage=script_usage(spec))
    (folder / CARD_FILE).write_text(card + section, encoding="utf-8")


def script_usage(spec: ModelSpec) -> str:
    keys, flags = "`prediction`, `low` and `high`", "`--explain` adds the words that moved the answer most."
    if spec.scale is None:
        keys = "`prediction` and `confidence`"
        flags += " `--probabilities` adds that of every label, and `--top N` those of the N most likely."
    line = "\\t".join(_example_cells(spec.inputs))
    return SCRIPT_USAGE.format(line=line, row=example_row(spec.inputs), keys=keys, flags=flags)


def example_row(inputs: Inputs) -> str:
    """Gives an example of the model's input, as Python source."""
    cells = _example_cells(inputs)
    return json.dumps(cells if len(cells) > 1 else cells[0])


def _example_cells(inputs: Inputs) -> list[str]:
    if len(inputs.columns) == 1:
        return ["Your text here"]
    return [f"Text {number}" for number in range(1, len(inputs.columns) + 1)]


def scores_table(test: Mapping[str, Any], heading: str = "Test rows") -> str:
    metrics = [metric for metric in HEADINGS if test.get(metric) is not None]
    if "micro_f1" in metrics:  # with several labels, accuracy asks for all of them to be right
        metrics.remove("accuracy")
    lines = [
        [heading, *(HEADINGS[metric] for metric in metrics)],
        ["---"] * (len(metrics) + 1),
        [f"{test['rows']:,}", *(f"{test[metric]:.4f}" for metric in metrics)],
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def what_it_gives(spec: ModelSpec, description_file: str) -> str:
    if spec.scale is None:
        return f"Its {len(spec.labels)} labels are listed in `{description_file}`."
    gives = f"It gives a score from {spec.scale.lowest:g} to {spec.scale.highest:g}"
    if spec.thresholds is None:
        return f"{gives}. Too few rows were held out to measure its errors, so `low` and `high` are null."
    return f"{gives}, with a 90% interval from `low` to `high` that was set on held-out rows."


def title_of(spec: ModelSpec) -> str:
    return "Text scorer" if spec.scale else "Text classifier"


def what_it_is(spec: ModelSpec) -> str:
    return RUNGS[spec.rung].about.format(name=spec.encoder.model.name if spec.encoder else None)


def remarks_on(spec: ModelSpec) -> Iterator[str]:
    """Says where the model differs from one that takes a text and gives its most likely label."""
    columns = spec.inputs.text_columns
    if len(columns) > 1:
        yield f"Its text is the columns {quoted(columns)}, in that order, one on each line, less any that is empty."
    if spec.inputs.pair_column is not None:
        yield f"It takes pairs, whose second text was in the column {quoted([spec.inputs.pair_column])}."
    if spec.encoder:
        yield spec.encoder.in_words()
    if spec.task == MULTI_LABEL:
        yield "A text gets every label whose probability reaches its threshold, which was chosen on held-out rows."
    elif spec.thresholds and spec.scale is None:
        yield "Its answer favours rare labels: it is the most likely once each probability is divided by its divisor."


def as_paragraphs(sentences: Iterable[str]) -> str:
    return "".join(f"\n\n{sentence}" for sentence in sentences)


def quoted(names: Sequence[str]) -> str:
    """Writes them as code, so that no name is read as Markdown or HTML."""
    on_one_line = (" ".join(name.replace("`", " ").split()) for name in names)
    return ", ".join(f"`{name}`" for name in on_one_line)
