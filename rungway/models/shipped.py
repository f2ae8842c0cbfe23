"""Writes the folder of a shipped model.

- `classifier.json` describes the model. Each folder in `parts/` is a rung's model, which loads on its own.
- `neighbours.npz` has each class's prototypes, if the model abstains.
- `held-out.safetensors` has the probabilities from which another rule can be set.
- `predictions.parquet` has the answers on the test rows, or else on the held-out rows, laid out like a cell's.
- `suspects.parquet` has the numbers of the rows whose labels the model doubts.
- `seen.npz` has a keyed hash of each training text, and the name of the key.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import pyarrow.parquet as pq

from rungway.data.errors import some
from rungway.disk import explaining_failed_writes, require_a_place_for_a_folder
from rungway.errors import ConfigError
from rungway.models.card import write_card
from rungway.models.drift.profile import PROFILE_FILES, Profile
from rungway.models.evidence import (
    EVIDENCE_FILE,
    HELD_OUT_FILE,
    PREDICTIONS_FILE,
    SUSPECTS_FILE,
    BeforeTheRule,
    Evidence,
)
from rungway.models.ruling import Ruled
from rungway.models.seen import SEEN_FILE
from rungway.models.selection import Chosen
from rungway.trainer.artifacts import write_json
from rungway.trainer.model_files import FOR_READERS, MODEL_FILE, PARTS_FOLDER
from rungway.trainer.model_format import write_spec
from rungway.trainer.replacing import recover, whole
from rungway.trainer.runtime.neighbours import NEIGHBOURS_FILE
from rungway.wording import short

OWN_FILES = {
    MODEL_FILE, PARTS_FOLDER, NEIGHBOURS_FILE, EVIDENCE_FILE, PREDICTIONS_FILE, HELD_OUT_FILE, SEEN_FILE, SUSPECTS_FILE,
    *PROFILE_FILES, *FOR_READERS,
}  # fmt: skip


@contextmanager
def replacing_a_model(folder: Path) -> Iterator[Path]:
    """Yields the path at which to write a model that then takes the folder's place. Only a model is ever replaced."""
    recover(folder)
    require_a_place_for_a_folder(folder)
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    is_a_model = MODEL_FILE in names
    others = names - OWN_FILES - {"__pycache__"} if is_a_model else names
    if others:
        raise ConfigError(f"{short(folder)} holds {some(sorted(others))}, which would be lost. Choose another folder.")
    with explaining_failed_writes(folder), whole(folder) as draft:
        yield draft


def write_chosen(folder: Path, chosen: Chosen, profile: Profile) -> None:
    """Writes the files that stay the same under any decision rule."""
    for name, part in chosen.parts.items():
        part.save(folder / PARTS_FOLDER / name)
    chosen.probabilities.save(folder)
    profile.save(folder)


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
