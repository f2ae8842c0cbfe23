"""LoRA adapters on every projection of a frozen encoder."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..job import neural_trainer
from ..recipe import Recipe
from ..runtime.file_names import ADAPTER_FOLDER

if TYPE_CHECKING:
    from ..own_encoder import Adapter

trainer = neural_trainer


def adapt(encoder: Any, recipe: Recipe) -> Any:
    from ..speed.adapters import with_adapters

    return with_adapters(encoder, recipe)


def adapter_of(encoder: Any) -> "Adapter":
    from ..own_encoder import Adapter

    return Adapter.of(encoder)


def save(trained: Any, folder: Path, save_tokenizer: Callable[[Path], None]) -> None:
    trained.save(folder / ADAPTER_FOLDER)


def load_encoder(folder: Path, load_base: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    from ..own_encoder import Adapter

    base, tokenizer = load_base()
    return Adapter.load(folder / ADAPTER_FOLDER).merged_into(base), tokenizer
