"""An export's README."""

from collections.abc import Iterator

from rungway.models.evidence import ModelLabels
from rungway.models.export.agreement import ExportCheck
from rungway.models.export.promise import promise_in_words
from rungway.models.export.standalone.exported import ExportSpec
from rungway.models.long_texts import lengths_in_words
from rungway.trainer.card import example_row, quoted, script_usage, title_of, what_it_gives, what_it_is
from rungway.trainer.runtime.file_names import EXPORT_FILE
from rungway.trainer.runtime.model_spec import MULTI_LABEL
from rungway.wording import in_turn, percent

EXPORT_CARD = """\
# {title}, as `{format}`

{what}

{what_it_gives} On {rows:,} texts it agreed with the model that it came from
{agreement} of the time.{remarks}

## Use it

It needs Python 3.11 or newer, and no network. Run these from this folder.

```sh
pip install -r requirements.txt
{usage}"""

PIPELINE_USAGE = """\
```

```python
from transformers import pipeline

classify = pipeline("text-classification", ".", trust_remote_code=True)
print(classify([{row}]))
```

`trust_remote_code` lets transformers run `modeling_pooled.py` from this folder. That file holds the pooling, the
calibration and the decision rule, which the library's own classes lack. Give the pipeline a folder on disk.
"""


def export_card(export: ExportSpec, check: ExportCheck, model_labels: ModelLabels | None) -> str:
    spec = export.spec
    if check.format == "transformers":
        usage = PIPELINE_USAGE.format(row=example_row(spec.inputs))
    else:
        usage = script_usage(spec)
    return EXPORT_CARD.format(
        title=title_of(spec),
        format=check.format,
        what=_what_it_is_made_of(export),
        what_it_gives=what_it_gives(spec, EXPORT_FILE),
        rows=check.rows,
        agreement=percent(check.agreement),
        remarks="".join(f"\n{sentence}" for sentence in _remarks_on(export, check, model_labels)),
        usage=usage,
    )


def _what_it_is_made_of(export: ExportSpec) -> str:
    descriptions = [what_it_is(part.spec) for part in export.parts.values()]
    if len(descriptions) == 1:
        return descriptions[0]
    return "It is a blend of these parts:\n\n" + "\n".join(f"- {description}" for description in descriptions)


def _remarks_on(export: ExportSpec, check: ExportCheck, model_labels: ModelLabels | None) -> Iterator[str]:
    spec = export.spec
    if model_labels:
        yield f"Of its data, {model_labels['rows']:,} rows are model-labelled, by {quoted([model_labels['teacher']])}."
    if model_labels and model_labels["are_held_out"]:
        yield "Its probabilities are those of agreeing with that teacher, and not of being right."
    elif spec.is_shipped and spec.scale is None:
        yield "Its probabilities are calibrated."
    if len(spec.inputs.columns) > 1:
        yield f"It takes {in_turn([quoted([column]) for column in spec.inputs.columns])}, in that order."
    if spec.task == MULTI_LABEL:
        yield "A text gets a list of labels, which may be empty."
    if spec.rule:
        bounds = [f"{name}: {value}" for name, value in spec.asked.items()]
        if export.shortfall:
            yield (
                f"Its decision rule is built in. It was asked for {quoted(bounds)}, but that was never promised, for "
                "the reason that `export.json` gives as `shortfall`."
            )
        else:
            yield f"Its decision rule is built in: {quoted(bounds)}."
        if check.promise:
            yield promise_in_words(spec, check.promise)
        if spec.rule.cutoffs and spec.task != MULTI_LABEL:
            yield "So its answer need not be the most likely label."
    parts = [part.spec for part in export.parts.values()]
    if long_texts := lengths_in_words(spec, parts):
        yield long_texts
    if spec.abstention:
        yield "When `abstained` is true, the label is only its best guess."
