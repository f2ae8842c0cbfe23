"""An export's files, apart from its encoders' weights, which each format stores in its own way."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from rungway.trainer.runtime.batches import in_their_places, of_equal_length
from rungway.trainer.runtime.file_names import EXPORT_FILE
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model import Part, Vectorise
from rungway.trainer.runtime.model_spec import ModelSpec, Pooling
from rungway.trainer.runtime.neighbours import NEIGHBOURS_FILE
from rungway.trainer.standalone.folder_model import LOADERS, FolderModel

WEIGHTS_FILE = "model.safetensors"
LAYER_FILE = "head.npz"
"""Its `weight` has a column for each label."""
TOKENIZER_FILE = "tokenizer.json"

Encode = Callable[[list[dict[str, Any]]], list[Any]]
"""Takes the encoder's arguments for each of some batches, and gives the vectors of each."""


@dataclass(frozen=True)
class EncoderInput:
    """What an exported encoder is to be given."""

    prompt: str
    """It repeats the pooling's, for those who call the encoder themselves."""
    pad: int
    inputs: list[str]
    """The names of the encoder's arguments."""


@dataclass(frozen=True)
class ExportedPart:
    spec: ModelSpec
    compares: bool
    encoder: EncoderInput | None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        encoder = EncoderInput(**stored["encoder"]) if stored["encoder"] else None
        return cls(ModelSpec.from_json(stored["spec"]), stored["compares"], encoder)

    def to_json(self) -> dict[str, Any]:
        encoder = asdict(self.encoder) if self.encoder else None
        return {"spec": self.spec.to_json(), "compares": self.compares, "encoder": encoder}


@dataclass(frozen=True)
class ExportSpec:
    """What export.json says of the model."""

    spec: ModelSpec
    parts: dict[str, ExportedPart]
    """They go by their folders' names. A rung's model is its own one part."""
    shortfall: str | None = None
    """It says why the bounds that the rule was asked for were never promised."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        parts = {name: ExportedPart.from_json(part) for name, part in stored["parts"].items()}
        return cls(ModelSpec.from_json(stored["spec"]), parts, stored.get("shortfall"))

    def to_json(self) -> dict[str, Any]:
        parts = {name: part.to_json() for name, part in self.parts.items()}
        return {"labels": self.spec.labels, "spec": self.spec.to_json(), "parts": parts, "shortfall": self.shortfall}


class ExportedVectors:
    def __init__(self, folder: Path, pooling: Pooling, encoder_input: EncoderInput, encode: Encode) -> None:
        from tokenizers import Tokenizer  # an export without an encoder does not require it

        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self.pooling = pooling
        self.encoder_input = encoder_input
        self.encode = encode

    @cached_property
    def _without_a_limit(self) -> Any:
        tokenizer = type(self.tokenizer).from_str(self.tokenizer.to_str())
        tokenizer.no_truncation()
        return tokenizer

    def count_tokens(self, texts: Sequence[Text]) -> list[int]:
        return list(map(len, self._without_a_limit.encode_batch_fast(self.pooling.prepared(texts))))

    def __call__(self, texts: Sequence[Text]) -> Any:
        encoded = self.tokenizer.encode_batch_fast(self.pooling.prepared(texts))
        ids = [tokens.ids or [self.encoder_input.pad] for tokens in encoded]

        def arguments_for(places: list[int]) -> dict[str, Any]:
            input_ids = np.array([ids[place] for place in places], dtype=np.int64)
            arguments = {"input_ids": input_ids, "attention_mask": np.ones_like(input_ids)}
            if "token_type_ids" in self.encoder_input.inputs:
                segments = [encoded[place].type_ids or [0] for place in places]
                arguments["token_type_ids"] = np.array(segments, dtype=np.int64)
            return arguments

        batches = of_equal_length(list(map(len, ids)))
        return in_their_places(self.encode(list(map(arguments_for, batches))), batches)


class ExportedModel(FolderModel):
    description_file = EXPORT_FILE

    @abstractmethod
    def load_encoder(self, part_folder: Path) -> Encode: ...

    def load(self, folder: Path, description: dict[str, Any]) -> tuple[ModelSpec, dict[str, Part]]:
        """Checks only the files that hold the model, since its code and its README may be edited."""
        export = ExportSpec.from_json(description)
        model_files = (*export.parts, NEIGHBOURS_FILE, WEIGHTS_FILE)
        checksums = description["checksums"]
        self.check_files(folder, {name: checksums[name] for name in checksums if name.split("/")[0] in model_files})
        return export.spec, {name: self._load_part(folder / name, part) for name, part in export.parts.items()}

    def _load_part(self, folder: Path, part: ExportedPart) -> Part:
        vectorise: Vectorise
        if part.spec.encoder and part.encoder:
            vectorise = ExportedVectors(folder, part.spec.encoder.pooling, part.encoder, self.load_encoder(folder))
        else:
            vectorise = LOADERS[part.spec.rung].load(folder, part.spec)
        with np.load(folder / LAYER_FILE) as layer:
            return Part(part.spec, vectorise, layer["weight"].T, layer["bias"], compares=part.compares)
