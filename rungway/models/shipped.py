"""Writes the folder of a shipped model."""

from pathlib import Path
from typing import cast

import pyarrow.parquet as pq

from rungway.models.card import write_card
from rungway.models.evidence import EVIDENCE_FILE, PREDICTIONS_FILE, BeforeTheRule, Evidence
from rungway.models.ruling import Ruled
from rungway.models.selection import Chosen
from rungway.trainer.artifacts import write_json
from rungway.trainer.model_files import PARTS_FOLDER
from rungway.trainer.model_format import write_spec
from rungway.trainer.runtime.neighbours import NEIGHBOURS_FILE


def write_chosen(folder: Path, chosen: Chosen) -> None:
    """Writes the files that stay the same under any decision rule."""
    for name, part in chosen.parts.items():
        part.save(folder / PARTS_FOLDER / name)
    chosen.probabilities.save(folder)


def write_ruled(folder: Path, chosen: Chosen, ruled: Ruled, evidence: BeforeTheRule) -> None:
    """Makes the folder a whole model. It must not be in its place yet, or a failure would leave it without its rule."""
    if ruled.neighbours:
        ruled.neighbours.save(folder / NEIGHBOURS_FILE)
    pq.write_table(ruled.predictions, folder / PREDICTIONS_FILE)
    write_spec(folder, ruled.spec)
    whole_evidence = with_rule(evidence, ruled)
    write_json(folder / EVIDENCE_FILE, dict(whole_evidence))
    write_card(folder, ruled.spec, {name: part.spec for name, part in chosen.parts.items()}, whole_evidence)


def with_rule(evidence: BeforeTheRule, ruled: Ruled) -> Evidence:
    return cast(Evidence, {**evidence, **ruled.evidence})
