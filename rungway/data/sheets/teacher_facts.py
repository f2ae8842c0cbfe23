"""What a run's record keeps of its teacher. It imports nothing, since every command reads such records."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TeacherFacts:
    name: str
    """Of several, it is the one that gave the most labels."""
    rows: int
    """So many of the dataset's rows are model-labelled."""
    scores_are_agreement: bool
    """Whether the rows that score a model are model-labelled too."""
    corrected_rows: int = 0
    """A person has changed its label for so many of the rows that may score."""
    cost_usd: float | None = None
    usd_a_text: float | None = None
    """Both are None unless its sheets say what it cost."""
