"""The shipped model's card."""

from collections.abc import Iterator
from pathlib import Path

from rungway.models.evidence import Evidence
from rungway.models.outcomes import intervals_in_words
from rungway.trainer.card import (
    as_paragraphs,
    on_model_labels,
    quoted,
    remarks_on,
    scores_table,
    title_of,
    what_it_gives,
    what_it_is,
    write_card_and_script,
)
from rungway.trainer.runtime.file_names import MODEL_FILE
from rungway.trainer.runtime.model_spec import ModelSpec

SHIPPED_CARD = """\
# {title}

It adds up the {added} of its parts, with weights that were fitted on held-out rows and calibrate it.
{what_it_gives}{remarks}

| Part | Weight | What it is |
|---|---|---|
{parts}

{scores}

{scored_on}
They say little about text unlike that data.{on_the_labels}
`evidence.json` has what it was chosen from. Data SHA-256: `{data}`.
"""
TESTED = "These are this folder's own scores, on rows that trained nothing and chose nothing."
CROSS_VALIDATED = (
    "It was trained on every row, so these scores are cross-validated: each row was scored by a fit without it."
)


def write_card(folder: Path, spec: ModelSpec, parts: dict[str, ModelSpec], evidence: Evidence) -> None:
    """Also writes the script that the card refers to."""
    rows = [f"| `{part.folder}` | {part.weight:.3f} | {what_it_is(parts[part.folder])} |" for part in spec.parts]
    card = SHIPPED_CARD.format(
        title=title_of(spec),
        added="scores" if spec.scale else "log-probabilities",
        what_it_gives=what_it_gives(spec, MODEL_FILE),
        remarks=as_paragraphs([*remarks_on(spec), *_remarks_on_the_rule(spec, evidence)]),
        parts="\n".join(rows),
        scores=scores_table(evidence["test"], _heading(evidence)),
        scored_on=CROSS_VALIDATED if evidence.get("is_cross_validated") else TESTED,
        on_the_labels=on_model_labels(evidence.get("model_labels")),
        data=evidence["data_sha256"],
    )
    write_card_and_script(folder, card, spec, [part.rung for part in parts.values()])


def _heading(evidence: Evidence) -> str:
    model_labels = evidence.get("model_labels")
    if model_labels and model_labels["scores_are_agreement"]:
        return f"Agreement on {_rows_in_words(evidence)}"
    return _rows_in_words(evidence).capitalize()


def _rows_in_words(evidence: Evidence) -> str:
    return "held-out rows" if evidence.get("is_cross_validated") else "test rows"


def _remarks_on_the_rule(spec: ModelSpec, evidence: Evidence) -> Iterator[str]:
    rule = evidence["rule"]
    if rule:
        shortfall = f" {rule['shortfall']}" if rule["shortfall"] else ""
        yield f"By its decision rule, on the {_rows_in_words(evidence)}, it {quoted([rule['text']])}.{shortfall}"
    if long_texts := evidence.get("long_texts"):
        yield long_texts
    if outcome := evidence.get("score_intervals"):
        yield intervals_in_words(outcome, _rows_in_words(evidence))
    if spec.abstention:
        yield "The scores below count its best guess for every text, also where it abstains."
