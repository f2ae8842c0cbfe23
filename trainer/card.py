"""The model card: what the model is, how it scored, and the few lines that load it without Rungway."""

from typing import Any

from trainer.rungs.table import RUNGS
from trainer.spec import ModelRef

CARD = """\
---
pipeline_tag: text-classification
---

# Text classifier: {rung}

{what} Its {classes} labels are listed in `classifier.json`.

| Test rows | Accuracy | Macro F1 | Calibration error |
|---|---|---|---|
| {rows:,} | {accuracy:.4f} | {macro_f1:.4f} | {calibration_error:.4f} |

These are the scores of cell `{cell}`, which trained this model on {train:,} rows; its validation and test rows were
held out. They say little about text unlike that data. Data SHA-256: `{data}`.

## Load it without Rungway

Needs {needs}. Run it from this folder, or change `folder`.

```python
{code}
```
"""

ENCODER_USAGE = """\
import json, torch
from pathlib import Path
{imports}from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

folder, texts = Path("."), ["Your text here"]
labels, head = json.loads((folder / "classifier.json").read_bytes())["labels"], load_file(folder / "head.safetensors")
tokenizer = AutoTokenizer.from_pretrained({source})
encoder = AutoModel.from_pretrained({source}, dtype=torch.float32)
{adapter}batch = tokenizer(texts, padding=True, truncation=True, max_length={max_length}, return_tensors="pt")
with torch.no_grad():
    hidden, mask = encoder.eval()(**batch).last_hidden_state, batch["attention_mask"].unsqueeze(-1)
probabilities = ((hidden * mask).sum(1) / mask.sum(1) @ head["weight"].T + head["bias"]).softmax(1)
print([labels[i] for i in probabilities.argmax(1)])"""


def model_card(record: dict[str, Any], test: dict[str, Any]) -> str:
    rung = RUNGS[record["rung"]]
    needs, code = rung.module.usage(record)
    return CARD.format(
        **test,
        rung=rung.name,
        what=rung.about.format(name=(record["model"] or {}).get("name")),
        classes=len(test["per_class"]),
        cell=record["cell"],
        train=record["rows"]["train"],
        data=record.get("data_sha256"),
        needs=needs,
        code=code,
    )


def encoder_usage(record: dict[str, Any], source: str = "", imports: str = "", adapter: str = "") -> str:
    """Without a `source`, the code loads the run's base model."""
    model = ModelRef(**record["model"])
    base = repr(model.name) + ("" if model.is_folder else f", revision={model.revision!r}")
    return ENCODER_USAGE.format(
        imports=imports, source=source or base, adapter=adapter, max_length=record["max_length"]
    )
