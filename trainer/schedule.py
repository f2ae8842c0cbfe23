"""The rows, learning rate and dropout seed of each step. They depend on the step's number and never on the device."""

import math
from dataclasses import dataclass, field

import numpy as np

from trainer.data import Indices
from trainer.recipe import EFFECTIVE_BATCH, Recipe


@dataclass
class Schedule:
    train: Indices
    seed: int
    recipe: Recipe
    _order: tuple[int, Indices] | None = field(default=None, repr=False)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.train) / EFFECTIVE_BATCH)

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.recipe.epochs

    def rows(self, step: int) -> Indices:
        epoch, position = divmod(step, self.steps_per_epoch)
        if self._order is None or self._order[0] != epoch:
            # RandomState, because NumPy promises its stream across releases, and a resume may meet another one.
            self._order = epoch, np.random.RandomState([self.seed, epoch]).permutation(self.train)
        return self._order[1][position * EFFECTIVE_BATCH : (position + 1) * EFFECTIVE_BATCH]

    def learning_rate(self, step: int) -> float:
        """Linear warm-up, then cosine. No step is wasted on a rate of zero."""
        warmup = math.ceil(self.steps * self.recipe.warmup_fraction)
        if step < warmup:
            return self.recipe.learning_rate * (step + 1) / warmup
        return self.recipe.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2

    def dropout_seed(self, step: int) -> int:
        return int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0])
