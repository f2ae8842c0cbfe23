"""The model card: what the model is, how it scored, and the few lines that load it without Rungway."""

import json
from collections.abc import Iterator
from typing import Any

from .pairs import COMPARING_CODE, is_paired
from .rungs.table import RUNGS
from .spec import DENSE_FILE, ModelRef, Pooling

CARD = """\
# Text classifier: {rung}

{what} Its {classes} labels are listed in `classifier.json`.{habits}

| Test rows | {first_metric} | Macro F1 | Calibration error |
|---|---|---|---|
| {rows:,} | {first_score:.4f} | {macro_f1:.4f} | {calibration_error:.4f} |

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

folder, texts = Path("."), {example}
about, head = json.loads((folder / "classifier.json").read_bytes()), load_file(folder / "head.safetensors")
tokenizer = AutoTokenizer.from_pretrained({source})
encoder = {auto}.from_pretrained({source}, dtype=torch.float32)
{adapter}texts = [{prepared}]
tokenizer.padding_side, tokenizer.pad_token = "right", tokenizer.pad_token or tokenizer.eos_token
batch = tokenizer(texts, padding=True, truncation=True, max_length={max_length}, return_tensors="pt")
with torch.no_grad():
    hidden = encoder.eval()({arguments}).last_hidden_state
mask = batch["attention_mask"].unsqueeze(-1)
{pooling}
{comparing}probabilities = (vectors @ head["weight"].T + head["bias"]).{activation}
{deciding}"""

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
        habits="".join(f"\n\n{sentence}" for sentence in habits(record)),
        first_metric="Micro F1" if "micro_f1" in test else "Accuracy",
        first_score=test.get("micro_f1", test["accuracy"]),
        classes=len(test["per_class"]),
        cell=record["cell"],
        train=record["rows"]["train"],
        data=record.get("data_sha256"),
        needs=needs,
        code=code,
    )


def example_code(record: dict[str, Any]) -> str:
    inputs = record.get("inputs") or {}
    text = '"Your text here"'
    if (count := len(inputs.get("text_columns", ()))) > 1:
        text = f"{json.dumps(inputs['separator'])}.join({json.dumps([f'Part {n + 1}' for n in range(count)])})"
    return f'[({text}, "The other text")]' if is_paired(record) else f"[{text}]"


def deciding_code(record: dict[str, Any]) -> str:
    if record.get("divisors"):
        return 'print([about["labels"][i] for i in (probabilities / about["divisors"]).argmax(1)])'
    if not record.get("thresholds"):
        return 'print([about["labels"][i] for i in probabilities.argmax(1)])'
    chosen = '[label for label, p, least in zip(about["labels"], row, about["thresholds"]) if p >= least]'
    return f"print([{chosen} for row in probabilities])"


def habits(record: dict[str, Any]) -> Iterator[str]:
    inputs = record.get("inputs") or {}
    if len(columns := inputs.get("text_columns", ())) > 1:
        yield f"Its text is the columns {quoted(columns)}, in that order, one on each line, less any that is empty."
    if is_paired(record):
        yield f"It takes pairs, whose second text was in the column {quoted([inputs['pair_column']])}."
    if record.get("divisors"):
        yield "Its answer favours the rare labels: it is the likeliest once each probability is divided by its divisor."
    if record.get("thresholds"):
        yield "A text gets every label whose probability reaches its threshold, which was chosen on held-out rows."


def quoted(names: list[str]) -> str:
    """As code, so that no name is read as Markdown or HTML."""
    return ", ".join(f"`{' '.join(name.replace('`', ' ').split())}`" for name in names)


def encoder_usage(record: dict[str, Any], source: str = "", imports: str = "", adapter: str = "") -> str:
    """Without a `source`, the code loads the run's base model."""
    model = ModelRef(**record["model"])
    base = repr(model.name) + ("" if model.is_folder else f", revision={model.revision!r}")
    pooling = Pooling(**record.get("pooling") or {})
    lower, in_halves = ".lower()" * pooling.lower_case, is_paired(record) and RUNGS[record["rung"]].only_embeds
    text = f"({pooling.prompt!r} + text){lower}" if pooling.prompt else f"text{lower}"
    prepared, arguments = f"{text} for text in texts", 'batch["input_ids"], attention_mask=batch["attention_mask"]'
    if in_halves:
        prepared = f"{text} for side in zip(*texts) for text in side"
    elif is_paired(record):
        prepared, arguments = f"({text}, other{lower}) for text, other in texts", "**batch"
    comparing = f"u, v = torch.nn.functional.normalize(vectors).chunk(2)\nvectors = torch.cat({COMPARING_CODE}, 1)\n"
    code = ENCODER_USAGE.format(
        imports=imports,
        auto=record.get("auto_class", "AutoModel"),
        source=source or base,
        adapter=adapter,
        max_length=record["max_length"],
        example=example_code(record),
        prepared=prepared,
        arguments=arguments,
        comparing=comparing * in_halves,
        activation="sigmoid()" if record.get("thresholds") else "softmax(1)",
        deciding=deciding_code(record),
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
