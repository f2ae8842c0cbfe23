"""The model card: what the model is, how it scored, and the few lines that load it without Rungway."""

from collections.abc import Iterator
from typing import Any

from trainer.rungs.table import RUNGS
from trainer.spec import DENSE_FILE, ModelRef, Pooling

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
from transformers import {auto}, AutoTokenizer

folder, texts = Path("."), ["Your text here"]
labels, head = json.loads((folder / "classifier.json").read_bytes())["labels"], load_file(folder / "head.safetensors")
tokenizer = AutoTokenizer.from_pretrained({source})
encoder = {auto}.from_pretrained({source}, dtype=torch.float32)
{adapter}texts = [{prepared} for text in texts]
tokenizer.padding_side, tokenizer.pad_token = "right", tokenizer.pad_token or tokenizer.eos_token
batch = tokenizer(texts, padding=True, truncation=True, max_length={max_length}, return_tensors="pt")
with torch.no_grad():
    hidden = encoder.eval()(batch["input_ids"], attention_mask=batch["attention_mask"]).last_hidden_state
mask = batch["attention_mask"].unsqueeze(-1)
{pooling}
probabilities = (vectors @ head["weight"].T + head["bias"]).softmax(1)
print([labels[i] for i in probabilities.argmax(1)])"""

POOLING_CODE = {
    "mean": "(hidden * mask).sum(1) / mask.sum(1)",
    "mean_sqrt_len_tokens": "(hidden * mask).sum(1) / mask.sum(1).sqrt()",
    "weightedmean": "(hidden * mask * places).sum(1) / (mask * places).sum(1)",
    "max": "hidden.masked_fill(mask == 0, -torch.inf).amax(1)",
    "cls": "hidden[range(len(texts)), mask.argmax(1)[:, 0]]",
    "lasttoken": "hidden[range(len(texts)), (mask * places).argmax(1)[:, 0]]",
}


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
    pooling = Pooling(**record.get("pooling") or {})
    prompted = f"{pooling.prompt!r} + text" if pooling.prompt else "text"
    code = ENCODER_USAGE.format(
        imports=imports,
        auto=record.get("auto_class", "AutoModel"),
        source=source or base,
        adapter=adapter,
        max_length=record["max_length"],
        prepared=f"({prompted}).lower()" if pooling.lower_case else prompted,
        pooling="\n".join(_pooling_code(pooling)),
    )
    return code.replace("texts = [text for text in texts]\n", "")


def _pooling_code(pooling: Pooling) -> Iterator[str]:
    parts = [POOLING_CODE[mode] for mode in pooling.modes]
    if pooling.prompt_tokens:
        yield f"mask[:, :{pooling.prompt_tokens}] = 0"
    if any("places" in part for part in parts):
        yield "places = torch.arange(1, mask.shape[1] + 1)[:, None]"
    yield f"vectors = torch.cat([{', '.join(parts)}], dim=1)" if parts[1:] else f"vectors = {parts[0]}"
    if pooling.layers:
        yield f'dense = load_file(folder / "{DENSE_FILE}")'
    for number, layer in enumerate(pooling.layers):
        linear = f'vectors @ dense["{number}.weight"].T + dense.get("{number}.bias", 0)'
        yield "vectors = " + (
            "torch.nn.functional.normalize(vectors)" if layer == "Normalize" else f"torch.nn.{layer}()({linear})"
        )
