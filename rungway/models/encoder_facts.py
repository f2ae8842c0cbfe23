"""What a run records of its encoder: its size, and how it was chosen."""

from pydantic import BaseModel

from rungway.trainer.memory import Footprint
from rungway.trainer.runtime.model_spec import ModelRef


class Size(BaseModel):
    """What an estimate of time and memory needs to know of the model, and of the data in its tokens."""

    parameters: int
    block_parameters: int
    """The parameters that every token is multiplied by."""
    layers: int
    width: int
    tokens: int
    distinct_tokens: int
    """The tokens, with each repeated text counted once."""
    longest: int
    attended_pairs: int
    """The pairs of tokens that attention compares, over all rows and layers."""
    token_bytes: int | None = None
    """What a step keeps of each token. A run of an earlier release has none."""
    windows: int = 0
    """The texts that are too long for the encoder are read in up to so many."""

    @property
    def footprint(self) -> Footprint:
        return Footprint(self.parameters, self.token_bytes or 44 * self.width * self.layers)


class Tried(BaseModel):
    """An encoder that was compared with others, or passed over."""

    name: str
    revision: str | None = None
    passed_over: str | None = None
    score: float | None = None
    """Its probe's cross-validated metric."""
    gain: float | None = None
    """Its score less the winner's, on the same rows."""
    interval: list[float] | None = None
    """The 95% interval of that gain."""
    latency_ms: float | None = None


class Trial(BaseModel):
    """How the run's encoder was chosen."""

    rows: int
    encoders: list[Tried]
    winner: ModelRef
    second: ModelRef | None = None
    """One that adds to the winner, so that the shipped model may keep both."""
