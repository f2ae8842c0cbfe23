"""The vectors that a frozen encoder has given a project's texts, kept so that no text is embedded twice."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from rungway.disk import explaining_failed_writes
from rungway.events import Progress, announce
from rungway.files import replacing
from rungway.models.base_model import BaseEncoder
from rungway.trainer import versions
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model_spec import MEAN, ModelRef
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.runtime.pairs import single_texts

if TYPE_CHECKING:
    from rungway.trainer.embedder import Embedder

VECTORS_FOLDER = "vectors"
TEXTS_A_FILE = 2048
"""An interrupted command loses the work on no more texts than this."""
DIGEST_BYTES = 16


@dataclass
class VectorStore:
    """Files are only ever added, each whole, so commands may run side by side. Any file may be deleted."""

    private_folder: Path | None
    """Without one, the vectors are kept in memory alone."""
    model: ModelRef
    max_length: int
    """It is the recipe's."""
    embedder: "Embedder | None" = field(default=None, repr=False)
    """It is loaded only once a text is missing, since importing torch takes longer than all else in a later round."""

    def known(self, texts: Sequence[Text]) -> dict[Text, Any]:
        vectors = self._vectors
        return {text: vectors[digest] for text in single_texts(texts) if (digest := _digest(text)) in vectors}

    def embed(self, texts: Sequence[Text]) -> Matrix:
        """Gives a vector for each of the `single_texts`."""
        digests = {text: _digest(text) for text in single_texts(texts)}
        missing = sorted((text for text, digest in digests.items() if digest not in self._vectors), key=len)
        for start in range(0, len(missing), TEXTS_A_FILE):
            batch = missing[start : start + TEXTS_A_FILE]
            self._add([digests[text] for text in batch], self._embedded(batch, start, len(missing)))
        return np.stack([self._vectors[digests[text]] for text in single_texts(texts)])

    def _embedded(self, texts: list[str], done_before: int, total: int) -> Matrix:
        def on_progress(tokens_done: int, tokens: int) -> None:
            announce(Progress(phase="embedding", done=done_before + len(texts) * tokens_done // tokens, total=total))

        if self.embedder is None:
            on_progress(0, 1)
            self.embedder = BaseEncoder(self.model.address, ()).load(self.max_length)
        return self.embedder.whole(texts, on_progress)

    def _add(self, digests: list[bytes], vectors: Matrix) -> None:
        self._vectors.update(zip(digests, vectors, strict=True))
        if self._folder is None:
            return
        joined = b"".join(digests)
        path = self._folder / f"{hashlib.sha256(joined).hexdigest()[:32]}.safetensors"
        arrays: dict[str, Any] = {
            "digests": np.frombuffer(joined, np.uint8).reshape(-1, DIGEST_BYTES),
            "vectors": vectors,
        }
        with explaining_failed_writes(path), replacing(path) as scratch:
            save_file(arrays, scratch)

    @cached_property
    def _vectors(self) -> dict[bytes, Any]:
        vectors: dict[bytes, Any] = {}
        for path in self._folder.glob("*.safetensors") if self._folder else ():
            with suppress(OSError, KeyError, ValueError, SafetensorError):  # its texts are then embedded again
                stored = load_file(path)
                vectors.update(zip(map(bytes, stored["digests"]), stored["vectors"], strict=True))
        return vectors

    @cached_property
    def _folder(self) -> Path | None:
        if self.private_folder is None:
            return None
        encoder = json.dumps([versions.EMBEDDINGS, self.model.name, self.model.revision, self.max_length, MEAN])
        return self.private_folder / VECTORS_FOLDER / hashlib.sha256(encoder.encode()).hexdigest()[:32]


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=DIGEST_BYTES).digest()
