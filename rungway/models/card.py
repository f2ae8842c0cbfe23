"""The shipped model's card."""

from collections.abc import Iterator
from pathlib import Path

from rungway.models.evidence import Evidence
from rungway.trainer.card import habits, quoted, what_it_is
from rungway.trainer.model_files import CARD_FILE
from rungway.trainer.runtime.model_spec import ModelSpec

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
"""


def write_card(folder: Path, spec: ModelSpec, parts: dict[str, ModelSpec], evidence: Evidence) -> None:
    test = evidence["test"]
    rows = [f"| `{part.folder}` | {part.weight:.3f} | {what_it_is(parts[part.folder])} |" for part in spec.parts]
    card = CARD.format(
        **test,
        classes=len(spec.labels),
        habits="".join(f"\n\n{sentence}" for sentence in [*habits(spec), *_rule(spec, evidence)]),
        parts="\n".join(rows),
        first_metric="Micro F1" if "micro_f1" in test else "Accuracy",
        first_score=test.get("micro_f1", test["accuracy"]),
        data=evidence["data_sha256"],
    )
    (folder / CARD_FILE).write_text(card, encoding="utf-8")


def _rule(spec: ModelSpec, evidence: Evidence) -> Iterator[str]:
    if rule := evidence["rule"]:
        shortfall = f" {rule['shortfall']}" if rule["shortfall"] else ""
        yield f"By its decision rule, on the test rows, it {quoted([rule['text']])}.{shortfall}"
    if spec.abstention:
        yield "The scores below count its best guess for every text, also where it abstains."
