"""An export's README."""

import json
from typing import Any

from rungway.trainer.card import quoted
from rungway.trainer.inference import SavedModel
from rungway.trainer.rungs.table import RUNGS
from rungway.wording import in_turn, percent

CARD = """\
# Text classifier, as `{format}`

{what}

Its {classes} labels are listed in `export.json`. On {rows:,} texts it agreed with the model that it came from
{agreement} of the time.{habits}

## Use it

It needs Python 3.11 or newer, and no network. Run these from this folder.

```sh
pip install -r requirements.txt
{usage}"""

ONNX = """\
printf '{line}\\n' | python predict.py
```

`predict.py` reads a text a line, and prints a JSON object a line, with `prediction` and `confidence`. For texts with
line breaks, add `--json` and write each as JSON. `--probabilities` adds that of every label. An empty line gets a
`prediction` of null. So does a line that cannot be read, with an `error`, and the exit code is then 1.

```python
from predict import Model

model = Model()
print(model.answer({row}))
```
"""

TRANSFORMERS = """\
```

```python
from transformers import pipeline

classify = pipeline("text-classification", ".", trust_remote_code=True)
print(classify([{row}]))
```

`trust_remote_code` lets transformers run `modeling_pooled.py` from this folder. That file holds the pooling, the
calibration and the decision rule, which the library's own classes lack. Give the pipeline a folder on disk.
"""


def export_card(saved: SavedModel, about: dict[str, Any], found: dict[str, Any]) -> str:
    inputs, parts = about["inputs"], [part.spec.to_json() for part in saved.parts.values()]
    columns = [*inputs["text_columns"], *([] if inputs["pair_column"] is None else [inputs["pair_column"]])]
    cells = [f"Text {number + 1}" for number in range(len(columns))] if columns[1:] else ["Your text here"]
    usage = TRANSFORMERS if found["format"] == "transformers" else ONNX
    habits = [
        "Its probabilities are calibrated." * saved.spec.is_shipped,
        f"It takes {in_turn([quoted([name]) for name in columns])}, in that order." * bool(columns[1:]),
        "A text gets a list of labels, which may be empty." * (not saved.task.labels_compete),
        f"Its decision rule is built in: {_flags(saved.spec.to_json()['asked'])}." if about["rule"] else "",
        "So its answer need not be the likeliest label."
        * bool(saved.spec.rule and saved.spec.rule.cutoffs and saved.task.labels_compete),
        "When `abstained` is true, the label is only its best guess." * bool(saved.spec.abstention),
    ]
    what = [RUNGS[part["rung"]].about.format(name=(part["model"] or {}).get("name")) for part in parts]
    return CARD.format(
        **found | {"agreement": percent(found["agreement"])},
        what="It is a blend of these parts:\n\n- " * bool(what[1:]) + "\n- ".join(what),
        classes=len(about["labels"]),
        habits="".join(f"\n{sentence}" for sentence in habits if sentence),
        usage=usage.format(line="\\t".join(cells), row=json.dumps(cells if cells[1:] else cells[0])),
    )


def _flags(asked: dict[str, Any]) -> str:
    return quoted([f"{key}: {value}" for key, value in asked.items()])
