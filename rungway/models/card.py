"""The shipped model's card."""

from collections.abc import Iterator
from typing import Any

from rungway.trainer.blend import PARTS_FOLDER
from rungway.trainer.card import deciding_code, habits, quoted
from rungway.trainer.inference import SavedModel
from rungway.trainer.objectives import FLOOR
from rungway.trainer.rungs.table import RUNGS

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
MULTI_LABEL_CUTOFFS = """\
cutoffs = about["rule"]["cutoffs"]
about["thresholds"] = list(map(cutoffs.get, about["labels"], about["thresholds"]))"""
ONE_CUTOFF = """\
[(label, cutoff)] = about["rule"]["cutoffs"].items()
at, scores = about["labels"].index(label), probabilities / np.array(about["divisors"] or 1)
scores[:, at] = np.where(probabilities[:, at] >= cutoff, np.inf, -np.inf)
print([about["labels"][i] for i in scores.argmax(1)])"""


def ship_card(saved: SavedModel, evidence: dict[str, Any]) -> str:
    about, test, needs, rows = saved.about, evidence["test"], dict[str, None](), []
    code = ["import numpy as np, scipy\n\nparts = []"]
    for part in about["parts"]:
        its_own = saved.parts[part["folder"]].about | {"auto_class": part["auto_class"]}
        rung = RUNGS[its_own["rung"]]
        packages, own = rung.module.usage(its_own)
        needs |= dict.fromkeys(packages.replace(" and ", ", ").split(", "))
        own = own.replace('Path(".")', f'Path("{PARTS_FOLDER}/{part["folder"]}")').removesuffix(deciding_code(its_own))
        code.append(f"{own}parts.append(np.asarray(probabilities))")
        what = rung.about.format(name=(its_own["model"] or {}).get("name"))
        rows.append(f"| `{part['folder']}` | {part['weight']:.3f} | {what} |")
    logits, activation = f"np.log(p.clip({FLOOR}))", 'softmax(logits + about["bias"], axis=1)'
    if about["thresholds"]:
        logits, activation = f"scipy.special.logit(p.clip({FLOOR}, 1 - {FLOOR}))", 'expit(logits + about["bias"])'
    code.append(BLENDING.format(logits=logits, activation=activation, deciding=_deciding(about)))
    return CARD.format(
        **test,
        classes=len(about["labels"]),
        habits="".join(f"\n\n{sentence}" for sentence in [*habits(about), *_rule(about, evidence)]),
        parts="\n".join(rows),
        first_metric="Micro F1" if "micro_f1" in test else "Accuracy",
        first_score=test.get("micro_f1", test["accuracy"]),
        data=evidence["data_sha256"],
        needs=", ".join(needs | {"scipy": None}),
        code="\n\n".join(code),
    )


def _rule(about: dict[str, Any], evidence: dict[str, Any]) -> Iterator[str]:
    if rule := evidence["rule"]:
        shortfall = f" {rule['shortfall']}" if rule["shortfall"] else ""
        yield f"By its decision rule, on the test rows, it {quoted([rule['text']])}.{shortfall}"
    if (about["rule"] or {}).get("abstention"):
        yield (
            "The scores and the code below give its best guess for every text. It abstains in `rungway predict`, in "
            "`rungway.Classifier.answers`, and in what `rungway export` writes."
        )


def _deciding(about: dict[str, Any]) -> str:
    if not (about["rule"] or {}).get("cutoffs"):
        return deciding_code(about)
    return f"{MULTI_LABEL_CUTOFFS}\n{deciding_code(about)}" if about["thresholds"] else ONE_CUTOFF
