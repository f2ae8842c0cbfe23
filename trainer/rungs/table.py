"""The ladder's rungs. This module needs only the standard library.

A new rung is a row here, a module beside this one that trains it, and a module of the same name in `standalone/rungs`
that loads its model without Rungway.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from ..context import JobContext
    from ..corpus import Corpus
    from ..data import Fitted, Indices, OwnFeatures, Trainer
    from ..own_encoder import Adapter
    from ..recipe import Recipe
    from ..runtime.outputs import Matrix
    from ..spec import TrainSpec


class RungModule(Protocol):
    """The functions of a rung's module. It imports torch only inside them, since scoring should not wait for that."""

    def trainer(self, spec: TrainSpec, corpus: Corpus, context: JobContext) -> Trainer: ...

    def load_features(self, folder: Path) -> OwnFeatures:
        """Only a rung without an encoder needs this. An export holds what the features `save`."""

    def load_encoder(self, folder: Path, load_base: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
        """Gives a saved model's encoder and tokenizer. Only a rung with an encoder needs this."""

    def fit(self, corpus: Corpus, vectors: Matrix | None, recipe: Recipe, rows: Indices) -> Fitted:
        """Only a rung with a `regulariser` needs this. `vectors` are the texts' embeddings, if it has an encoder."""

    def adapt(self, encoder: Any, recipe: Recipe) -> Any:
        """Gives the encoder whose unfrozen weights are trained. Only rungs that take steps need this and the rest."""

    def adapter_of(self, encoder: Any) -> Adapter | None:
        """Gives what training added to the base model, or None if it changed the base model itself."""

    def save(self, trained: Any, folder: Path, save_tokenizer: Callable[[Path], None]) -> None:
        """`trained` is the adapter if there is one, and otherwise the encoder."""


@dataclass(frozen=True)
class Rung:
    name: str
    module_name: str
    about: str
    """What its model card says that it is. `{name}` stands for the encoder."""
    settings: tuple[str, ...]
    """The rung reads the recipe's settings whose names begin with one of these."""
    cap_usd: int | None = None
    by_default: bool = True
    local: bool = False
    """It runs on this machine, so nothing is rented for it. For what its model is made of, ask `has_encoder`."""
    seconds_a_character: float = 0
    """The time that a rung without an encoder takes to make its features."""
    weight_copies: int = 0
    """How many times the encoder's weights are held in memory, the optimiser's state included."""
    passes: float = 0
    """The work of one step, counted in forward passes. A rung with none is fitted in one go."""
    tunes_encoder: bool = False
    """It updates every weight, which is expensive enough for `before_full_ft` to guard it."""
    learning_rate: float | None = None
    """This replaces the recipe's default, where that does not suit the rung."""
    regulariser: str | None = None
    """The setting that cross-validation chooses. A rung that has one is cheap enough to be refitted for shipping."""

    @property
    def module(self) -> RungModule:
        return cast(RungModule, import_module(f".{self.module_name}", __package__))

    @property
    def standalone_module(self) -> str:
        """Only its name is given, since bundling that module must not import it."""
        return resolve_name(f"..standalone.rungs.{self.module_name}", __package__)

    @property
    def has_encoder(self) -> bool:
        return self.weight_copies > 0

    @property
    def only_embeds(self) -> bool:
        return self.has_encoder and not self.passes

    @property
    def compares_pairs(self) -> bool:
        """It makes a vector of each half of a pair, where a rung that takes steps reads the two as one sequence."""
        return not self.passes


ENCODING = ("class_weights", "probe_", "max_length", "attention")
STEPPING = (*ENCODING, "epochs", "learning_rate", "warmup_", "weight_decay", "max_grad_", "batching", "checkpoint_")
CHEAPEST_FIRST = [
    Rung(
        name="classical-floor",
        module_name="tfidf",
        about="A linear layer over TF-IDF features.",
        settings=("class_weights", "tfidf_"),
        local=True,
        seconds_a_character=2e-6,
        regulariser="tfidf_c",
    ),
    Rung(
        name="frozen-probe",
        module_name="probe",
        about="A linear layer over the pooled embedding of `{name}`, which is unchanged.",
        settings=ENCODING,
        cap_usd=40,
        weight_copies=1,
        regulariser="probe_c",
    ),
    Rung(
        name="lora",
        module_name="lora",
        about="LoRA adapters on `{name}`, and a linear layer over its pooled embedding.",
        settings=(*STEPPING, "lora_"),
        cap_usd=60,
        weight_copies=2,
        passes=2.9,
        # On four small sets, with one seed, this beat 1e-4 on all and 3e-3 on three. With 8,000 rows or a larger
        # encoder, the rate made little difference.
        learning_rate=1e-3,
    ),
    Rung(
        name="full-ft",
        module_name="full",
        about="`{name}` with all weights fine-tuned, and a linear layer over its pooled embedding.",
        settings=STEPPING,
        cap_usd=100,
        by_default=False,
        weight_copies=5,
        passes=3.4,
        tunes_encoder=True,
    ),
]
RUNGS = {rung.name: rung for rung in CHEAPEST_FIRST}
STEPPED = [rung.name for rung in CHEAPEST_FIRST if rung.passes]
"""The rungs that take steps. Smoke runs and sweeps use the first unless they are told otherwise."""
PROBE = next(rung for rung in CHEAPEST_FIRST if rung.only_embeds)
"""The rung that encoders are compared on."""
