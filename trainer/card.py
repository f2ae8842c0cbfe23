"""The model card: what the model is, how it scored, and the few lines that load it without Rungway."""

from typing import Any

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

CLASSICAL = """\
import json, numpy as np, scipy
from pathlib import Path
from safetensors.numpy import load_file
from sklearn.feature_extraction.text import TfidfVectorizer

folder, texts = Path("."), ["Your text here"]
labels, head = json.loads((folder / "classifier.json").read_bytes())["labels"], load_file(folder / "head.safetensors")
blocks = []
for p in json.loads((folder / "tfidf.json").read_bytes())["vectorizers"]:
    tfidf = TfidfVectorizer(analyzer=p["analyzer"], ngram_range=tuple(p["ngram_range"]), vocabulary=p["vocabulary"], sublinear_tf=True)
    tfidf.idf_ = np.array(p["idf"])
    blocks.append(tfidf.transform(texts))
probabilities = scipy.special.softmax(scipy.sparse.hstack(blocks) @ head["weight"].T + head["bias"], axis=1)
print([labels[i] for i in probabilities.argmax(1)])"""  # noqa: E501

NEURAL = """\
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

WHAT = {
    "classical-floor": "TF-IDF features and logistic regression.",
    "frozen-probe": "A linear layer over the mean token embedding of `{name}`, which is unchanged.",
    "lora": "LoRA adapters on `{name}`, and a linear layer over its mean token embedding.",
    "full-ft": "`{name}` with all weights fine-tuned, and a linear layer over its mean token embedding.",
}


def model_card(record: dict[str, Any], test: dict[str, Any]) -> str:
    rung, model = record["rung"], record["model"] or {}
    needs, code = "scikit-learn and safetensors", CLASSICAL
    if rung != "classical-floor":
        lora = rung == "lora"
        revision = "" if model["revision"].startswith("sha256:") else f", revision={model['revision']!r}"
        needs = "torch, transformers and peft" if lora else "torch and transformers"
        code = NEURAL.format(
            imports="from peft import PeftModel\n" if lora else "",
            source='folder / "encoder"' if rung == "full-ft" else f"{model['name']!r}{revision}",
            adapter='encoder = PeftModel.from_pretrained(encoder, folder / "adapter")\n' if lora else "",
            max_length=record["max_length"],
        )
    return CARD.format(
        **test,
        rung=rung,
        what=WHAT[rung].format(name=model.get("name")),
        classes=len(test["per_class"]),
        cell=record["cell"],
        train=record["rows"]["train"],
        data=record.get("data_sha256"),
        needs=needs,
        code=code,
    )
