"""A new run's base model: pinned, and checked for all that can be known of it without its weights."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rungway.errors import ConfigError
from rungway.models.encoder_facts import Size
from rungway.models.fit_memory import has_room_for_passages
from rungway.models.sentence_model import read_sentence_model
from rungway.trainer.cores import share_cores
from rungway.trainer.long_texts import MOST_ROWS, ways_to_compare
from rungway.trainer.memory import Footprint
from rungway.trainer.model_folders import revision_of
from rungway.trainer.recipe import Recipe
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.model_spec import FIRST, MAX, ModelRef, Pooling, Windowing
from rungway.trainer.runtime.windows import Cutter
from rungway.trainer.spec import is_encoder_half
from rungway.trainer.tokens import Tokens, count_tokens

if TYPE_CHECKING:
    from rungway.trainer.embedder import Embedder

MODERNBERT = ModelRef("answerdotai/ModernBERT-base", "8949b909ec900327062f0ebf497f51aef5e6f0c8")
"""This revision is used when the model is named without one."""


def resolve_model(name: str) -> tuple[ModelRef, dict[str, Any]]:
    """Takes `NAME`, `NAME@REVISION` or an absolute folder. Also gives its config.json."""
    if Path(name).is_absolute():
        config = Path(name) / "config.json"
        if not config.is_file():
            raise ConfigError(f"model: {name} is not a model's folder, since it has no config.json.")
        if not any(Path(name).glob("*.safetensors")) and not any(Path(name).glob("pytorch_model*.bin")):
            raise ConfigError(f"model: {name} has no weights: neither .safetensors nor pytorch_model.bin.")
        model = ModelRef(name, revision_of(Path(name)))
    else:
        repository, _, revision = name.partition("@")
        pinned = MODERNBERT.revision if repository == MODERNBERT.name else None
        config = _download_config(repository, revision or pinned)
        model = ModelRef(repository, config.parent.name)  # the cache keeps each commit in a folder of its name
    try:
        settings = json.loads(config.read_bytes())
    except ValueError:
        raise ConfigError(f"model: the config.json of {name} is not valid JSON.") from None
    if settings.get("is_encoder_decoder") and not is_encoder_half(settings.get("architectures")):
        raise ConfigError(f"model: {name} is an encoder-decoder. Choose an encoder, such as {MODERNBERT.name}.")
    if settings.get("quantization_config"):
        raise ConfigError(f"model: {name} is quantised. Choose the model that it was made from.")
    return model, settings


def _download_config(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HFValidationError

    try:
        return Path(hf_hub_download(repository, "config.json", revision=revision))
    except HFValidationError:
        raise ConfigError(f"model: {repository!r} is neither a folder nor a name on the Hugging Face Hub.") from None
    except OSError as error:
        address = f"{repository}@{revision}" if revision else repository
        raise ConfigError(
            f"model: {address} was not found on the Hugging Face Hub "
            f"({type(error).__name__}). Check the name and the connection; a private or gated model needs HF_TOKEN."
        ) from None


class BaseEncoder:
    def __init__(self, name: str, rungs: Iterable[str]) -> None:
        share_cores()
        from rungway.trainer import loading  # torch, which most commands never need

        self.model, _ = resolve_model(name)
        source = self.model.name, self.model.hub_revision
        try:
            self._outline = loading.load_outline(*source)
            self.tokenizer = loading.load_tokenizer(*source)
            self.own = read_sentence_model(self.model, self.tokenizer)
        except OSError as error:
            raise ConfigError(f"model: the files of {self.model.name} cannot be loaded: {error}") from None
        loading.check_encodes_text(self.model.name, self._outline)
        adapted = [rung for rung in rungs if RUNGS[rung].passes and not RUNGS[rung].tunes_encoder]
        if adapted and not Footprint.of(self._outline).token_bytes:
            raise ConfigError(f"model: {self.model.name} has no projections for {adapted[0]}. Leave that rung out.")

    @property
    def parameters(self) -> int:
        return int(self._outline.num_parameters())

    @property
    def block_parameters(self) -> int:
        """Counts the parameters of the repeated layers, whose names have the layer's number in them."""
        named = self._outline.named_parameters()
        return sum(parameter.numel() for name, parameter in named if any(map(str.isdigit, name.split("."))))

    @property
    def _width(self) -> int:
        return int(getattr(self._outline.config, "hidden_size", 768))

    def longest(self, max_length: int) -> int:
        """The length that the model was made for holds unless the user has chosen one."""
        from rungway.trainer.loading import longest_input

        if max_length == Recipe.max_length and self.own.max_length:
            max_length = min(max_length, self.own.max_length)
        return longest_input(self._outline, self.tokenizer, max_length)

    def weights(self) -> Any:
        """Downloads the encoder if need be, and loads a new copy of it."""
        from rungway.trainer.loading import load_encoder

        try:
            return load_encoder(self.model.name, self.model.hub_revision)
        except OSError as error:
            raise ConfigError(f"model: the weights of {self.model.name} cannot be loaded: {error}") from None

    def load(self, max_length: int) -> "Embedder":
        return self.embedder_of(self.weights(), max_length)

    def embedder_of(self, encoder: Any, max_length: int) -> "Embedder":
        """Takes this encoder, or one that was trained from it."""
        from rungway.trainer.embedder import Embedder

        return Embedder(encoder, self.tokenizer, self.own.pooling, self.own.dense, self.longest(max_length))

    def tokenise(self, texts: list[Text], pooling: Pooling, max_length: int, long_texts: str) -> Tokens:
        """A long text gets its windows too, for each way of reading that `long_texts` leaves open."""
        limit = self.longest(max_length)
        tokens = Tokens.of(self.tokenizer, pooling.prepared(texts), limit)
        cutter = Cutter(partial(count_tokens, self.tokenizer, pooling), limit, pooling.prompt)
        at_the_limit = np.flatnonzero(tokens.lengths >= limit)
        too_long = {
            at_the_limit[place]: count for place, count in cutter.too_long([texts[row] for row in at_the_limit]).items()
        }
        if too_long:
            tokens = self._with_windows(texts, too_long, cutter, pooling, long_texts)

        known = getattr(self._outline.config, "vocab_size", None)
        if known and tokens.ids.max() >= known:
            raise ConfigError(
                f"model: the tokenizer of {self.model.name} gives token {tokens.ids.max():,}, and the model has "
                f"{known:,}. They do not belong together."
            )
        return tokens

    def _with_windows(
        self, texts: list[Text], too_long: dict[int, int], cutter: Cutter, pooling: Pooling, long_texts: str
    ) -> Tokens:
        """`too_long` has the number of tokens in each row that needs windows."""
        windows, with_gaps = {}, set()
        for way in ways_to_compare(long_texts, len(too_long), not isinstance(texts[0], str)):
            if way == FIRST:
                continue
            cuts = {row: cutter.windows_of(texts[row], count, Windowing(way)) for row, count in too_long.items()}
            of_rows = [cuts[row].windows if row in cuts else [text] for row, text in enumerate(texts)]
            if way != MAX or has_room_for_passages(sum(map(len, of_rows)), self._width, long_texts):
                windows[way] = list(map(pooling.prepared, of_rows))
                with_gaps |= {row for row, cut in cuts.items() if cut.has_gaps}
        tokens = Tokens.with_windows(self.tokenizer, pooling.prepared(texts), cutter.max_length, windows)
        return replace(tokens, long_rows=np.array(list(too_long)), rows_with_gaps=len(with_gaps))

    def size(self, tokens: Tokens) -> Size:
        config = self._outline.config
        layers = getattr(config, "num_hidden_layers", 12)
        # A step reads a row in the first of its ways, which is the usual one.
        lengths = tokens.in_windows(next(iter(tokens.windows), FIRST))[0].lengths
        sliding_layers = list(getattr(config, "layer_types", None) or []).count("sliding_attention")
        window = 2 * (getattr(config, "sliding_window", None) or 0)
        pairs_in_a_full_layer = (lengths**2).sum()
        pairs_in_a_sliding_layer = (lengths * np.minimum(lengths, window)).sum()
        attended_pairs = (layers - sliding_layers) * pairs_in_a_full_layer + sliding_layers * pairs_in_a_sliding_layer
        return Size(
            parameters=self.parameters,
            block_parameters=self.block_parameters,
            layers=layers,
            width=self._width,
            token_bytes=Footprint.of(self._outline).token_bytes,
            tokens=int(lengths.sum()),
            distinct_tokens=_tokens_to_embed(tokens),
            windows=tokens.windows_to_read,
            longest=int(lengths.max()),
            attended_pairs=int(attended_pairs),
        )


def _tokens_to_embed(tokens: Tokens) -> int:
    """Where there is a choice, a sample is embedded in every way, and then all the rows in one."""
    of_texts = np.diff(tokens.offsets)
    of_each_way = [int(of_texts[np.unique(text_ids)].sum()) for text_ids, _ in tokens.windows.values()]
    if len(of_each_way) < 2:
        return of_each_way[0] if of_each_way else len(tokens.ids)
    sampled = min(MOST_ROWS / len(tokens.long_rows), 1)
    return round(sampled * len(tokens.ids) + (1 - sampled) * max(of_each_way))
