"""The shipped model's card."""

from typing import Any

from rungway_core.shipping.sources import Source
from trainer.blend import PARTS_FOLDER
from trainer.card import deciding_code, habits
from trainer.objectives import FLOOR
from trainer.rungs.table import RUNGS

CARD = """\
# Text classifier

It adds up the log-probabilities of its parts, with weights that were fitted on held-out rows and calibrate it. Its
{classes} labels are listed in `classifier.json`.{habits}

| Part | Weight | What it is |
|---|---|---|
{parts}

| Test rows | {first_metric} | Macro F1 | Calibration error |
|---|---|---|---|
| {rows:,} | {first_score:.4f} | {macro_f1:.4f} | {calibration_error:.4f} |

These are this folder's own scores, on rows that trained nothing and chose nothing. They say little about text unlike
that data. `evidence.json` has what it was chosen from. Data SHA-256: `{data}`.

## Load it without Rungway

Needs {needs}. Run it from this folder.

```python
{code}
```
"""

BLENDING = """\
about = json.loads(Path("classifier.json").read_bytes())
logits = sum(part["weight"] * {logits} for part, p in zip(about["parts"], parts))
probabilities = scipy.special.{activation}
{deciding}"""


def ship_card(about: dict[str, Any], evidence: dict[str, Any], sources: list[Source]) -> str:
    test, needs, rows = evidence["test"], dict[str, None](), []
    code = ["import numpy as np, scipy\n\nparts = []"]
    for source, part in zip(sources, about["parts"], strict=True):
        rung = RUNGS[source.about["rung"]]
        packages, own = rung.module.usage(source.about)
        needs |= dict.fromkeys(packages.replace(" and ", ", ").split(", "))
        own = own.replace('Path(".")', f'Path("{PARTS_FOLDER}/{source.folder}")')
        own = own.removesuffix(deciding_code(source.about))
        code.append(f"{own}parts.append(np.asarray(probabilities))")
        what = rung.about.format(name=(source.about["model"] or {}).get("name"))
        rows.append(f"| `{source.folder}` | {part['weight']:.3f} | {what} |")
    logits, activation = f"np.log(p.clip({FLOOR}))", 'softmax(logits + about["bias"], axis=1)'
    if about["thresholds"]:
        logits, activation = f"scipy.special.logit(p.clip({FLOOR}, 1 - {FLOOR}))", 'expit(logits + about["bias"])'
    code.append(BLENDING.format(logits=logits, activation=activation, deciding=deciding_code(about)))
    return CARD.format(
        **test,
        classes=len(about["labels"]),
        habits="".join(f"\n\n{sentence}" for sentence in habits(about)),
        parts="\n".join(rows),
        first_metric="Micro F1" if "micro_f1" in test else "Accuracy",
        first_score=test.get("micro_f1", test["accuracy"]),
        data=evidence["data_sha256"],
        needs=", ".join(needs | {"scipy": None}),
        code="\n\n".join(code),
    )
