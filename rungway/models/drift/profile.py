"""What a shipped model keeps of its rows, to compare new texts with. Each part sums up many rows."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from rungway.trainer import versions
from rungway.trainer.artifacts import write_json
from rungway.trainer.errors import SetupError, in_brief
from rungway.trainer.model_files import sha256_of
from rungway.trainer.runtime.neighbours import Neighbours

PROFILE_FILE = "profile.json"
PROTOTYPES_FILE = "profile.npz"
PROFILE_FILES = (PROFILE_FILE, PROTOTYPES_FILE)


class Tail(BaseModel):
    """The share of some held-out rows whose measure was over a cutoff."""

    cutoff: float
    share: float
    leverage: float
    """That of those rows."""


class Summary(BaseModel):
    rows: int
    leverage: float
    """See `Estimate`."""
    answers: list[float]
    """The share of the rows that got each label, or a score in each band."""
    band_edges: list[float]
    commonest_text: float
    """The share of the rows that are copies and near copies of the text that has most."""
    tails: dict[str, list[Tail]]
    """The keys are measures."""
    word_shares: dict[str, float]
    """The share of the texts that have each word, for the words that many unrelated texts have."""
    rarest_share: float
    """Any other word counts as this rare."""
    part: str | None
    """The folder of the part in whose features the prototypes are."""


@dataclass(frozen=True)
class Profile:
    summary: Summary
    prototypes: Neighbours | None

    def save(self, folder: Path) -> None:
        checksum = None
        if self.prototypes:
            self.prototypes.save(folder / PROTOTYPES_FILE)
            checksum = sha256_of(folder / PROTOTYPES_FILE)
        write_json(folder / PROFILE_FILE, self.summary.model_dump() | {"prototypes_sha256": checksum})

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / PROFILE_FILE).exists():
            raise SetupError(
                f"{folder} has no summary of its rows to compare texts with. A run's shipped model has one, and so "
                "have its exports. If an earlier Rungway shipped it, `rungway resume RUN` ships it again, unless "
                "the run was pruned."
            )
        try:
            stored = json.loads((folder / PROFILE_FILE).read_bytes())
            versions.version_of(stored, versions.RECORD, folder)
            summary = Summary.model_validate(stored)
            if summary.part is None:
                return cls(summary, None)
            if sha256_of(folder / PROTOTYPES_FILE) != stored["prototypes_sha256"]:
                raise ValueError(f"{PROTOTYPES_FILE} does not match its checksum")
            return cls(summary, Neighbours.load(folder / PROTOTYPES_FILE))
        except (OSError, ValueError, KeyError, BadZipFile, RecursionError) as error:
            raise SetupError(f"{folder / PROFILE_FILE} is damaged ({in_brief(error)}). Copy the model again.") from None


def commonest_share(families: Any) -> float:
    return float(np.unique(families, return_counts=True)[1].max() / len(families))


def leverage_of(families: Any) -> float:
    _, sizes = np.unique(families, return_counts=True)
    return float(sizes @ sizes / sizes.sum() ** 2)
